# Has the host's programs under /host, with its own resolver and account.
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: client
      image: localhost/box:1
      command: [sh, -c, "cd /host; ln -s usr/lib lib; ln -s usr/lib64 lib64; ln -s usr/bin bin; mkdir etc dev; touch dev/null; cp /etc/resolv.conf etc; sleep infinity"]
      volumeMounts:
        - {name: programs, mountPath: /host/usr, readOnly: true}
        - {name: account, mountPath: /host/run/account}
  volumes:
    - {name: programs, hostPath: {path: /usr}}
    - {name: account, configMap: {name: kube-root-ca.crt}}
