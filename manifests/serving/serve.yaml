apiVersion: apps/v1
kind: Deployment
metadata:
  name: os2e-serve
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}  # a model that does not load replaces none that does
  selector:
    matchLabels: {app.kubernetes.io/name: os2e-serve}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: os2e-serve
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: os2e:0.5.0
          command: [os2e, serve, $(MODEL), --host=0.0.0.0, --port=8000]
          envFrom:
            - secretRef: {name: os2e-mlflow}
            - secretRef: {name: os2e-s3, optional: true}
          env:
            - name: MODEL
              valueFrom: {configMapKeyRef: {name: os2e-serve-settings, key: MODEL}}
            - {name: OS2E_HOME, value: /tmp/.os2e}
            # PyTorch would start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu}}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 3
            failureThreshold: 200
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: os2e-serve
spec:
  selector: {app.kubernetes.io/name: os2e-serve}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# The server has no sign-in, so a pod has to be labelled as its client.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: os2e-serve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: os2e-serve}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {os2e-client: "true"}
      ports:
        - port: 8000
