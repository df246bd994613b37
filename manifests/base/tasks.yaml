# For `os2e submit --service-account os2e-task`. os2e never calls the Kubernetes API: these rules
# are for Argo's executor, and for KFP's driver and launcher, which run under the same account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: os2e-task
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: os2e-task
rules:
  # The executor reports a task's result.
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  # The driver and the launcher look up their own pod, whose name is not known in advance.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # Where KFP's own artifacts go, and the key to that store.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: os2e-task
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: os2e-task}
subjects:
  - {kind: ServiceAccount, name: os2e-task}
