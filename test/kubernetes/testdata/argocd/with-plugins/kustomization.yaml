resources: [../sidecars]
components:
  - ../../../../../deploy/kubernetes/argocd
  - ../../../../../deploy/kubernetes/argocd/plugins/debian
  - ../../../../../deploy/kubernetes/argocd/plugins/redhat
