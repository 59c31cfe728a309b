# The kubelet's own plaintext probes ask a sidecar, which asks the server over
# mutual TLS. The server's image stays as it is, and never holds the probe's key.
#
# You supply two Secrets with tls.crt, tls.key and ca.crt: orders-tls for the server,
# and orders-probe for the relay.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-relay
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: orders-relay
  template:
    metadata:
      labels:
        app.kubernetes.io/name: orders-relay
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
        - name: relay
          image: registry.example.com/healthcert:1.0
          restartPolicy: Always
          command:
            - /usr/bin/healthprobe
            - relay
            - --listen=:8081 # the kubelet dials the pod's address, so not loopback
            - --identity=/etc/healthprobe
            - --server-name=orders.shop.svc
            - --timeout=3s
            - grpcs://127.0.0.1:8443
          volumeMounts:
            - {name: probe, mountPath: /etc/healthprobe, readOnly: true}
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
          # The relay answers HTTP and gRPC on the same port.
          startupProbe:
            httpGet: {port: 8081}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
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
        - name: probe
          secret: {secretName: orders-probe, defaultMode: 0440}
