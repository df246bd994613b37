# `os2e serve` on a registered model, in the namespace of the base. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - serve.yaml
labels:
  - pairs: {app.kubernetes.io/part-of: os2e}
    includeTemplates: true
configMapGenerator:
  - name: os2e-serve-settings
    literals: [MODEL=models:/events/1]
