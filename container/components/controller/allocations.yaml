# The controller records its address allocations here. Leave it empty.
apiVersion: v1
kind: ConfigMap
metadata:
  name: edgeproxy-addresses
  namespace: kube-system
