# A KubeProxyConfiguration: kube-proxy's own file works as it is.
# Every field is in /usr/local/lib/edgeproxy/current/docs/reference/configuration.md.
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clientConnection:
  # It may be root's and 0600. Its server must be the API server's own address, not a Service's.
  kubeconfig: /etc/edgeproxy/kubeconfig
# The pods' range. With it, clients outside that range are masqueraded.
# clusterCIDR: 10.244.0.0/16
# edgeproxy:
#   # LoadBalancer addresses on the LAN. It needs a drop-in: see docs/reference/vips.md.
#   announce: true
