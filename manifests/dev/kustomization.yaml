# The base, with PostgreSQL and S3 inside the cluster: one copy of each, and no backups.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - postgres.yaml
  - s3.yaml
labels:
  - pairs: {app.kubernetes.io/part-of: os2e}
    includeTemplates: true
configMapGenerator:
  - name: os2e-mlflow-settings
    behavior: merge
    literals: [ARTIFACT_ROOT=s3://os2e/mlflow]
