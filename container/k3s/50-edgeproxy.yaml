# Copy this file to /etc/rancher/k3s/config.yaml.d on each server. k3s's agent nodes get the setting
# from the servers when they start.
disable-kube-proxy: true
