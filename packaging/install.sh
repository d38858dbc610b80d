#!/usr/bin/env bash
# Builds localkube, gets the components that are missing, installs both and starts the service.
set -euo pipefail

usage() {
  cat <<'END'
usage: packaging/install.sh [OPTION]...

  --binary FILE            install this localkube instead of building one
  --components DIR         take the components from DIR instead of downloading them
  --kubernetes-version V   download this version, even if another is installed (default 1.34.3)
  --no-start               install only
  --worker                 get only what a worker needs; a service that is not running is not started

Where systemd is not running, a control plane is run in the foreground instead.
END
}

say() { echo "install: $*" >&2; }
fail() { echo "error: $1" >&2; exit "${2:-1}"; }

source_dir=$(dirname "$(dirname "$(readlink -f "$0")")")
binary='' components='' version='' start=true worker=false
while (($#)); do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
    --binary | --components | --kubernetes-version) [[ -n ${2:-} ]] || fail "$1 needs a value" 2 ;;&
    --binary) binary=$2; shift ;;
    --components) components=$2; shift ;;
    --kubernetes-version) version=${2#v}; shift ;;
    --no-start) start=false ;;
    --worker) worker=true ;;
    -h | --help) usage; exit ;;
    *) usage >&2; fail "unknown option $1" 2 ;;
  esac
  shift
done
[[ -z $binary || -f $binary ]] || fail "--binary: $binary is not a file" 2
[[ -z $components || -d $components ]] || fail "--components: $components is not a folder" 2
[[ -z $components || -z $version ]] || fail "--components and --kubernetes-version exclude each other" 2

has_systemd=false
[[ -d /run/systemd/system ]] && has_systemd=true
$has_systemd || ! $worker || fail "--worker needs systemd" 2
as_owner=()
if $has_systemd || ((EUID == 0)); then
  ((EUID == 0)) || as_owner=(sudo)
  installed=/usr/bin/localkube components_dir=/usr/local/lib/localkube/bin
else
  installed=$HOME/.local/bin/localkube components_dir=${XDG_DATA_HOME:-$HOME/.local/share}/localkube/bin
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Everything is gathered before anything is installed, so that a failure changes nothing.
declare -A sources=()
missing=()
programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl)
$worker && programs=(kubectl)
$has_systemd && programs+=(kubelet kube-proxy coredns containerd containerd-shim-runc-v2 ctr runc ptp host-local portmap loopback)
# Where the service will look, which is not this user's PATH.
search=$components_dir:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/cni:/usr/libexec/cni:/opt/cni/bin
is_present() { PATH=$search type -P "$1" >/dev/null; }
# Kubernetes comes as a set, so that a kubelet or a kubectl that is lying around cannot be paired with it.
for program in "${programs[@]}"; do
  if [[ -z $components && $program == kube* ]] && ! is_present "$program"; then version=${version:-1.34.3}; fi
done
for program in "${programs[@]}"; do
  if [[ -n $components && -f $components/$program ]]; then
    sources[$program]=$components/$program
  elif [[ -n $version && $program == kube* ]] || ! is_present "$program"; then
    missing+=("$program")
    sources[$program]=$work/$program
  fi
done
# Only a restore needs these, so a folder of components may lack them, and a host with no network.
if [[ -z $components ]] && ! $worker && ! is_present etcd; then
  missing+=(etcdctl)
elif [[ -z $components ]] && ! $worker && ! is_present etcdutl && ! is_present etcdctl; then
  "$source_dir/packaging/get-components.sh" "$work" any etcdctl || say "going on without etcdctl, which a restore needs"
fi
[[ -z $components ]] || ((${#missing[@]} == 0)) || fail "$components lacks ${missing[*]}"

if [[ -z $binary ]]; then
  command -v cargo >/dev/null ||
    fail "cargo was not found: install Rust and run this as that user (it calls sudo itself), or give --binary"
  say "building localkube; the first time, this takes some minutes"
  target_dir=${CARGO_TARGET_DIR:-$source_dir/target}
  cargo build --release --locked --manifest-path "$source_dir/Cargo.toml" --target-dir "$target_dir"
  binary=$target_dir/release/localkube
fi

"$(realpath "$binary")" install --help &>/dev/null || fail "$binary does not run here, or is older than this script; use the one of its own release"
if ((${#missing[@]})); then
  say "getting ${missing[*]}"
  if command -v micromamba >/dev/null; then
    "$source_dir/packaging/get-components.sh" "$work" "${version:-1.34.3}" "${missing[@]}"
  else
    role=control-plane
    $has_systemd && role=all
    $worker && role=worker
    "$(realpath "$binary")" fetch --config /dev/null --role "$role" --kubernetes-version "${version:-1.34.3}" --to "$work/fetched" >&2
    for program in "${missing[@]}"; do mv "$work/fetched/$program" "$work"; done
    [[ ! -f $work/etcd ]] || mv "$work/fetched/etcdutl" "$work"
  fi
fi
for program in etcdctl etcdutl; do
  [[ ! -f ${components:-$work}/$program ]] || sources[$program]=${components:-$work}/$program
done

# iptables comes with libraries and starts no service, so it is installed whole.
if $has_systemd && [[ -z $components ]] && ! is_present iptables && command -v apt-get >/dev/null; then
  say "installing iptables"
  "${as_owner[@]}" apt-get install -y -qq iptables >/dev/null
fi

say "installing $installed"
"${as_owner[@]}" install -D -m 755 "$binary" "$installed"
for program in "${!sources[@]}"; do
  "${as_owner[@]}" install -D -m 755 "${sources[$program]}" "$components_dir/$program"
done
rm -rf "$work"

if ! $has_systemd; then
  say "systemd is not PID 1 here, so no service was installed"
  $start || exit 0
  say "running a control plane in the foreground; Ctrl-C stops it"
  say "once it is ready, try this in another terminal: $installed kubectl get ns"
  exec "$installed" run --role control-plane --quiet
fi

"${as_owner[@]}" "$installed" install >/dev/null
$start || exit 0
if $worker && ! systemctl is-active --quiet localkube; then
  say 'done; set role = "worker" and worker.invitation in /etc/localkube.toml.d/10-worker.toml, and start localkube.service'
  exit
fi

say "starting localkube.service"
began=$(date +%s.%6N)
if ! "${as_owner[@]}" systemctl restart localkube; then
  "${as_owner[@]}" journalctl --no-pager --output cat --identifier localkube --priority err --since "@$began" >&2
  exit 1
fi
"${as_owner[@]}" "$installed" status
$worker || say "done; try: ${as_owner[*]}${as_owner[*]:+ }localkube kubectl get ns"
