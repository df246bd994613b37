apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: os2e-mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: os2e-mlflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: os2e, app.kubernetes.io/component: task}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: os2e-serve}
      ports:
        - port: 5000
---
# Nothing needs to connect to a task.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: os2e-task
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: os2e, app.kubernetes.io/component: task}
  policyTypes: [Ingress]
