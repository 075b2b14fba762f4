# Makes the agents announce the VIPs of LoadBalancer Services on the LAN, which needs NET_RAW. List
# it after oom-score and before privileged-agent, which both replace the capabilities.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: DaemonSet, name: edgeproxy }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --announce }
      - op: add
        path: /spec/template/spec/containers/0/securityContext/capabilities/add/-
        value: NET_RAW
