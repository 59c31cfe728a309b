# Private CAs join the image's own roots, without root. The image has healthcert
# and healthprobe; see Containerfile.
#
# You supply the ClusterTrustBundle corporate-roots, the Secrets partner-ca, orders-tls
# and orders-probe, and if you like the ConfigMap extra-roots.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-trust
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: orders-trust
  template:
    metadata:
      labels:
        app.kubernetes.io/name: orders-trust
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: trust
          image: registry.example.com/orders:1.0 # the application's own, for its roots
          command: [/usr/bin/healthcert, trust, --system, --from=/ca-sources, --out=/trust]
          volumeMounts:
            - {name: ca-sources, mountPath: /ca-sources, readOnly: true}
            - {name: trust, mountPath: /trust}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        # Follows changes to the sources. Without it, a change needs a new pod.
        - name: trust-watch
          image: registry.example.com/orders:1.0 # the application's own, for its roots
          restartPolicy: Always
          command: [/usr/bin/healthcert, trust, --system, --from=/ca-sources, --out=/trust, --watch]
          volumeMounts:
            - {name: ca-sources, mountPath: /ca-sources, readOnly: true}
            - {name: trust, mountPath: /trust}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      containers:
        - name: orders
          image: registry.example.com/orders:1.0
          ports:
            - {name: grpc, containerPort: 8443}
          # With no --ca-file, the probe trusts what the application trusts.
          readinessProbe:
            exec:
              command:
                - /usr/bin/healthprobe
                - check
                - --cert-file=/etc/healthprobe/tls.crt
                - --key-file=/etc/healthprobe/tls.key
                - --server-name=orders.shop.svc
                - --timeout=3s
                - grpcs://127.0.0.1:8443
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tls, mountPath: /etc/orders/tls, readOnly: true}
            - {name: probe, mountPath: /etc/healthprobe, readOnly: true}
            # Right for Debian, Ubuntu, Alpine and distroless; docs/trust.md has the others.
            - {name: trust, mountPath: /etc/ssl/certs, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: tls
          secret: {secretName: orders-tls, defaultMode: 0440}
        - name: probe
          secret: {secretName: orders-probe, defaultMode: 0440}
        - name: trust
          emptyDir: {}
        - name: ca-sources
          projected:
            sources:
              - clusterTrustBundle: {name: corporate-roots, path: corporate.pem}
              - secret:
                  name: partner-ca
                  items: # never the whole Secret, which may hold a key
                    - {key: ca.crt, path: partner.pem}
              - configMap: {name: extra-roots, optional: true}
