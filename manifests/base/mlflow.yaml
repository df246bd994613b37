apiVersion: apps/v1
kind: Deployment
metadata:
  name: os2e-mlflow
spec:
  strategy: {type: Recreate}  # two versions never share the database
  selector:
    matchLabels: {app.kubernetes.io/name: os2e-mlflow}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: os2e-mlflow
        sidecar.istio.io/inject: "false"  # KFP's tasks are outside the mesh
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: task-user
          image: os2e:0.5.0
          command: [python3, /etc/mlflow/task_user.py]
          envFrom:
            - secretRef: {name: os2e-postgres}
          env:
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/auth.ini}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - name: TASK_USERNAME
              valueFrom: {secretKeyRef: {name: os2e-mlflow, key: MLFLOW_TRACKING_USERNAME}}
            - name: TASK_PASSWORD
              valueFrom: {secretKeyRef: {name: os2e-mlflow, key: MLFLOW_TRACKING_PASSWORD}}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: files, mountPath: /etc/mlflow, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: mlflow
          image: os2e:0.5.0
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            # libpq reads the PG* variables, which keeps the password out of every URI.
            - --backend-store-uri=postgresql+psycopg2://
            - --default-artifact-root=$(ARTIFACT_ROOT)
            - --no-serve-artifacts
            # MLflow answers 403 to any other Host. Loopback is for `kubectl port-forward`.
            - "--allowed-hosts=os2e-mlflow:5000,os2e-mlflow.$(NAMESPACE):5000,\
              os2e-mlflow.$(NAMESPACE).svc:5000,os2e-mlflow.$(NAMESPACE).svc.cluster.local:5000,\
              localhost:*,127.0.0.1:*,$(PUBLIC_HOST)"
            - --cors-allowed-origins=https://$(PUBLIC_HOST)
          envFrom:
            - secretRef: {name: os2e-postgres}
            - secretRef: {name: os2e-s3, optional: true}  # the UI reads artifacts through the server
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: ARTIFACT_ROOT
              valueFrom: {configMapKeyRef: {name: os2e-mlflow-settings, key: ARTIFACT_ROOT}}
            - name: PUBLIC_HOST
              valueFrom: {configMapKeyRef: {name: os2e-mlflow-settings, key: PUBLIC_HOST}}
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: os2e-mlflow-admin, key: password}}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom: {secretKeyRef: {name: os2e-mlflow-admin, key: signing-key}}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/auth.ini}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            # os2e uses none of MLflow's background jobs, whose workers take gigabytes.
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
            failureThreshold: 100
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: files, mountPath: /etc/mlflow, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: files, configMap: {name: os2e-mlflow-files}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: os2e-mlflow
spec:
  selector: {app.kubernetes.io/name: os2e-mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
