apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: os2e-s3
spec:
  serviceName: os2e-s3
  selector:
    matchLabels: {app.kubernetes.io/name: os2e-s3}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: os2e-s3
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: seaweedfs
          image: docker.io/chrislusf/seaweedfs:4.18
          command:
            - weed
            - -logtostderr=true
            - server
            - -dir=/data
            # The master, the filer and the volume server ask for no key, so they stay on loopback.
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.telemetry=false
            - -master.volumeSizeLimitMB=512
            - -volume.max=100
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port=8333
            - -s3.port.iceberg=0
          # Without these SeaweedFS would let anyone in, so the pod does not start without them.
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: os2e-s3, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: os2e-s3, key: AWS_SECRET_ACCESS_KEY}}
          ports:
            - {name: s3, containerPort: 8333}
          # The pod has started once its bucket exists.
          startupProbe:
            exec:
              command:
                - sh
                - -c
                - >-
                  ask() { echo "$1" | weed shell -master=127.0.0.1:9333; };
                  ask s3.bucket.list | grep -qw os2e ||
                  { ask "s3.bucket.create -name os2e"; false; }
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /status, port: s3}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: os2e-s3
spec:
  selector: {app.kubernetes.io/name: os2e-s3}
  ports:
    - {name: http, port: 8333, targetPort: s3}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: os2e-s3
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: os2e-s3}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: os2e, app.kubernetes.io/component: task}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: os2e-mlflow}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: os2e-serve}
      ports:
        - port: 8333
