apiVersion: v1
kind: ServiceAccount
metadata:
  name: edgeproxy
  namespace: kube-system
