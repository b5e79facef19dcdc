apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: lan, namespace: metallb-system}
spec:
  addresses: [198.18.16.10-198.18.16.50, "2001:db8::1:10-2001:db8::1:50"]
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: lan, namespace: metallb-system}
---
apiVersion: v1
kind: Service
metadata: {name: site, namespace: default}
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  # Each node serves from its own Pod, so the page names the node that holds the address.
  externalTrafficPolicy: Local
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}, {name: echo, port: 7}]
