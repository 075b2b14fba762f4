apiVersion: v1
kind: ConfigMap
metadata:
  name: edgeproxy
  namespace: kube-system
data:
  # Replace this with the API server's own address, or several with commas between them. The
  # `kubernetes` Service will not do: it works only once edgeproxy has programmed it.
  api-servers: https://set-api-servers-in-the-edgeproxy-configmap.invalid:6443
  config.yaml: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    mode: nftables
