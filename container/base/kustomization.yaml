apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service_account.yaml
  - rbac.yaml
  - config_map.yaml
  - daemon_set.yaml
