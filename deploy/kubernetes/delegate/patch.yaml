# A patch for your own Deployment, whose gRPC server uses grpcguard. It adds a sidecar that
# renews a confined identity from a delegate, and probes the server with that identity.
#
# docs/kubernetes.md has the commands that make the delegate's Secret and fill in each @VALUE@.
spec:
  template:
    metadata:
      annotations:
        healthcert.hcl: |
          node = "@NAME@"

          agent {
            ca_file = "ca.crt"
          }

          issuer "local" {
            cert_file = "cert.pem"
            key_file  = "key.pem"
          }

          identity "probe" {
            ttl = "24h"
          }
    spec:
      initContainers:
        - name: healthcert
          image: "@IMAGE@"
          restartPolicy: Always
          command: [/usr/bin/healthcert, renew]
          # A sidecar's readiness counts toward the pod's.
          readinessProbe:
            exec:
              command:
                - /usr/bin/healthprobe
                - check
                - --identity=/var/lib/healthcert/probe
                - --server-name=@SERVER_NAME@
                - --timeout=3s
                - grpcs://127.0.0.1:@PORT@
            periodSeconds: 5
            timeoutSeconds: 5
          # Mount these two volumes in no other container: both hold keys.
          volumeMounts:
            - {name: healthcert-delegate, mountPath: /etc/healthcert, readOnly: true}
            - {name: healthcert-identity, mountPath: /var/lib/healthcert}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            # Not the image's 65532, which many applications use too. With shareProcessNamespace,
            # a process of the same user could read this container's files through /proc.
            runAsUser: 64649
            runAsGroup: 64649
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
      volumes:
        - name: healthcert-identity
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: healthcert-delegate
          projected:
            # The files belong to root. A stricter mode would need an fsGroup, which changes your own volumes too.
            defaultMode: 0444
            sources:
              - secret: {name: "@NAME@-delegate"}
              - secret:
                  name: "@TLS_SECRET@"
                  items:
                    - {key: ca.crt, path: ca.crt}
              - downwardAPI:
                  items:
                    - path: healthcert.hcl
                      fieldRef: {fieldPath: "metadata.annotations['healthcert.hcl']"}
