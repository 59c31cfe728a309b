# A sidecar logs in to Vault as the pod's service account and keeps a confined
# identity in memory. The relay presents it to a server that uses grpcguard.
#
# You supply the Secret orders-tls, whose ca.crt is the root above Vault's delegate,
# and the ConfigMap vault, with the keys address and ca.crt.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: orders
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-healthcert
data:
  healthcert.hcl: |
    # healthcert://orders.shop.global.nomad/health, for every pod of this Deployment
    node      = "orders.shop"
    state_dir = "/var/lib/healthcert"

    agent {
      region  = "global"
      ca_file = "ca.crt"
    }

    issuer "vault" {
      ca_file = "vault-ca.crt"
      mount   = "pki"

      auth "kubernetes" {
        role       = "orders"
        token_file = "token"
      }
    }

    identity "probe" {
      role = "health"
      ttl  = "24h"
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-renewer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: orders-renewer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: orders-renewer
    spec:
      serviceAccountName: orders
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: renewer
          image: registry.example.com/healthcert:1.0
          restartPolicy: Always
          command: [/usr/bin/healthcert, renew]
          env:
            - name: VAULT_ADDR
              valueFrom:
                configMapKeyRef: {name: vault, key: address}
          # Holds the other containers back until there is an identity.
          startupProbe:
            exec:
              command: [/usr/bin/healthcert, status]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          volumeMounts:
            - {name: healthcert, mountPath: /etc/healthcert, readOnly: true}
            - {name: identity, mountPath: /var/lib/healthcert}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        - name: relay
          image: registry.example.com/healthcert:1.0
          restartPolicy: Always
          command:
            - /usr/bin/healthprobe
            - relay
            - --listen=:8081 # the kubelet dials the pod's address, so not loopback
            - --identity=/var/lib/healthcert/probe
            - --server-name=orders.shop.svc
            - --timeout=3s
            - grpcs://127.0.0.1:8443
          volumeMounts:
            - {name: identity, mountPath: /var/lib/healthcert, readOnly: true}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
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
          readinessProbe:
            grpc: {port: 8081}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tls, mountPath: /etc/orders/tls, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: tls
          secret: {secretName: orders-tls, defaultMode: 0440}
        - name: identity
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: healthcert
          projected:
            sources:
              - configMap: {name: orders-healthcert}
              - serviceAccountToken: {audience: vault, expirationSeconds: 600, path: token}
              - configMap:
                  name: vault
                  items:
                    - {key: ca.crt, path: vault-ca.crt}
              - secret:
                  name: orders-tls
                  items:
                    - {key: ca.crt, path: ca.crt}
