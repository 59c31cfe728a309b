resources: [../install]
components:
  - ../../../../../deploy/kubernetes/argocd
  - ../../../../../deploy/kubernetes/argocd/plugins/debian
