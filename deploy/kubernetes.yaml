# Two replicas on a PostgreSQL server that you already have. docs/guides/kubernetes.md explains the choices.
#
# Set the image and the database's address below, and then:
#   kubectl create secret generic warmprefix --from-env-file=secrets.env
#   kubectl apply --filename deploy/kubernetes.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: warmprefix-profile-default
data:
  profile.toml: |
    model = "claude-sonnet-5-5"

    [provider]
    kind = "anthropic"
  SOUL.md: |
    You are a helpful assistant. Answer plainly, and say so when you do not know.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warmprefix
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: warmprefix
  template:
    metadata:
      labels:
        app.kubernetes.io/name: warmprefix
    spec:
      # More than the service takes to stop at its default settings. An idle replica stops much sooner.
      terminationGracePeriodSeconds: 630
      # This spares the service being process 1, which inherits the orphans of MCP servers.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: warmprefix
      containers:
        - name: warmprefix
          image: registry.example.com/warmprefix:0.2.0
          ports:
            - name: http
              containerPort: 8000
          env:
            # Not in the secret, where a missing address would leave each pod with an SQLite file of its own.
            - name: WARMPREFIX_DATABASE_URL
              value: postgresql://warmprefix@postgres/warmprefix
          # PGPASSWORD, WARMPREFIX_API_KEYS, WARMPREFIX_ADMIN_KEYS and the provider's key.
          envFrom:
            - secretRef:
                name: warmprefix
          # A new pod gets no requests until it has migrated the database and can write to it.
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 300
          # /readyz would take every pod out in a database outage, although the relay works without it.
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /data
            - name: profile-default
              mountPath: /data/profiles/default
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: home
          emptyDir: {}
        - name: profile-default
          configMap:
            name: warmprefix-profile-default
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: warmprefix
spec:
  selector:
    app.kubernetes.io/name: warmprefix
  ports:
    - name: http
      port: 8000
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: warmprefix
spec:
  maxUnavailable: 1
  # A pod that cannot start must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: warmprefix
