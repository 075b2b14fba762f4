apiVersion: v1
kind: ConfigMap
metadata:
  name: edgeproxy
  namespace: kube-system
data:
  # Replace this with the API server's own address, or several separated by commas. The `kubernetes`
  # Service cannot be used, because it works only once edgeproxy runs.
  api-servers: https://set-api-servers-in-the-edgeproxy-configmap.invalid:6443
  config.yaml: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    mode: nftables
