# The Deployment that a user has before "A first identity". It shares its processes, and has
# no fsGroup, since those are the hardest settings for the sidecar.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      nodeName: node-1 # the cluster has no scheduler
      automountServiceAccountToken: false
      shareProcessNamespace: true
      containers:
        - name: orders
          image: registry.example.com/orders:1.0
          volumeMounts:
            - {name: tls, mountPath: /etc/orders/tls, readOnly: true}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: tls
          secret: {secretName: orders-tls}
