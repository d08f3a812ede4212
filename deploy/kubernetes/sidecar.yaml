# ridgewatch beside a service, which posts to localhost. The sidecars share one PostgreSQL, so they are
# replicas of one daemon: they learn together, page once, and lose nothing with a pod. First:
#   kubectl create secret generic ridgewatch --from-literal=database=postgresql://... \
#     --from-literal=token="$(openssl rand -hex 24)" --from-literal=ingest-token="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: my-service
spec:
  replicas: 2
  selector:
    matchLabels: {app: my-service}
  template:
    metadata:
      labels: {app: my-service}
    spec:
      containers:
        - name: my-service
          image: my-service:1.0
          env:
            - name: RIDGEWATCH_INGEST_TOKEN
              valueFrom:
                secretKeyRef: {name: ridgewatch, key: ingest-token}
            - name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT
              value: http://localhost:8642/v1/traces
            - name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL
              value: http/protobuf
            - name: OTEL_EXPORTER_OTLP_TRACES_HEADERS
              value: Authorization=Bearer%20$(RIDGEWATCH_INGEST_TOKEN)
      initContainers:
        # A native sidecar (Kubernetes 1.29 or later): it stops after the service, so the last events arrive.
        # It has no readiness probe, which would take the service out of rotation when the database is away.
        - name: ridgewatch
          image: ridgewatch:0.1.0  # built from the Dockerfile and pushed to your registry
          restartPolicy: Always
          env:
            - {name: RIDGEWATCH_DATABASE_FILE, value: /secrets/database}
            - {name: RIDGEWATCH_TOKEN_FILE, value: /secrets/token}
            - {name: RIDGEWATCH_INGEST_TOKEN_FILE, value: /secrets/ingest-token}
          ports:
            - {name: ridgewatch, containerPort: 8642}
          livenessProbe:
            httpGet: {path: /healthz, port: 8642}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: ridgewatch, mountPath: /secrets, readOnly: true}
      volumes:
        - name: ridgewatch
          secret: {secretName: ridgewatch}
---
# For the page, and for Prometheus to find every sidecar by DNS.
apiVersion: v1
kind: Service
metadata:
  name: ridgewatch
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # or the sidecars would go unscraped just when the service is unwell
  selector: {app: my-service}
  ports:
    - {name: http, port: 8642}
