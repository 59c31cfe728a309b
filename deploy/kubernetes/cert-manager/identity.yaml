# cert-manager keeps a confined identity from Vault in the Secret orders-probe,
# which exec-probe.yaml and relay-sidecar.yaml mount.
#
# You supply the Secret vault-ca, whose ca.crt verifies Vault, and the set-up in docs/kubernetes.md.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: orders-probe
spec:
  secretName: orders-probe
  issuerRef: {name: healthcert}
  commonName: healthcert confined identity
  uris: ["healthcert://orders.shop.global.nomad/health"]
  duration: 168h
  usages: [digital signature] # Vault's role adds the extended key usage
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: healthcert
spec:
  vault:
    server: https://vault.example.com:8200
    caBundleSecretRef: {name: vault-ca, key: ca.crt}
    path: pki/sign/healthcert-health
    auth:
      kubernetes:
        mountPath: /v1/auth/kubernetes
        role: orders-probe
        serviceAccountRef: {name: orders-probe}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: orders-probe
automountServiceAccountToken: false
---
# cert-manager logs in to Vault with a token of that account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: orders-probe-token
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [orders-probe]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: orders-probe-token
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: orders-probe-token}
subjects:
  - {kind: ServiceAccount, name: cert-manager, namespace: cert-manager}
