# Keeps kube-proxy off the nodes that have the label edgeproxy/canary=true:
#   kubectl -n kube-system patch ds kube-proxy --patch-file THIS_FILE
spec:
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: edgeproxy/canary, operator: NotIn, values: ["true"] }
