# argocd-repo-server is listed so that it stays first, where kubectl looks by default.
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
      containers:
        - name: argocd-repo-server
        - name: tanka
          volumeMounts:
            - {name: trust-tanka, mountPath: /etc/pki/tls/certs, readOnly: true}
            - name: trust-tanka
              mountPath: /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
              subPath: ca-bundle.crt
              readOnly: true
      volumes:
        - {name: trust-tanka, emptyDir: {}}
