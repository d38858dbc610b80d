resources: [30-crd.yaml]
