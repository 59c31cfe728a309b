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
        - name: cue
          volumeMounts:
            - {name: trust-cue, mountPath: /etc/ssl/certs, readOnly: true}
      volumes:
        - {name: trust-cue, emptyDir: {}}
