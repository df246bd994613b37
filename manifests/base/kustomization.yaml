# MLflow on your own PostgreSQL and S3, and what os2e's tasks need. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - mlflow.yaml
  - network.yaml
  - tasks.yaml
labels:
  - pairs: {app.kubernetes.io/part-of: os2e}
    includeTemplates: true
configMapGenerator:
  - name: os2e-mlflow-files
    files: [auth.ini, task_user.py]
  # An overlay adds ARTIFACT_ROOT. It has no default, as any bucket's name could be a stranger's.
  - name: os2e-mlflow-settings
    literals: [PUBLIC_HOST=localhost]
