# docs/deploy.md says how to make the Secret `freshet` and the image that this needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: freshet-jobs
data:
  orders.toml: |
    [trigger]
    watch = true

    [source]
    type = "filesystem"
    url = "landing"

    [destination]
    url = "lake"
    dataset = "shop"

    [resources.orders]
    glob = "**/*.jsonl"
---
apiVersion: v1
kind: Service
metadata:
  name: freshet
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: freshet
  ports:
    - name: http
      port: 8484
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: freshet
spec:
  # A second daemon would run every job again, only to find the work done.
  replicas: 1
  serviceName: freshet
  selector:
    matchLabels:
      app.kubernetes.io/name: freshet
  template:
    metadata:
      labels:
        app.kubernetes.io/name: freshet
    spec:
      # Above `grace_seconds`.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: freshet
          image: freshet:0.1.0
          args: [daemon, --json]
          env:
            - name: FRESHET_LISTEN
              value: 0.0.0.0:8484
            - name: FRESHET_API_TOKEN
              valueFrom:
                secretKeyRef:
                  name: freshet
                  key: api-token
          ports:
            - name: http
              containerPort: 8484
          # The daemon itself answers 503 after 5 seconds.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 6
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /freshet }
            - { name: jobs, mountPath: /freshet/jobs, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/freshet, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: jobs
          configMap:
            name: freshet-jobs
        - name: secrets
          secret:
            secretName: freshet
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    # A block device, not a network share: the state is SQLite in WAL mode.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
