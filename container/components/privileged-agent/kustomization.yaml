# Makes the agent privileged, for a runtime or an SELinux policy under which NET_ADMIN alone cannot
# reach nftables or the host's paths.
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
                  privileged: true
                  allowPrivilegeEscalation: true
                  capabilities: null
                  seccompProfile: null
