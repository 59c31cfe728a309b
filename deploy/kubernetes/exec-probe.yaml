# The kubelet runs healthprobe in the container of a gRPC server that requires
# client certificates. The image has healthprobe; see Containerfile.
#
# You supply two Secrets with tls.crt, tls.key and ca.crt: orders-tls for the server,
# and orders-probe for the probe.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-exec
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: orders-exec
  template:
    metadata:
      labels:
        app.kubernetes.io/name: orders-exec
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: orders
          image: registry.example.com/orders:1.0
          ports:
            - {name: grpc, containerPort: 8443}
          readinessProbe:
            exec:
              command:
                - /usr/bin/healthprobe
                - check
                - --identity=/etc/healthprobe
                - --server-name=orders.shop.svc
                - --timeout=3s
                - grpcs://127.0.0.1:8443
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart would not fix an expired probe certificate or NOT_SERVING.
          livenessProbe:
            exec:
              command:
                - /usr/bin/healthprobe
                - check
                - --liveness
                - --identity=/etc/healthprobe
                - --server-name=orders.shop.svc
                - --timeout=3s
                - grpcs://127.0.0.1:8443
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - {name: tls, mountPath: /etc/orders/tls, readOnly: true}
            - {name: probe, mountPath: /etc/healthprobe, readOnly: true}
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
