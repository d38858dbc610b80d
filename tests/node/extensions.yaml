# The server borrows the test host's programs. Port 8443 is the webhook; 9443 is the aggregated API,
# which accepts only the front proxy's certificate.
apiVersion: v1
kind: Pod
metadata: {name: extension, labels: {app: extension}}
spec:
  terminationGracePeriodSeconds: 0
  volumes: [{name: host, hostPath: {path: /}}]
  containers:
    - name: webhook
      image: localhost/box:1
      volumeMounts: [{name: host, mountPath: /host}]
      readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
      command: [chroot, /host, /usr/bin/socat, "OPENSSL-LISTEN:8443,fork,reuseaddr,cert=/var/tls.crt,key=/var/tls.key,verify=0", "EXEC:/var/src/node/extension-server"]
    - name: api
      image: localhost/box:1
      volumeMounts: [{name: host, mountPath: /host}]
      readinessProbe: {tcpSocket: {port: 9443}, periodSeconds: 1}
      command: [chroot, /host, /usr/bin/socat, "OPENSSL-LISTEN:9443,fork,reuseaddr,cert=/var/tls.crt,key=/var/tls.key,cafile=/var/lib/localkube/pki/front-proxy-ca.crt", "EXEC:/var/src/node/extension-server"]
---
apiVersion: v1
kind: Service
metadata: {name: extension}
spec:
  selector: {app: extension}
  ports: [{name: webhook, port: 8443}, {name: api, port: 9443}]
