apiVersion: v1
kind: ServiceAccount
metadata:
  name: os2e-task
