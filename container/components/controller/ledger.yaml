# The controller's record of the addresses that it has given. It fills this in itself.
apiVersion: v1
kind: ConfigMap
metadata:
  name: edgeproxy-addresses
  namespace: kube-system
