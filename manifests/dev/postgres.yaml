apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: os2e-postgres
spec:
  serviceName: os2e-postgres
  selector:
    matchLabels: {app.kubernetes.io/name: os2e-postgres}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: os2e-postgres
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999  # the image's postgres
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: docker.io/library/postgres:18.6-bookworm
          env:
            - name: POSTGRES_DB
              valueFrom: {secretKeyRef: {name: os2e-postgres, key: PGDATABASE}}
            - name: POSTGRES_USER
              valueFrom: {secretKeyRef: {name: os2e-postgres, key: PGUSER}}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: os2e-postgres, key: PGPASSWORD}}
            # By default the image trusts loopback, which is where `kubectl port-forward` arrives.
            - {name: POSTGRES_INITDB_ARGS, value: --auth-host=scram-sha-256}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              command: [sh, -c, 'pg_isready -h 127.0.0.1 -U "$POSTGRES_USER" -d "$POSTGRES_DB"']
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: os2e-postgres
spec:
  selector: {app.kubernetes.io/name: os2e-postgres}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: os2e-postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: os2e-postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: os2e-mlflow}
      ports:
        - port: 5432
