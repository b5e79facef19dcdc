# Routed addresses of both families, announced by every node to one router, with BFD.
# Choose a password of your own. docs/bgp.md has the router's side.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: routed
  namespace: metallb-system
spec:
  addresses:
    - 203.0.113.0/24
    - 2001:db8:b::/112
---
apiVersion: metallb.io/v1beta1
kind: BFDProfile
metadata:
  name: fast
  namespace: metallb-system
spec:
  receiveInterval: 100
  transmitInterval: 100
---
apiVersion: v1
kind: Secret
metadata:
  name: router-password
  namespace: metallb-system
type: kubernetes.io/basic-auth
stringData:
  password: change-me
---
apiVersion: metallb.io/v1beta2
kind: BGPPeer
metadata:
  name: router
  namespace: metallb-system
spec:
  myASN: 64512
  peerASN: 64513
  peerAddress: 192.0.2.1
  passwordSecret:
    name: router-password
  bfdProfile: fast
  dualStackAddressFamily: true
  enableGracefulRestart: true
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata:
  name: routed
  namespace: metallb-system
spec:
  ipAddressPools: [routed]
