apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: argocd-repo-server # listed so that it stays first, where kubectl looks by default
        - name: cue
          volumeMounts:
            - {name: trust-cue, mountPath: /etc/ssl/certs, readOnly: true}
      volumes:
        - {name: trust-cue, emptyDir: {}}
