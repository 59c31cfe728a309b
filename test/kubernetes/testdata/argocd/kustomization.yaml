resources: [repo-server.yaml]
components: [../../../../deploy/kubernetes/argocd]
