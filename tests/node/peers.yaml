# A web server on every node, which serves its node's name, its caller's address and a large file.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: peer}
spec:
  selector: {matchLabels: {app: peer}}
  template:
    metadata: {labels: {app: peer}}
    spec:
      terminationGracePeriodSeconds: 0
      tolerations: [{operator: Exists}]
      containers:
        - name: peer
          image: localhost/box:1
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          command:
            - sh
            - -ec
            - |
              mkdir /www/cgi-bin
              printf '#!/bin/sh\necho; echo "%s sees $REMOTE_ADDR"\n' "$NODE" >/www/cgi-bin/hello
              chmod +x /www/cgi-bin/hello
              seq 200000 >/www/large
              echo "serving on $NODE"
              exec httpd -f -h /www
---
# One that keeps a note in a volume, on the node with the label `disk`.
apiVersion: v1
kind: Pod
metadata: {name: keeper, labels: {app: keeper}}
spec:
  terminationGracePeriodSeconds: 0
  nodeSelector: {disk: "yes"}
  tolerations: [{operator: Exists}]
  securityContext: {runAsUser: 1000}
  containers:
    - name: keeper
      image: localhost/box:1
      command: [sh, -ec, "echo started >>/data/note; exec httpd -f -p 8080 -h /data"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]
---
apiVersion: v1
kind: Service
metadata: {name: keeper}
spec:
  type: NodePort
  selector: {app: keeper}
  ports: [{port: 80, targetPort: 8080, nodePort: 30081}]
