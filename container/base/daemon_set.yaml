apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edgeproxy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: edgeproxy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: edgeproxy
  # A node that is offline counts as unavailable, so with the default of 1 it would stop a rollout.
  # A third, rounded up, is 2 of 3 nodes. The rules stay in the kernel while a pod is replaced.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 34% }
  # So that a release which crashes once it is ready does not count as rolled out.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/name: edgeproxy
    spec:
      serviceAccountName: edgeproxy
      priorityClassName: system-node-critical
      hostNetwork: true
      # The cluster's DNS is a Service too.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        - name: setup
          image: localhost/edgeproxy:0.3.0
          imagePullPolicy: IfNotPresent
          args: [setup, --config=/etc/edgeproxy/config.yaml]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: { cpu: 50m, memory: 96Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/edgeproxy, readOnly: true }
            - { name: modules, mountPath: /lib/modules, readOnly: true }
            # Tells whether pods are bridged, before there is a bridge.
            - { name: cni, mountPath: /etc/cni/net.d, readOnly: true }
      containers:
        - name: edgeproxy
          image: localhost/edgeproxy:0.3.0
          imagePullPolicy: IfNotPresent
          args: [--config=/etc/edgeproxy/config.yaml, --api-servers=$(API_SERVERS)]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: API_SERVERS
              valueFrom:
                configMapKeyRef: { name: edgeproxy, key: api-servers }
          # The user is root because Kubernetes gives no other user a capability.
          securityContext:
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
          livenessProbe:
            httpGet: { path: /livez, port: 10256 }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Stops a rolling update whose rules do not go in.
          readinessProbe:
            httpGet: { path: /healthz, port: 10256 }
            periodSeconds: 10
            timeoutSeconds: 5
          # No limits: memory follows the cluster's size, and a throttled proxy routes to dead pods.
          resources:
            requests: { cpu: 50m, memory: 96Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/edgeproxy, readOnly: true }
            - { name: runtime, mountPath: /run/edgeproxy }
            - { name: state, mountPath: /var/lib/edgeproxy }
            # Where the pods are, and which of them are of this boot.
            - { name: cni-results, mountPath: /var/lib/cni/results, readOnly: true }
            - { name: netns, mountPath: /run/netns, readOnly: true }
            # The same folder on most hosts, but not on all Talos nodes.
            - { name: var-netns, mountPath: /var/run/netns, readOnly: true }
      volumes:
        - name: config
          configMap: { name: edgeproxy }
        - name: modules
          hostPath: { path: /lib/modules }
        - name: cni
          hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate }
        # On the host, so that the clean-up DaemonSet can tell that an agent is still running.
        - name: runtime
          hostPath: { path: /run/edgeproxy, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: /var/lib/edgeproxy, type: DirectoryOrCreate }
        - name: cni-results
          hostPath: { path: /var/lib/cni/results, type: DirectoryOrCreate }
        - name: netns
          hostPath: { path: /run/netns, type: DirectoryOrCreate }
        - name: var-netns
          hostPath: { path: /var/run/netns, type: DirectoryOrCreate }
