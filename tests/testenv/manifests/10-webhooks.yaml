# Before the others by name, and with no server yet: applied in this order, they would refuse the rest.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: stamp}
webhooks:
  - name: stamp.lab.test
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [lab.test], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]
    clientConfig: {service: {namespace: system, name: webhook, path: /stamp}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: judge}
webhooks:
  - name: judge.lab.test
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: [{apiGroups: [lab.test], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]
    clientConfig: {service: {namespace: system, name: webhook, path: /judge}}
