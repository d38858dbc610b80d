# shellcheck shell=bash
# kubeadm with its defaults and every image imported. It has no CoreDNS, and kube-proxy runs as a
# unit instead of a pod; both favour it.

# Of system:masters, as localkube's is.
export KUBECONFIG=/etc/kubernetes/super-admin.conf

install_it() {
  local version etcd part make=/var/src/tests/node/make-image
  version=$(kubelet --version | grep -oE 'v[0-9.]+' | head -1) etcd=$(etcd --version | awk 'NR == 1 {print $3 "-0"}')
  cp /var/src/kubeadm/kubeadm /var/src/bin/{kubelet,kube-proxy} /usr/local/bin
  mkdir -p /etc/containerd /etc/cni/net.d
  cat >/etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/box:1"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
  jq -n '{cniVersion: "1.0.0", name: "pods", plugins: [{type: "bridge", bridge: "cni0", isGateway: true,
    ipam: {type: "host-local", ranges: [[{subnet: "10.244.0.0/24"}]], routes: [{dst: "0.0.0.0/0"}]}}]}' >/etc/cni/net.d/10-pods.conflist
  jq -n --arg version "$version" --arg etcd "$etcd" '
    {apiVersion: "kubeadm.k8s.io/v1beta4", kind: "InitConfiguration", skipPhases: ["addon/coredns", "addon/kube-proxy"],
      nodeRegistration: {taints: [], imagePullPolicy: "Never", ignorePreflightErrors: ["all"]}},
    {apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", kubernetesVersion: $version,
      imageRepository: "localhost", etcd: {local: {imageTag: $etcd}}},
    {apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", failSwapOn: false,
      imageGCHighThresholdPercent: 100, evictionHard: {"memory.available": "10Mi"}}' >/var/kubeadm.json
  # shellcheck disable=SC2016 # for systemd to expand
  unit kubelet 'EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env' Restart=always \
    'ExecStart=/usr/local/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS'
  unit kube-proxy Restart=always "ExecStart=/usr/local/bin/kube-proxy --kubeconfig=$KUBECONFIG --conntrack-max-per-core=0"
  systemctl enable --quiet --now containerd
  for part in kube-apiserver kube-controller-manager kube-scheduler; do
    "$make" "/var/$part.tar" "localhost/$part:$version" "/var/src/bin/$part"
  done
  "$make" /var/etcd.tar "localhost/etcd:$etcd" /usr/bin/etcd
  for part in /var/*.tar; do ctr -n k8s.io images import "$part" >/dev/null; done
}

# init FILTER: with the configuration as that jq filter changes it.
init() {
  jq -r "$1"' | "---", tojson' /var/kubeadm.json >/var/kubeadm.yaml
  kubeadm init --config /var/kubeadm.yaml &>/var/kubeadm.log
}

start_it() {
  init . || { tail /var/kubeadm.log >&2 && return 1; }
  systemctl start kube-proxy
}

fail_on_a_bad_flag() {
  ! init 'if .kind == "ClusterConfiguration" then .apiServer.extraArgs =
    [{name: "audit-log-path", value: "-"}, {name: "audit-log-mode", value: "777"}] end'
}
