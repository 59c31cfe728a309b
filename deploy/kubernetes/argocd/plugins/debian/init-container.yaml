# Appended, because it must run after copy-healthcert, and a merge would put it first.
# kustomization.yaml puts the plugin's image in place of "unset".
- op: add
  path: /spec/template/spec/initContainers/-
  value:
    name: trust-cue
    image: unset
    command: [/healthcert/healthcert, trust, --system, --optional=/ca-sources, --out=/trust]
    volumeMounts:
      - {name: healthcert, mountPath: /healthcert, readOnly: true}
      - {name: ca-sources, mountPath: /ca-sources, readOnly: true}
      - {name: trust-cue, mountPath: /trust}
    securityContext:
      runAsNonRoot: true
      runAsUser: 999
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
