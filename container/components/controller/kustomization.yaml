# Assigns VIPs to LoadBalancer Services, from edgeproxy.addressPools in the ConfigMap edgeproxy.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - allocations.yaml
  - deployment.yaml
