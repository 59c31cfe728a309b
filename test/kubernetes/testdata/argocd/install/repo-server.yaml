# Stands in for Argo CD's own Deployment: the names that the patch relies on, and no more.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: argocd-repo-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: argocd-repo-server}
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: copyutil
          image: registry.example.com/argocd:9.9
          command: [cp, /usr/bin/argocd-cmp-server, /var/run/argocd/]
          volumeMounts:
            - {name: var-files, mountPath: /var/run/argocd}
          securityContext: &restricted
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: argocd-repo-server
          image: registry.example.com/argocd:9.9
          volumeMounts:
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
          securityContext: *restricted
      volumes:
        - {name: plugins, emptyDir: {}}
        - {name: var-files, emptyDir: {}}
