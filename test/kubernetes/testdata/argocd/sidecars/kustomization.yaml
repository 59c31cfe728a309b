# An installation that has two plugins of its own.
resources: [../install]
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/-
        value:
          name: cue
          image: registry.example.com/cue-plugin:1.0
          command: [/var/run/argocd/argocd-cmp-server]
          volumeMounts: &mounts
            - {name: var-files, mountPath: /var/run/argocd}
          securityContext: &restricted
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/-
        value:
          name: tanka
          image: registry.example.com/tanka-plugin:1.0
          command: [/var/run/argocd/argocd-cmp-server]
          volumeMounts: *mounts
          securityContext: *restricted
