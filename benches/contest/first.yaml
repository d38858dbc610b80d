apiVersion: v1
kind: Pod
metadata: {name: first, labels: {app: first}}
spec:
  containers: [{name: web, image: "localhost/box:1", command: [httpd, -f, -h, /www]}]
