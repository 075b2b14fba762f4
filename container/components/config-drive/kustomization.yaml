# Takes the node's name from an OpenStack config drive. Setup records it in the state directory.
# NODE_NAME is removed, since it would override that name.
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
            initContainers:
              - name: setup
                args: [setup, --config=/etc/edgeproxy/config.yaml, --config-drive]
                volumeMounts:
                  - { name: state, mountPath: /var/lib/edgeproxy }
            containers:
              - name: edgeproxy
                env:
                  - { name: NODE_NAME, $patch: delete }
