resources: [../install]
components: [../../../../../deploy/kubernetes/argocd]
