apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  # As the scheduler would set it for a pod.
  annotations: {volume.kubernetes.io/selected-node: testhost}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
