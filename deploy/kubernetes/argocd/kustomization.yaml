# List this directory under "components" in the kustomization that installs Argo CD.
# With the Argo CD operator, use its spec.repo.systemCATrust instead.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: repo-server.yaml
    target: {kind: Deployment, name: argocd-repo-server} # in whichever namespace
replacements:
  - source:
      kind: Deployment
      name: argocd-repo-server
      fieldPath: spec.template.spec.containers.[name=argocd-repo-server].image
    targets:
      - select: {kind: Deployment, name: argocd-repo-server}
        fieldPaths:
          - spec.template.spec.initContainers.[name=trust-repo-server].image
