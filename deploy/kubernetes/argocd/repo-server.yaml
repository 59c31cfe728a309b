# A patch for Argo CD's repo-server, which then trusts your CAs as well as its image's.
#
# You supply any of the ClusterTrustBundle corporate-roots, the Secret partner-ca and the
# ConfigMap extra-roots. One that is missing does not keep the repo-server from starting.
# Of the Secret only ca.crt is projected, since it may hold a key too.
#
# Containerfile builds the image of copy-healthcert, and kustomization.yaml gives trust-repo-server
# the repo-server's own image.
#
# Keep comments above the YAML. Kustomize copies them into the base, where one inside a list written
# as [...] breaks the build.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      initContainers:
        - name: copy-healthcert
          image: registry.example.com/healthcert-cp:1.0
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
          image: quay.io/argoproj/argocd
          command: [/healthcert/healthcert, trust, --system, --optional=/ca-sources, --out=/trust]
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
      containers:
        - name: argocd-repo-server
          volumeMounts:
            - {name: trust-repo-server, mountPath: /etc/ssl/certs, readOnly: true}
      volumes:
        - {name: healthcert, emptyDir: {}}
        - {name: trust-repo-server, emptyDir: {}}
        - name: ca-sources
          projected:
            sources:
              - clusterTrustBundle: {name: corporate-roots, path: corporate.pem, optional: true}
              - secret:
                  name: partner-ca
                  optional: true
                  items:
                    - {key: ca.crt, path: partner.pem}
              - configMap: {name: extra-roots, optional: true}
