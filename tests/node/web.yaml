apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {colour: green}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: hunter2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: localhost/box:1
          # It takes a moment to stop, and leaves a line on the host if it is given that moment.
          command: [sh, -c, "trap 'sleep 1; echo stopped >>/marks/web; exit' TERM; echo serving; httpd -f -h /www & wait"]
          ports: [{containerPort: 80, hostPort: 8088}]
          readinessProbe: {httpGet: {path: /image, port: 80}, periodSeconds: 1}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: secret, mountPath: /secret}
            - {name: projected, mountPath: /projected}
            - {name: marks, mountPath: /marks}
      volumes:
        - {name: config, configMap: {name: web}}
        - {name: secret, secret: {secretName: web}}
        - {name: projected, projected: {sources: [{downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}}]}}
        - {name: marks, hostPath: {path: /var/marks, type: DirectoryOrCreate}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  ipFamilyPolicy: PreferDualStack
  selector: {app: web}
  ports: [{port: 80, nodePort: 30080}]
