apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgeproxy
rules:
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  # The agent posts an Event on a Service to say why it was left out.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgeproxy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: edgeproxy
subjects:
  - kind: ServiceAccount
    name: edgeproxy
    namespace: kube-system
