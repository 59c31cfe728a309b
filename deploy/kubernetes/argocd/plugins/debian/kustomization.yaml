# Gives trust to a plugin sidecar on Alpine or Debian that the repo-server has already. Copy this directory,
# put your container's name in place of "cue", and list it after the argocd component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mounts.yaml
    target: {kind: Deployment, name: argocd-repo-server}
  - path: init-container.yaml
    target: {kind: Deployment, name: argocd-repo-server}
# Each image has roots of its own, so trust is built in the plugin's. If there is no such container, this stops the build.
replacements:
  - source:
      kind: Deployment
      name: argocd-repo-server
      fieldPath: spec.template.spec.containers.[name=cue].image
    targets:
      - select: {kind: Deployment, name: argocd-repo-server}
        fieldPaths:
          - spec.template.spec.initContainers.[name=trust-cue].image
