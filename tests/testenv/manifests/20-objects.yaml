apiVersion: lab.test/v1
kind: Widget
metadata: {name: first, namespace: lab}
---
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widgets, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
rules: [{apiGroups: [lab.test], resources: [widgets], verbs: [list]}]
