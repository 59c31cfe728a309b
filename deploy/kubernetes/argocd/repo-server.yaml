# A patch for Argo CD's repo-server, with two plugin sidecars. Each image has
# roots of its own, so each gets its own init container and its own output.
#
# You supply the ClusterTrustBundle corporate-roots, the Secret partner-ca, and if you
# like the ConfigMap extra-roots. A plugin's image holds its own plugin.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      initContainers:
        - name: copy-healthcert
          image: registry.example.com/healthcert-cp:1.0 # see Containerfile
          command: [cp, /usr/bin/healthcert, /healthcert/]
          volumeMounts:
            - {name: healthcert, mountPath: /healthcert}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
        - name: trust-repo-server
          image: quay.io/argoproj/argocd # kustomization.yaml puts the repo-server's image here
          command: [/healthcert/healthcert, trust, --system, --from=/ca-sources, --out=/trust]
          volumeMounts:
            - {name: healthcert, mountPath: /healthcert, readOnly: true}
            - {name: ca-sources, mountPath: /ca-sources, readOnly: true}
            - {name: trust-repo-server, mountPath: /trust}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
        - name: trust-cue
          image: registry.example.com/cue-plugin:1.0
          command: [/healthcert/healthcert, trust, --system, --from=/ca-sources, --out=/trust]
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
        - name: trust-tanka
          image: registry.example.com/tanka-plugin:1.0
          command: [/healthcert/healthcert, trust, --system, --from=/ca-sources, --out=/trust]
          volumeMounts:
            - {name: healthcert, mountPath: /healthcert, readOnly: true}
            - {name: ca-sources, mountPath: /ca-sources, readOnly: true}
            - {name: trust-tanka, mountPath: /trust}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      containers:
        - name: argocd-repo-server
          volumeMounts:
            - {name: trust-repo-server, mountPath: /etc/ssl/certs, readOnly: true}
        # A plugin on Alpine or Debian.
        - name: cue
          image: registry.example.com/cue-plugin:1.0
          command: [/var/run/argocd/argocd-cmp-server]
          volumeMounts:
            - {name: trust-cue, mountPath: /etc/ssl/certs, readOnly: true}
            - {name: var-files, mountPath: /var/run/argocd}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            - {name: tmp-cue, mountPath: /tmp}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
        # A plugin on Red Hat's base image.
        - name: tanka
          image: registry.example.com/tanka-plugin:1.0
          command: [/var/run/argocd/argocd-cmp-server]
          volumeMounts:
            - {name: trust-tanka, mountPath: /etc/pki/tls/certs, readOnly: true}
            - name: trust-tanka
              mountPath: /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
              subPath: ca-bundle.crt
              readOnly: true
            - {name: var-files, mountPath: /var/run/argocd}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            - {name: tmp-tanka, mountPath: /tmp}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - {name: healthcert, emptyDir: {}}
        - {name: trust-repo-server, emptyDir: {}}
        - {name: trust-cue, emptyDir: {}}
        - {name: trust-tanka, emptyDir: {}}
        - {name: tmp-cue, emptyDir: {}}
        - {name: tmp-tanka, emptyDir: {}}
        - name: ca-sources
          projected:
            sources:
              - clusterTrustBundle: {name: corporate-roots, path: corporate.pem}
              - secret:
                  name: partner-ca
                  items: # never the whole Secret, which may hold a key
                    - {key: ca.crt, path: partner.pem}
              - configMap: {name: extra-roots, optional: true}
