# Optional. With it, a `Train` whose gpu_type no node has says which types there are.
# Change `training` below to your namespace, then:
#
#   kubectl apply --filename nodes-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: airflow-mltrain-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: airflow-mltrain-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: airflow-mltrain-nodes
subjects:
  - kind: ServiceAccount
    name: airflow-mltrain
    namespace: training
