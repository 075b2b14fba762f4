apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  clusterIP: 10.96.0.80
  ports:
    - { name: http, port: 80, targetPort: 8080, nodePort: 30080 }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels:
    kubernetes.io/service-name: web
addressType: IPv4
ports:
  - { name: http, port: 8080 }
endpoints:
  - { addresses: [10.244.1.11], nodeName: node-a }
  - { addresses: [10.244.1.12], nodeName: node-a }
  - { addresses: [10.244.2.11], nodeName: node-b }
