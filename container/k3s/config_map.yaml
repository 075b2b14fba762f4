# This ConfigMap is the top of edgeproxy-k3s.yaml, which goes in
# /var/lib/rancher/k3s/server/manifests on each server.
apiVersion: v1
kind: ConfigMap
metadata:
  name: edgeproxy
  namespace: kube-system
data:
  # On a k3s server this is the API server. On an agent node it is k3s's own load balancer.
  api-servers: https://127.0.0.1:6444
  config.yaml: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    # As in k3s's kube-proxy: NodePorts on every address, and on localhost.
    mode: iptables
    # k3s's --cluster-cidr.
    clusterCIDR: 10.42.0.0/16
    # k3s sets these itself.
    conntrack: { maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s }
