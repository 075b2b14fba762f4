# Lets the agent lower its OOM score to oomScoreAdj, below the -997 that the kubelet gives it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: edgeproxy
        namespace: kube-system
      spec:
        template:
          spec:
            containers:
              - name: edgeproxy
                securityContext:
                  capabilities:
                    add: [NET_ADMIN, SYS_RESOURCE]
