# Generated from manifests/chart by manifests/generate. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: metallb-system
  labels:
    # The speakers use the host's network, NET_RAW and NET_ADMIN.
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    # Deleting the namespace would delete the pools in it.
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: bfdprofiles.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: BFDProfile
    listKind: BFDProfileList
    plural: bfdprofiles
    singular: bfdprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.passiveMode
      name: Passive Mode
      type: boolean
    - jsonPath: .spec.transmitInterval
      name: Transmit Interval
      type: integer
    - jsonPath: .spec.receiveInterval
      name: Receive Interval
      type: integer
    - jsonPath: .spec.detectMultiplier
      name: Multiplier
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Settings for BFD, by which a router learns quickly that a node is gone.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: The timers and modes of a BFD session.
            properties:
              detectMultiplier:
                description: >-
                  How many packets in a row the router may miss before the path is down. By
                  default 3.
                format: int32
                maximum: 255
                minimum: 2
                type: integer
              echoInterval:
                description: >-
                  The time between echo packets, sent or received, in milliseconds. With echoMode
                  it is 50 by default. With neither field, the router is asked to send no echoes.
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
              echoMode:
                description: Sends echo packets for the router to loop back. For a single hop only.
                type: boolean
              minimumTtl:
                description: The lowest TTL accepted on a multihop session. By default 254.
                format: int32
                maximum: 254
                minimum: 1
                type: integer
              passiveMode:
                description: Waits for the router to send the first packet.
                type: boolean
              receiveInterval:
                description: >-
                  The shortest time between packets from the router, in milliseconds. By default
                  300.
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
              transmitInterval:
                description: >-
                  The shortest time between packets to the router, in milliseconds. By default
                  300.
                format: int32
                maximum: 60000
                minimum: 10
                type: integer
            type: object
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: bgpadvertisements.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: BGPAdvertisement
    listKind: BGPAdvertisementList
    plural: bgpadvertisements
    singular: bgpadvertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipAddressPools
      name: IPAddressPools
      type: string
    - jsonPath: .spec.ipAddressPoolSelectors
      name: IPAddressPool Selectors
      type: string
    - jsonPath: .spec.peers
      name: Peers
      type: string
    - jsonPath: .spec.nodeSelectors
      name: Node Selectors
      priority: 10
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Has nodes send routes for the addresses to BGPPeers. With no spec, covers every
          pool.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Which addresses to send to BGP peers, and with which attributes.
            properties:
              aggregationLength:
                default: 32
                description: >-
                  Prefix length of IPv4 routes. Below 32, one aggregate is sent in place of host
                  routes.
                format: int32
                maximum: 32
                minimum: 1
                type: integer
              aggregationLengthV6:
                default: 128
                description: >-
                  Prefix length of IPv6 routes. Below 128, one aggregate is sent in place of host
                  routes.
                format: int32
                maximum: 128
                minimum: 0
                type: integer
              asPathPrepend:
                description: >-
                  How many more times the nodes' AS goes in the AS path, from 1 to 10. For eBGP
                  peers only. Routers prefer a shorter path.
                format: int32
                maximum: 10
                minimum: 1
                type: integer
              communities:
                description: "Communities of the routes: 65535:65281, large:64512:1:2, or an alias from a Community."
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              ipAddressPoolSelectors:
                description: Pools to announce, by their labels. One match is enough.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              ipAddressPools:
                description: >-
                  Pools to announce, by name, besides those of ipAddressPoolSelectors. With
                  neither field, every pool is announced.
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              localPref:
                description: LOCAL_PREF of the routes, sent to iBGP peers only. Unset or 0 sends 100.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              med:
                description: >-
                  MULTI_EXIT_DISC of the routes. Routers prefer a lower one. By default none is
                  sent.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              nodeSelectors:
                description: Nodes that may announce, by their labels. By default all may.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              peers:
                description: BGPPeers that get the routes, by name. By default all do.
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              serviceSelectors:
                description: Services to announce, by their labels. By default all are.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              weightByEndpoints:
                description: "Asks routers to give each node a share in proportion to its ready endpoints, by the link bandwidth community. For Services with externalTrafficPolicy: Local."
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: >-
                an aggregate would cover other Services too; with serviceSelectors, keep
                aggregationLength at 32 and aggregationLengthV6 at 128
              rule: "!has(self.serviceSelectors) || size(self.serviceSelectors) == 0 || self.aggregationLength == 32 && self.aggregationLengthV6 == 128"
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: bgppeers.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: BGPPeer
    listKind: BGPPeerList
    plural: bgppeers
    singular: bgppeer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: ASN
      type: string
    - jsonPath: .spec.bfdProfile
      name: BFD Profile
      type: string
    - jsonPath: .spec.ebgpMultiHop
      name: Multi Hops
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    deprecated: true
    deprecationWarning: >-
      metallb.io/v1beta1 BGPPeer is deprecated; change apiVersion to
      metallb.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A router that nodes send routes to.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The router, and the settings of the session with it.
            properties:
              bfdProfile:
                description: >-
                  The BFDProfile with which to watch the path to the router. By default BFD is
                  off.
                type: string
              connectTime:
                description: The pause between attempts to connect, in whole seconds from 1s to 65535s.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole seconds from 1s to 65535s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('1s') && duration(self) <= duration('65535s') &&
                    duration(self).getMilliseconds() % 1000 == 0
              defaultGateway:
                description: "In place of peerAddress: each node peers with its default gateways of this family."
                enum:
                - IPv4
                - IPv6
                type: string
              disableMP:
                default: false
                description: Deprecated, and without effect. See dualStackAddressFamily.
                type: boolean
              dualStackAddressFamily:
                default: false
                description: >-
                  Sends routes of both IP families on this session, not only the family of
                  peerAddress.
                type: boolean
              dynamicASN:
                description: "In place of peerASN: accept a router in myASN (internal), or in any other AS (external)."
                enum:
                - internal
                - external
                type: string
              ebgpMultiHop:
                description: The eBGP router is not on a directly connected link, so BFD to it is multihop.
                type: boolean
              enableGracefulRestart:
                description: >-
                  Asks the router to keep a node's routes while its speaker restarts (RFC 4724).
                  With true, it keeps them through a rollout or an edit, and for 3s after a crash.
                  If unset, it keeps them through a rollout, unless there is a bfdProfile. With
                  false, it never does.
                type: boolean
              fromNode:
                description: Fields that each node takes from a label or an annotation of its Node.
                properties:
                  myASN:
                    description: The key whose value is the node's AS number.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  peerASN:
                    description: The key whose value is the router's AS number.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  peerAddress:
                    description: >-
                      The key whose value is the router's address. Only an annotation can hold an
                      IPv6 one.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  sourceAddress:
                    description: The key whose value is the address to connect from.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                type: object
              gracefulRestartTime:
                description: >-
                  How long the router keeps those routes, in whole seconds from 1s to 4095s. By
                  default 120s, or 30s if enableGracefulRestart is unset.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole seconds from 1s to 4095s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('1s') && duration(self) <= duration('4095s') &&
                    duration(self).getMilliseconds() % 1000 == 0
              holdTime:
                description: "The hold time to propose, such as 90s or 1m30s: at least 3s, or 0s for none. By default three times keepaliveTime. If neither is set, 9s, or longer for a router that refuses that."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use a time from 3s to 65535s, such as 90s or 1m30s, or 0s for none
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    (duration(self) < duration('1s') || duration(self) >= duration('3s') &&
                    duration(self) < duration('65536s'))
              interface:
                description: "In place of peerAddress: the link on which to find the router, for unnumbered peering."
                type: string
              keepaliveTime:
                description: >-
                  The time between keepalives. By default a third of holdTime, or 1s if neither
                  is set.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use a time of at most 65535s, such as 30s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) <= duration('65535s')
              localASN:
                description: The AS number to show this router in place of myASN.
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              myASN:
                description: The AS number of the nodes. Required, unless fromNode gives it.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              nodeSelectors:
                description: Nodes that connect to this router, by their labels. By default all do.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              password:
                description: >-
                  The TCP MD5 key, readable by all who can read this object. Prefer
                  passwordSecret.
                type: string
              passwordSecret:
                description: A Secret of type kubernetes.io/basic-auth whose password is the TCP MD5 key.
                properties:
                  name:
                    description: The name of the Secret.
                    type: string
                  namespace:
                    description: "Ignored: the Secret must be in the namespace where the speakers run."
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              peerASN:
                description: The AS number that the router must have. Set this or dynamicASN.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              peerAddress:
                description: The IPv4 or IPv6 address of the router. Set this, interface or defaultGateway.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write an IP address, with no host name, prefix length, port or zone
                  rule: >-
                    self == '' ||
                    self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))\s*$')
              peerPort:
                default: 179
                description: The router's TCP port.
                format: int64
                maximum: 65535
                minimum: 0
                type: integer
              routeReplies:
                description: >-
                  Sends replies back through this router, which must be on a link of the node. By
                  default they follow the node's own routes.
                type: boolean
              routerID:
                description: >-
                  The BGP identifier, written as an IPv4 address. By default each node derives
                  its own.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use an IPv4 address other than 0.0.0.0, even for an IPv6 session
                  rule: >-
                    self == '' || self != '0.0.0.0' &&
                    self.matches(r'^\s*((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)\s*$')
              sourceAddress:
                description: The address to connect from. By default the kernel chooses.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write an IP address, with no host name, prefix length, port or zone
                  rule: >-
                    self == '' ||
                    self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))\s*$')
              vrf:
                description: The VRF device of the node to connect through.
                type: string
            type: object
            x-kubernetes-validations:
            - message: password and passwordSecret are both set; remove one
              rule: "!(has(self.password) && size(self.password) > 0 && has(self.passwordSecret) && has(self.passwordSecret.name) && size(self.passwordSecret.name) > 0)"
            - message: >-
                password is longer than the 80 bytes that TCP MD5 allows; shorten it here and
                on the router
              rule: "!has(self.password) || size(bytes(self.password)) <= 80"
            - message: >-
                ebgpMultiHop is for eBGP, but peerASN equals myASN; remove it, since iBGP
                crosses hops anyway
              rule: "!(has(self.ebgpMultiHop) && self.ebgpMultiHop && has(self.peerASN) && has(self.myASN) && self.peerASN != 0 && self.peerASN == self.myASN)"
            - message: >-
                routeReplies cannot be combined with vrf; remove it, and route replies into the
                VRF on the node
              rule: "!(has(self.routeReplies) && self.routeReplies && has(self.vrf) && size(self.vrf) > 0)"
            - message: >-
                myASN is missing or 0, which is no AS number; use the one given to the nodes,
                or set fromNode.myASN
              rule: "[(has(self.myASN) && self.myASN != 0 ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.myASN) && size(self.fromNode.myASN) > 0)"
            - message: set exactly one of peerASN and dynamicASN
              rule: "[(has(self.peerASN) && self.peerASN != 0 ? 1 : 0) + (has(self.dynamicASN) ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.peerASN) && size(self.fromNode.peerASN) > 0)"
            - message: set exactly one of peerAddress, interface and defaultGateway
              rule: "[(has(self.peerAddress) && size(self.peerAddress) > 0 ? 1 : 0) + (has(self.interface) && size(self.interface) > 0 ? 1 : 0) + (has(self.defaultGateway) ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.peerAddress) && size(self.fromNode.peerAddress) > 0)"
            - message: >-
                defaultGateway follows the node's main default route, as replies do; remove vrf
                and routeReplies, or use peerAddress
              rule: "!has(self.defaultGateway) || !(has(self.vrf) && size(self.vrf) > 0 || has(self.routeReplies) && self.routeReplies)"
            - message: use a sourceAddress of the same IP family as defaultGateway
              rule: "!(has(self.defaultGateway) && has(self.sourceAddress) && size(self.sourceAddress) > 0) || (self.defaultGateway == 'IPv6') == self.sourceAddress.contains(':')"
            - message: use a sourceAddress of the same IP family as peerAddress
              rule: "!(has(self.peerAddress) && size(self.peerAddress) > 0 && has(self.sourceAddress) && size(self.sourceAddress) > 0) || self.peerAddress.contains(':') == self.sourceAddress.contains(':')"
            - message: keepaliveTime exceeds holdTime; make it about a third of holdTime
              rule: "!(has(self.holdTime) && self.holdTime.matches(r'^\\+?(0|(\\d*\\.?\\d+(ns|us|µs|ms|s|m|h))+)$') && has(self.keepaliveTime) && self.keepaliveTime.matches(r'^\\+?(0|(\\d*\\.?\\d+(ns|us|µs|ms|s|m|h))+)$')) || duration(self.keepaliveTime) <= duration(self.holdTime)"
            - message: >-
                holdTime would be three times keepaliveTime; use 1s to 21845s, or set holdTime
                too
              rule: >-
                has(self.holdTime) && size(self.holdTime) > 0 || !(has(self.keepaliveTime) &&
                self.keepaliveTime.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$')) ||
                [duration(self.keepaliveTime)].all(time, time == duration('0s') || time >=
                duration('1s') && time < duration('21846s'))
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: ASN
      type: string
    - jsonPath: .spec.bfdProfile
      name: BFD Profile
      type: string
    - jsonPath: .spec.ebgpMultiHop
      name: Multi Hops
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A router that nodes send routes to.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The router, and the settings of the session with it.
            properties:
              bfdProfile:
                description: >-
                  The BFDProfile with which to watch the path to the router. By default BFD is
                  off.
                type: string
              connectTime:
                description: The pause between attempts to connect, in whole seconds from 1s to 65535s.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole seconds from 1s to 65535s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('1s') && duration(self) <= duration('65535s') &&
                    duration(self).getMilliseconds() % 1000 == 0
              defaultGateway:
                description: "In place of peerAddress: each node peers with its default gateways of this family."
                enum:
                - IPv4
                - IPv6
                type: string
              disableMP:
                default: false
                description: Deprecated, and without effect. See dualStackAddressFamily.
                type: boolean
              dualStackAddressFamily:
                default: false
                description: >-
                  Sends routes of both IP families on this session, not only the family of
                  peerAddress.
                type: boolean
              dynamicASN:
                description: "In place of peerASN: accept a router in myASN (internal), or in any other AS (external)."
                enum:
                - internal
                - external
                type: string
              ebgpMultiHop:
                description: The eBGP router is not on a directly connected link, so BFD to it is multihop.
                type: boolean
              enableGracefulRestart:
                description: >-
                  Asks the router to keep a node's routes while its speaker restarts (RFC 4724).
                  With true, it keeps them through a rollout or an edit, and for 3s after a crash.
                  If unset, it keeps them through a rollout, unless there is a bfdProfile. With
                  false, it never does.
                type: boolean
              fromNode:
                description: Fields that each node takes from a label or an annotation of its Node.
                properties:
                  myASN:
                    description: The key whose value is the node's AS number.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  peerASN:
                    description: The key whose value is the router's AS number.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  peerAddress:
                    description: >-
                      The key whose value is the router's address. Only an annotation can hold an
                      IPv6 one.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                  sourceAddress:
                    description: The key whose value is the address to connect from.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: write the key of a Node's label or annotation, such as example.com/router
                      rule: >-
                        self == '' ||
                        self.matches(r'(?i)^([a-z\d]([-\w.]{0,251}[a-z\d])?/)?[a-z\d]([-\w.]{0,61}[a-z\d])?$')
                type: object
              gracefulRestartTime:
                description: >-
                  How long the router keeps those routes, in whole seconds from 1s to 4095s. By
                  default 120s, or 30s if enableGracefulRestart is unset.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use whole seconds from 1s to 4095s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) >= duration('1s') && duration(self) <= duration('4095s') &&
                    duration(self).getMilliseconds() % 1000 == 0
              holdTime:
                description: "The hold time to propose, such as 90s or 1m30s: at least 3s, or 0s for none. By default three times keepaliveTime. If neither is set, 9s, or longer for a router that refuses that."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use a time from 3s to 65535s, such as 90s or 1m30s, or 0s for none
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    (duration(self) < duration('1s') || duration(self) >= duration('3s') &&
                    duration(self) < duration('65536s'))
              interface:
                description: "In place of peerAddress: the link on which to find the router, for unnumbered peering."
                type: string
              keepaliveTime:
                description: >-
                  The time between keepalives. By default a third of holdTime, or 1s if neither
                  is set.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use a time of at most 65535s, such as 30s
                  rule: >-
                    self == '' || self.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$') &&
                    duration(self) <= duration('65535s')
              localASN:
                description: The AS number to show this router in place of myASN.
                format: int64
                maximum: 4294967295
                minimum: 1
                type: integer
              myASN:
                description: The AS number of the nodes. Required, unless fromNode gives it.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              nodeSelectors:
                description: Nodes that connect to this router, by their labels. By default all do.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              password:
                description: >-
                  The TCP MD5 key, readable by all who can read this object. Prefer
                  passwordSecret.
                type: string
              passwordSecret:
                description: A Secret of type kubernetes.io/basic-auth whose password is the TCP MD5 key.
                properties:
                  name:
                    description: The name of the Secret.
                    type: string
                  namespace:
                    description: "Ignored: the Secret must be in the namespace where the speakers run."
                    type: string
                type: object
                x-kubernetes-map-type: atomic
              peerASN:
                description: The AS number that the router must have. Set this or dynamicASN.
                format: int64
                maximum: 4294967295
                minimum: 0
                type: integer
              peerAddress:
                description: The IPv4 or IPv6 address of the router. Set this, interface or defaultGateway.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write an IP address, with no host name, prefix length, port or zone
                  rule: >-
                    self == '' ||
                    self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))\s*$')
              peerPort:
                default: 179
                description: The router's TCP port.
                format: int64
                maximum: 65535
                minimum: 0
                type: integer
              routeReplies:
                description: >-
                  Sends replies back through this router, which must be on a link of the node. By
                  default they follow the node's own routes.
                type: boolean
              routerID:
                description: >-
                  The BGP identifier, written as an IPv4 address. By default each node derives
                  its own.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: use an IPv4 address other than 0.0.0.0, even for an IPv6 session
                  rule: >-
                    self == '' || self != '0.0.0.0' &&
                    self.matches(r'^\s*((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)\s*$')
              sourceAddress:
                description: The address to connect from. By default the kernel chooses.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write an IP address, with no host name, prefix length, port or zone
                  rule: >-
                    self == '' ||
                    self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))\s*$')
              vrf:
                description: The VRF device of the node to connect through.
                type: string
            type: object
            x-kubernetes-validations:
            - message: password and passwordSecret are both set; remove one
              rule: "!(has(self.password) && size(self.password) > 0 && has(self.passwordSecret) && has(self.passwordSecret.name) && size(self.passwordSecret.name) > 0)"
            - message: >-
                password is longer than the 80 bytes that TCP MD5 allows; shorten it here and
                on the router
              rule: "!has(self.password) || size(bytes(self.password)) <= 80"
            - message: >-
                ebgpMultiHop is for eBGP, but peerASN equals myASN; remove it, since iBGP
                crosses hops anyway
              rule: "!(has(self.ebgpMultiHop) && self.ebgpMultiHop && has(self.peerASN) && has(self.myASN) && self.peerASN != 0 && self.peerASN == self.myASN)"
            - message: >-
                routeReplies cannot be combined with vrf; remove it, and route replies into the
                VRF on the node
              rule: "!(has(self.routeReplies) && self.routeReplies && has(self.vrf) && size(self.vrf) > 0)"
            - message: >-
                myASN is missing or 0, which is no AS number; use the one given to the nodes,
                or set fromNode.myASN
              rule: "[(has(self.myASN) && self.myASN != 0 ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.myASN) && size(self.fromNode.myASN) > 0)"
            - message: set exactly one of peerASN and dynamicASN
              rule: "[(has(self.peerASN) && self.peerASN != 0 ? 1 : 0) + (has(self.dynamicASN) ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.peerASN) && size(self.fromNode.peerASN) > 0)"
            - message: set exactly one of peerAddress, interface and defaultGateway
              rule: "[(has(self.peerAddress) && size(self.peerAddress) > 0 ? 1 : 0) + (has(self.interface) && size(self.interface) > 0 ? 1 : 0) + (has(self.defaultGateway) ? 1 : 0)].all(count, count == 1 || count == 0 && has(self.fromNode) && has(self.fromNode.peerAddress) && size(self.fromNode.peerAddress) > 0)"
            - message: >-
                defaultGateway follows the node's main default route, as replies do; remove vrf
                and routeReplies, or use peerAddress
              rule: "!has(self.defaultGateway) || !(has(self.vrf) && size(self.vrf) > 0 || has(self.routeReplies) && self.routeReplies)"
            - message: use a sourceAddress of the same IP family as defaultGateway
              rule: "!(has(self.defaultGateway) && has(self.sourceAddress) && size(self.sourceAddress) > 0) || (self.defaultGateway == 'IPv6') == self.sourceAddress.contains(':')"
            - message: use a sourceAddress of the same IP family as peerAddress
              rule: "!(has(self.peerAddress) && size(self.peerAddress) > 0 && has(self.sourceAddress) && size(self.sourceAddress) > 0) || self.peerAddress.contains(':') == self.sourceAddress.contains(':')"
            - message: keepaliveTime exceeds holdTime; make it about a third of holdTime
              rule: "!(has(self.holdTime) && self.holdTime.matches(r'^\\+?(0|(\\d*\\.?\\d+(ns|us|µs|ms|s|m|h))+)$') && has(self.keepaliveTime) && self.keepaliveTime.matches(r'^\\+?(0|(\\d*\\.?\\d+(ns|us|µs|ms|s|m|h))+)$')) || duration(self.keepaliveTime) <= duration(self.holdTime)"
            - message: >-
                holdTime would be three times keepaliveTime; use 1s to 21845s, or set holdTime
                too
              rule: >-
                has(self.holdTime) && size(self.holdTime) > 0 || !(has(self.keepaliveTime) &&
                self.keepaliveTime.matches(r'^\+?(0|(\d*\.?\d+(ns|us|µs|ms|s|m|h))+)$')) ||
                [duration(self.keepaliveTime)].all(time, time == duration('0s') || time >=
                duration('1s') && time < duration('21846s'))
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: communities.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: Community
    listKind: CommunityList
    plural: communities
    singular: community
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Aliases that BGPAdvertisements can use in place of community numbers.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Names for BGP communities.
            properties:
              communities:
                description: The aliases that this object defines.
                items:
                  description: A name for one community.
                  properties:
                    name:
                      description: >-
                        What BGPAdvertisements call it. No other alias, in any Community, may have this
                        name.
                      maxLength: 253
                      type: string
                    value:
                      description: >-
                        Two 16-bit numbers (65535:65281), or three 32-bit ones after "large"
                        (large:64512:1:2).
                      maxLength: 64
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      set value to two 16-bit numbers (65535:65281) or three 32-bit ones
                      (large:64512:1:2)
                    rule: "has(self.value) && self.value.matches(r'^\\s*(\\d{1,10}:\\d{1,10}|large(:\\d{1,10}){3})\\s*$') && self.value.findAll(r'\\d+', 3).all(n, int(n) <= (self.value.contains('large') ? 4294967295 : 65535))"
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: two aliases have one name; rename or remove one
                  rule: self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))
            type: object
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: configurationstates.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: ConfigurationState
    listKind: ConfigurationStateList
    plural: configurationstates
    singular: configurationstate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .status.errorSummary
      name: ErrorSummary
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.bgp.summary
      name: BGP
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 10
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Shows the state of the allocator or of one speaker. Written by that daemon.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            description: The state of one daemon.
            properties:
              bgp:
                description: The speaker's BGP and BFD sessions.
                properties:
                  sessions:
                    description: >-
                      One session for each BGPPeer that selects the node, or for each of its default
                      gateways.
                    items:
                      description: The state of one session.
                      properties:
                        bfd:
                          description: "The state of its BFD session: Up, Init or Down."
                          type: string
                        fault:
                          description: "Why the BGPPeer's current spec is not in force: a fault in its Secret, or in the Node."
                          type: string
                        gateway:
                          description: Which default gateway it is with, for a BGPPeer that has defaultGateway.
                          type: string
                        lastError:
                          description: Why the session last failed.
                          type: string
                        missingFamilies:
                          description: >-
                            The families that the BGPPeer asks for, and that the established session does
                            not carry.
                          items:
                            type: string
                          type: array
                        peer:
                          description: The name of the BGPPeer.
                          type: string
                        proposedHoldTime:
                          description: >-
                            The hold time proposed in place of the default, which the router refused, in
                            seconds.
                          format: int64
                          maximum: 65535
                          minimum: 0
                          type: integer
                        state:
                          description: Established, or Connect while the speaker is trying.
                          type: string
                        warnings:
                          description: What the BGPPeer asks for but the session does not have.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  summary:
                    description: How many sessions are established, and what is wrong with the first that is not.
                    type: string
                type: object
              bgpHandOver:
                description: >-
                  Whether hand-over works with the other nodes that have a BGPPeer. If not,
                  routers are by default asked to keep this node's routes only just before its speaker
                  restarts.
                type: boolean
              bgpRivals:
                description: >-
                  The sessions that the speaker leaves to other daemons, until their BGPPeers are
                  edited.
                items:
                  description: Another daemon on the node, which was seen peering with a BGPPeer's router.
                  properties:
                    edition:
                      description: The BGPPeer as it was then.
                      properties:
                        generation:
                          description: The object's generation.
                          format: int64
                          type: integer
                        uid:
                          description: The object's UID.
                          type: string
                      type: object
                    local:
                      description: The node's address in that daemon's session.
                      type: string
                    peer:
                      description: The name of the BGPPeer.
                      type: string
                    router:
                      description: The router's address.
                      type: string
                  required:
                  - peer
                  - edition
                  - local
                  - router
                  type: object
                type: array
              conditions:
                description: The same result, as a condition.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              edgeClass:
                description: >-
                  The loadBalancerClass for which the allocator serves edge agents. Empty when it
                  serves none.
                type: string
              errorSummary:
                description: The faults, or nothing.
                type: string
              hostRules:
                description: What the speaker's host rules cannot do.
                properties:
                  noHandOver:
                    description: >-
                      Nodes from which an address cannot move here without breaking its connections.
                      At most four are listed for each obstacle.
                    items:
                      description: A node with which hand-over does not work.
                      properties:
                        node:
                          description: The name of the node.
                          type: string
                        obstacle:
                          description: What is in the way.
                          enum:
                          - NoSharedLink
                          - TooManyNodes
                          - EarlyProxy
                          - NoAnswer
                          type: string
                      required:
                      - node
                      - obstacle
                      type: object
                    maxItems: 16
                    type: array
                  "off":
                    description: Why the node has no host rules.
                    type: string
                  replies:
                    description: Why some replies do not leave by the gateway that the configuration names.
                    type: string
                type: object
              ignoreExcludeLabel:
                description: >-
                  Whether the speaker announces in spite of the
                  exclude-from-external-load-balancers label.
                type: boolean
              layer2:
                description: The speaker's links, and the other speakers as it hears them.
                properties:
                  awaitingProxy:
                    description: >-
                      The node has not been Ready since its speaker started, or its service proxy
                      does not work. Other nodes then rank higher.
                    type: boolean
                  conflicts:
                    description: >-
                      The addresses of this node for which another host answers too. At most 50 are
                      listed.
                    items:
                      description: Another host that answers for an address.
                      properties:
                        address:
                          description: The address.
                          type: string
                        cause:
                          description: Why that node answers.
                          enum:
                          - Ipvs
                          - Unheard
                          - NotItsSpeaker
                          type: string
                        mac:
                          description: The other host's MAC address.
                          type: string
                        node:
                          description: The other host's name, if it is a node.
                          type: string
                      required:
                      - address
                      - mac
                      type: object
                    type: array
                  darkInterfaces:
                    description: >-
                      The interfaces that have a carrier, but on which a host that other nodes hear
                      does not answer this one. They are not used until they are mended.
                    items:
                      type: string
                    type: array
                  down:
                    description: >-
                      The nodes that this speaker watches and has judged down while a witness
                      answered. A node is listed once it has been silent for a second, and until it is heard
                      again.
                    items:
                      type: string
                    type: array
                  failback:
                    description: >-
                      The speaker runs with `--l2-failback`, so addresses go by their hash and are
                      not evened out.
                    type: boolean
                  fault:
                    description: Why the speaker can hear no other at all, such as another program on its port.
                    type: string
                  interfaces:
                    description: The interfaces that the speaker can answer on.
                    items:
                      description: A usable interface of a node.
                      properties:
                        mac:
                          description: Its MAC address.
                          type: string
                        name:
                          description: The name of the interface.
                          type: string
                        noArp:
                          description: It cannot answer for IPv4 addresses, because it has no broadcast.
                          type: boolean
                        noNdp:
                          description: It cannot answer for IPv6 addresses, because it has no link-local address.
                          type: boolean
                        reversePath:
                          description: >-
                            Present if rp_filter is strict on it, and the default route leaves by another
                            interface.
                          enum:
                          - Dropping
                          - Strict
                          type: string
                        subnets:
                          description: The subnets that it is on.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  missingKey:
                    description: The Secret that should hold the speakers' key, while it is missing or empty.
                    properties:
                      empty:
                        description: It exists, and no speaker has filled it.
                        type: boolean
                      namespace:
                        description: Its namespace.
                        type: string
                      secret:
                        description: Its name.
                        type: string
                    required:
                    - namespace
                    - secret
                    type: object
                  proxyFault:
                    description: What is wrong with a service proxy that used to work.
                    enum:
                    - Gone
                    - RulesLost
                    type: string
                  unheard:
                    description: "The nodes whose speakers are ready but cannot be heard: a firewall, or keys that differ."
                    items:
                      type: string
                    type: array
                type: object
              loadBalancerClass:
                description: >-
                  The loadBalancerClass that the daemon serves. Absent when it serves Services
                  with none.
                type: string
              network:
                description: >-
                  The gateways and subnets of the speaker's node. Only speakers of 0.1 leave it
                  out.
                properties:
                  addresses:
                    description: The node's addresses in those subnets, sorted.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                  gateways:
                    description: The next hops of the node's default routes, sorted.
                    items:
                      type: string
                    maxItems: 16
                    type: array
                  subnets:
                    description: The subnets of the node's own interfaces, sorted.
                    items:
                      type: string
                    maxItems: 64
                    type: array
                type: object
              pendingConditions:
                description: >-
                  Changes to the condition lodestone.io/Announced that the allocator has yet to
                  make.
                items:
                  description: A change to one Service's condition.
                  properties:
                    serviceName:
                      description: The name of the Service.
                      maxLength: 63
                      type: string
                    serviceNamespace:
                      description: The namespace of the Service.
                      maxLength: 63
                      type: string
                    serviceVersion:
                      description: The resourceVersion of the Service that was judged.
                      maxLength: 63
                      type: string
                    silence:
                      description: Why no node announces the Service. Absent if the condition is to be removed.
                      properties:
                        cause:
                          description: The cause and its fix, for people.
                          maxLength: 1024
                          type: string
                        reason:
                          description: The cause, as one word for programs.
                          pattern: ^[A-Za-z][A-Za-z0-9]{0,62}$
                          type: string
                      type: object
                  type: object
                maxItems: 100
                type: array
              proxy:
                description: Which of the Services' addresses the node's service proxy has rules for.
                properties:
                  untranslated:
                    description: The addresses that this node could serve, and for which its proxy has no rule.
                    items:
                      type: string
                    maxItems: 50
                    type: array
                  usesNat:
                    description: Whether any probe was translated. IPVS and eBPF proxies translate none.
                    type: boolean
                type: object
              result:
                description: Whether every configuration object is free of faults.
                enum:
                - Valid
                - Invalid
                - Unknown
                type: string
              rollCall:
                description: The value of the annotation lodestone.io/roll-call that the daemon saw last.
                type: string
              version:
                description: The daemon's version.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: ipaddresspools.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: IPAddressPool
    listKind: IPAddressPoolList
    plural: ipaddresspools
    singular: ipaddresspool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.autoAssign
      name: Auto Assign
      type: boolean
    - jsonPath: .spec.avoidBuggyIPs
      name: Avoid Buggy IPs
      type: boolean
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Addresses for LoadBalancer Services. An advertisement makes them reachable.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The addresses of the pool, and who may have them.
            properties:
              addresses:
                description: >-
                  CIDR blocks (192.0.2.0/24), ranges (192.0.2.10-192.0.2.20) or single addresses,
                  of either family. They are handed out in the order written, and may appear in no
                  other pool.
                items:
                  maxLength: 100
                  type: string
                  x-kubernetes-validations:
                  - message: >-
                      write one CIDR block (192.0.2.0/24), one range with both ends in full and of
                      one family (192.0.2.10-192.0.2.20), or one address, with no leading zeros
                    rule: >-
                      self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)(\s*/\s*0*(3[0-2]|[12]?\d)|\s*-\s*((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d))?|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15})(\s*/\s*0*(12[0-8]|(1[01]|\d)?\d)|\s*-\s*(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))?)\s*$')
                  - message: the range ends before it starts; put the lower address first
                    rule: >-
                      self.contains(':') || [self.findAll(r'\d{1,3}')].all(o, size(o) != 8 ||
                      ((int(o[0]) * 256 + int(o[1])) * 256 + int(o[2])) * 256 + int(o[3]) <= ((int(o[4]) * 256
                      + int(o[5])) * 256 + int(o[6])) * 256 + int(o[7]))
                maxItems: 2048
                type: array
                x-kubernetes-validations:
                - message: list at least one CIDR block, range or address
                  rule: size(self) > 0
              autoAssign:
                default: true
                description: >-
                  When false, only a Service that names this pool or one of its addresses draws
                  from it.
                type: boolean
              avoidBuggyIPs:
                default: false
                description: When true, IPv4 addresses that end in .0 or .255 are left out of the pool.
                type: boolean
              serviceAllocation:
                description: Reserves the pool for some Services, which try it before any unreserved pool.
                properties:
                  namespaceSelectors:
                    description: Namespaces that may use the pool, by their labels. One match is enough.
                    items:
                      description: >-
                        Selects the objects whose labels meet every term. An empty selector selects
                        everything.
                      properties:
                        matchExpressions:
                          description: Tests that the labels must all pass.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label to test.
                                maxLength: 317
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn. The other operators take none.
                                items:
                                  maxLength: 63
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: use In or NotIn with values, or Exists or DoesNotExist without
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - message: an entry is listed twice; remove one
                            rule: self.all(a, self.exists_one(b, b == a))
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be present with exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    maxItems: 128
                    type: array
                    x-kubernetes-validations:
                    - message: an entry is listed twice; remove one
                      rule: self.all(a, self.exists_one(b, b == a))
                  namespaces:
                    description: >-
                      Namespaces that may use the pool, besides those of namespaceSelectors. With
                      neither field, all may.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-validations:
                    - message: an entry is listed twice; remove one
                      rule: self.all(a, self.exists_one(b, b == a))
                  priority:
                    description: "The order in which reserved pools are tried: 1 first, then 2, and 0 or unset last."
                    format: int64
                    type: integer
                  serviceSelectors:
                    description: >-
                      Services that may use the pool, by their labels. The namespace must be allowed
                      too.
                    items:
                      description: >-
                        Selects the objects whose labels meet every term. An empty selector selects
                        everything.
                      properties:
                        matchExpressions:
                          description: Tests that the labels must all pass.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label to test.
                                maxLength: 317
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn. The other operators take none.
                                items:
                                  maxLength: 63
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: use In or NotIn with values, or Exists or DoesNotExist without
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - message: an entry is listed twice; remove one
                            rule: self.all(a, self.exists_one(b, b == a))
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be present with exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    maxItems: 128
                    type: array
                    x-kubernetes-validations:
                    - message: an entry is listed twice; remove one
                      rule: self.all(a, self.exists_one(b, b == a))
                type: object
            required:
            - addresses
            type: object
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              assignedIPv4:
                description: IPv4 addresses in use. A shared address counts once.
                format: int64
                type: integer
              assignedIPv6:
                description: IPv6 addresses in use. A shared address counts once.
                format: int64
                type: integer
              availableIPv4:
                description: IPv4 addresses that are neither in use nor skipped.
                format: int64
                type: integer
              availableIPv6:
                description: IPv6 addresses that are neither in use nor skipped, of at most 2^63-1.
                format: int64
                type: integer
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              freed:
                description: >-
                  The addresses that were freed within the release delay. Only their namespace
                  gets them.
                items:
                  description: >-
                    Addresses of a pool that no Service holds, and that are not for just any
                    Service.
                  properties:
                    addresses:
                      description: One address, a CIDR block or a range.
                      type: string
                    namespace:
                      description: The namespace of the Service that uses them, or that held them last.
                      type: string
                    reason:
                      description: "Why they are skipped: Gateway, ApiServer, Node, Network, Broadcast, ExternalIP or NodePort."
                      type: string
                  type: object
                maxItems: 256
                type: array
              skipped:
                description: >-
                  The addresses that are not given out, because something else depends on them or
                  uses them.
                items:
                  description: >-
                    Addresses of a pool that no Service holds, and that are not for just any
                    Service.
                  properties:
                    addresses:
                      description: One address, a CIDR block or a range.
                      type: string
                    namespace:
                      description: The namespace of the Service that uses them, or that held them last.
                      type: string
                    reason:
                      description: "Why they are skipped: Gateway, ApiServer, Node, Network, Broadcast, ExternalIP or NodePort."
                      type: string
                  type: object
                maxItems: 256
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: l2advertisements.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: L2Advertisement
    listKind: L2AdvertisementList
    plural: l2advertisements
    singular: l2advertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipAddressPools
      name: IPAddressPools
      type: string
    - jsonPath: .spec.ipAddressPoolSelectors
      name: IPAddressPool Selectors
      type: string
    - jsonPath: .spec.interfaces
      name: Interfaces
      type: string
    - jsonPath: .spec.nodeSelectors
      name: Node Selectors
      priority: 10
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          Has one node answer ARP and NDP for each address. With no spec, covers every
          pool.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Which addresses to answer ARP and NDP for, and where.
            properties:
              gateways:
                description: >-
                  Routers by which replies leave. For a request that arrives on a link, a node
                  uses the first that is on that link's subnet. By default replies follow the node's
                  own routes.
                items:
                  maxLength: 64
                  type: string
                  x-kubernetes-validations:
                  - message: write an IP address, with no host name, prefix length, port or zone
                    rule: >-
                      self.matches(r'(?i)^\s*(((25[0-5]|(2[0-4]|1\d|[1-9])?\d)\.){3}(25[0-5]|(2[0-4]|1\d|[1-9])?\d)|(([\da-f]{1,4}:){6}|([\da-f]{1,4}:)+:|::)([\da-f]{1,4}:)*([\da-f]{0,4}|[\d.]{7,15}))\s*$')
                maxItems: 64
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              interfaces:
                description: Exact names of the interfaces to answer on. By default any suitable one is used.
                items:
                  type: string
                type: array
              ipAddressPoolSelectors:
                description: Pools to announce, by their labels. One match is enough.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              ipAddressPools:
                description: >-
                  Pools to announce, by name, besides those of ipAddressPoolSelectors. With
                  neither field, every pool is announced.
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              nodeSelectors:
                description: Nodes that may announce, by their labels. By default all may.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
              preferredNodeSelectors:
                description: >-
                  Nodes to favour. Of those that may announce, the one with the highest sum of
                  weights does.
                items:
                  description: A weight for some nodes.
                  properties:
                    preference:
                      description: The nodes that get the weight, by their labels.
                      properties:
                        matchExpressions:
                          description: Tests that the labels must all pass.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label to test.
                                maxLength: 317
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn. The other operators take none.
                                items:
                                  maxLength: 63
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: use In or NotIn with values, or Exists or DoesNotExist without
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                          x-kubernetes-validations:
                          - message: an entry is listed twice; remove one
                            rule: self.all(a, self.exists_one(b, b == a))
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be present with exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    weight:
                      description: What a matching node adds to its score, from 1 to 100.
                      format: int32
                      maximum: 100
                      minimum: 1
                      type: integer
                  required:
                  - weight
                  - preference
                  type: object
                maxItems: 128
                type: array
              serviceSelectors:
                description: Services to announce, by their labels. By default all are.
                items:
                  description: >-
                    Selects the objects whose labels meet every term. An empty selector selects
                    everything.
                  properties:
                    matchExpressions:
                      description: Tests that the labels must all pass.
                      items:
                        description: A test of one label.
                        properties:
                          key:
                            description: The label to test.
                            maxLength: 317
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            type: string
                          values:
                            description: The values for In and NotIn. The other operators take none.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: use In or NotIn with values, or Exists or DoesNotExist without
                          rule: >-
                            (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                            0)
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                      x-kubernetes-validations:
                      - message: an entry is listed twice; remove one
                        rule: self.all(a, self.exists_one(b, b == a))
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: Labels that must be present with exactly these values.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: an entry is listed twice; remove one
                  rule: self.all(a, self.exists_one(b, b == a))
            type: object
          status:
            description: What the allocator made of this object.
            properties:
              acceptedSpec:
                description: >-
                  The last spec that was accepted, with its references resolved and without any
                  password. It stays in effect while the current spec is refused.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: The Accepted condition says whether the spec is in effect, and if not, why.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause and its fix, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that was judged.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect that this condition reports on.
                      maxLength: 316
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: servicebgpstatuses.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: ServiceBGPStatus
    listKind: ServiceBGPStatusList
    plural: servicebgpstatuses
    singular: servicebgpstatus
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.serviceName
      name: Service Name
      type: string
    - jsonPath: .status.serviceNamespace
      name: Service Namespace
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Shows which peers one node sends a Service's routes to. Written by the speakers.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Always empty.
            type: object
          status:
            description: The peers to which one node sends the Service's routes.
            properties:
              draining:
                description: The node is cordoned, and asks routers to prefer other nodes' routes.
                type: boolean
              node:
                description: The node that sends the routes.
                type: string
              peers:
                description: >-
                  The names of the BGPPeers that have the routes, sorted. One whose session is
                  down is left out.
                items:
                  type: string
                type: array
              serviceName:
                description: The name of the Service.
                type: string
              serviceNamespace:
                description: The namespace of the Service.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    lodestone.io/schema-revision: "2"
  name: servicel2statuses.metallb.io
spec:
  conversion:
    strategy: None
  group: metallb.io
  names:
    kind: ServiceL2Status
    listKind: ServiceL2StatusList
    plural: servicel2statuses
    singular: servicel2status
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Allocated Node
      type: string
    - jsonPath: .status.serviceName
      name: Service Name
      type: string
    - jsonPath: .status.serviceNamespace
      name: Service Namespace
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Shows which node answers ARP and NDP for a Service. Written by the speakers.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Always empty.
            type: object
          status:
            description: The node that answers for the Service's addresses.
            properties:
              addresses:
                description: The addresses that the node holds.
                items:
                  type: string
                type: array
              cause:
                description: Why the addresses came to this node.
                enum:
                - Elected
                - NodeDown
                - NodeLeft
                - NodeIneligible
                - InterfaceLost
                - Preferred
                - Rebalanced
                - PartitionHealed
                type: string
              interfaces:
                description: The interfaces that the advertisements name. Absent when they allow all.
                items:
                  description: An interface that an advertisement names.
                  properties:
                    name:
                      description: The name of the interface.
                      type: string
                  type: object
                type: array
              mac:
                description: >-
                  The MAC address that the node answers with; the first, if it uses several
                  interfaces.
                type: string
              motive:
                description: Why they were rebalanced, if nobody asked for it.
                enum:
                - Cordon
                - Evenness
                type: string
              node:
                description: The node that holds the addresses.
                type: string
              previousNode:
                description: The node that held the addresses before.
                type: string
              provisional:
                description: >-
                  How many takeovers in this term had no witness. Such a takeover is undone if
                  the previous node turns out to have been announcing all along.
                format: int64
                minimum: 0
                type: integer
              serviceName:
                description: The name of the Service.
                type: string
              serviceNamespace:
                description: The namespace of the Service.
                type: string
              since:
                description: When they came.
                format: date-time
                type: string
              term:
                description: Rises each time that another node takes the addresses over.
                format: int64
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: controller
  namespace: "metallb-system"
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: speaker
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
---
# The first speaker fills this in, so that no daemon needs the right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: memberlist
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: metallb-excludel2
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
data:
  excludel2.yaml: |
    announcedInterfacesToExclude:
    - ^docker.*
    - ^cbr.*
    - ^dummy.*
    - ^virbr.*
    - ^lxcbr.*
    - ^veth.*
    - ^lo$
    - ^cali.*
    - ^tunl.*
    - ^flannel.*
    - ^kube-ipvs.*
    - ^cni.*
    - ^nodelocaldns.*
    - ^lxc.*
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: metallb-system:controller
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces, nodes]
    verbs: [list, watch]
  # The API server's addresses, which no Service is given.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [list, watch]
  # To take a dead node's Pods out of the endpoints. A policy confines this to their Ready condition.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  # This grants nothing. That policy knows the account by it, in any namespace.
  - apiGroups: [lodestone.io]
    resources: [controllers]
    resourceNames: ["metallb-system:controller"]
    verbs: [confine]
  # Events are recorded in the namespace of their Service.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell when the installed CRDs are older than the daemon.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - bfdprofiles.metallb.io
      - bgpadvertisements.metallb.io
      - bgppeers.metallb.io
      - communities.metallb.io
      - configurationstates.metallb.io
      - ipaddresspools.metallb.io
      - l2advertisements.metallb.io
      - servicebgpstatuses.metallb.io
      - servicel2statuses.metallb.io
    verbs: [get]
  # To check the tokens of those who scrape over HTTPS.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: metallb-system:speaker
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # This grants nothing. The admission policies know the account by it, in any namespace.
  - apiGroups: [lodestone.io]
    resources: [speakers]
    resourceNames: ["metallb-system:speaker"]
    verbs: [confine]
  # Events are recorded in the namespace of their Service.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell when the installed CRDs are older than the daemon.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - bfdprofiles.metallb.io
      - bgpadvertisements.metallb.io
      - bgppeers.metallb.io
      - communities.metallb.io
      - configurationstates.metallb.io
      - ipaddresspools.metallb.io
      - l2advertisements.metallb.io
      - servicebgpstatuses.metallb.io
      - servicel2statuses.metallb.io
    verbs: [get]
  # To check the tokens of those who scrape over HTTPS.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: metallb-system:controller
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: metallb-system:controller
subjects:
  - kind: ServiceAccount
    name: controller
    namespace: metallb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: metallb-system:speaker
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: metallb-system:speaker
subjects:
  - kind: ServiceAccount
    name: speaker
    namespace: metallb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: controller
  namespace: "metallb-system"
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
rules:
  - apiGroups: [metallb.io]
    resources:
      - bfdprofiles
      - bgpadvertisements
      - bgppeers
      - communities
      - ipaddresspools
      - l2advertisements
    verbs: [list, watch]
  - apiGroups: [metallb.io]
    resources:
      - bfdprofiles/status
      - bgpadvertisements/status
      - bgppeers/status
      - communities/status
      - ipaddresspools/status
      - l2advertisements/status
    verbs: [patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates/status]
    verbs: [patch]
  # To tell which nodes run a speaker.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lodestone-allocator]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lodestone-dead-nodes]
    verbs: [get, list, watch, update]
  # To let the speakers read the Secrets that BGPPeers and their DaemonSet name. A policy refuses
  # any other kind of rule.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    resourceNames: [lodestone-speaker-secrets]
    verbs: [list, watch, patch, escalate]
---
# The allocator writes the rules: the Secrets that BGPPeers and the speakers' flags name. With no
# rules here, an apply keeps those.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lodestone-speaker-secrets
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: speaker
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
rules:
  - apiGroups: [metallb.io]
    resources:
      - bfdprofiles
      - bgpadvertisements
      - bgppeers
      - communities
      - ipaddresspools
      - l2advertisements
    verbs: [list, watch]
  - apiGroups: [metallb.io]
    resources: [configurationstates]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [metallb.io]
    resources: [configurationstates/status]
    verbs: [patch]
  - apiGroups: [metallb.io]
    resources: [servicebgpstatuses, servicel2statuses]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [metallb.io]
    resources: [servicebgpstatuses/status, servicel2statuses/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  # To tell a restart from an uninstall. In a Role, this grants the speaker's own namespace alone.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # The first speaker fills in the key of the heartbeats.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["memberlist"]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: controller
  namespace: "metallb-system"
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: controller
subjects:
  - kind: ServiceAccount
    name: controller
    namespace: metallb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lodestone-speaker-secrets
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: lodestone-speaker-secrets
subjects:
  - kind: ServiceAccount
    name: speaker
    namespace: "metallb-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: speaker
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: speaker
subjects:
  - kind: ServiceAccount
    name: speaker
    namespace: metallb-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: speaker
  namespace: "metallb-system"
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  selector:
    matchLabels:
      app: metallb
      component: speaker
  template:
    metadata:
      labels:
        app: metallb
        app.kubernetes.io/part-of: lodestone
        component: speaker
    spec:
      hostNetwork: true
      serviceAccountName: speaker
      terminationGracePeriodSeconds: 15
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      securityContext:
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - emptyDir:
            medium: Memory
            sizeLimit: 16Mi
          name: state
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
      containers:
        - name: speaker
          image: lodestone:0.2.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 25m
              memory: 32Mi
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 17472
              path: /healthz
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 17472
              path: /readyz
            failureThreshold: 3
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - mountPath: /run/lodestone
              name: state
          args:
            - speaker
            - --log-level=info
            - --log-format=json
            - --port=9120
            - --health-probe-port=17472
          env:
            - name: METALLB_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: METALLB_POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: METALLB_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: LODESTONE_STATE_DIR
              value: /run/lodestone
            - name: METALLB_ML_SECRET_NAME
              value: "memberlist"
            - name: METALLB_ML_BIND_PORT
              value: "7946"
          ports:
            - name: memberlist-udp
              containerPort: 7946
              protocol: UDP
            - name: metricshttps
              containerPort: 9120
              protocol: TCP
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  namespace: "metallb-system"
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
spec:
  replicas: 2
  selector:
    matchLabels:
      app: metallb
      component: controller
  template:
    metadata:
      labels:
        app: metallb
        app.kubernetes.io/part-of: lodestone
        component: controller
    spec:
      serviceAccountName: controller
      terminationGracePeriodSeconds: 15
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65534
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app: metallb
              component: controller
      containers:
        - name: controller
          image: lodestone:0.2.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          livenessProbe:
            httpGet:
              port: 17472
              path: /healthz
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              port: 17472
              path: /readyz
            failureThreshold: 3
            periodSeconds: 2
            timeoutSeconds: 5
          args:
            - allocator
            - --log-level=info
            - --log-format=json
            - --port=9120
            - --health-probe-port=17472
          env:
            - name: METALLB_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: METALLB_POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - name: METALLB_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          ports:
            - name: metricshttps
              containerPort: 9120
              protocol: TCP
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metallb-system.speaker.events
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        scope: Namespaced
        resources: [events]
  matchConditions:
    - name: speaker
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && request.userInfo.username.endsWith(':speaker')
        && authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('confine').allowed()
        && !authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('*').allowed()
  variables:
    # Empty for a token that is bound to no Pod, which a node cannot obtain.
    - name: node
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
    # The API server would check the types against the Event of events.k8s.io.
    - name: event
      expression: dyn(object)
  validations:
    - expression: >-
        variables.event.involvedObject.?apiVersion.orValue('') == 'v1'
        && variables.event.involvedObject.?kind.orValue('') == 'Service'
        && variables.event.?reason.orValue('') in ['nodeAssigned', 'announceFailed', 'AddressConflict']
      message: a speaker may record only nodeAssigned, announceFailed and AddressConflict, on a Service
      reason: Forbidden
    # Tools take the first quoted word of nodeAssigned for the node's name.
    - expression: >-
        variables.event.?source.?component.orValue('') == 'metallb-speaker'
        && variables.event.?reportingComponent.orValue('') == 'metallb-speaker'
        && variables.event.?reportingInstance.orValue('') == ''
        && (variables.node == '' || variables.event.?source.?host.orValue('') == variables.node
        && (variables.event.?reason.orValue('') != 'nodeAssigned'
        || variables.event.?message.orValue('').startsWith('announcing from node "' + variables.node + '"')))
      message: an event's source and message must name this speaker and its node
      reason: Forbidden
    - expression: >-
        !has(object.metadata.labels) && !has(object.metadata.annotations)
        && !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)
      message: a speaker's event may have no labels, annotations, owners or finalizers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metallb-system.speaker.key
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
        resources: [secrets]
        resourceNames: ["memberlist"]
  matchConditions:
    - name: speaker
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && request.userInfo.username.endsWith(':speaker')
        && authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('confine').allowed()
        && !authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('*').allowed()
  variables:
    # Empty for a token that is bound to no Pod, which a node cannot obtain.
    - name: node
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
  validations:
    # Speakers take white space for no key. This is how it looks in base64.
    - expression: dyn(oldObject).?data.?secretkey.orValue('').matches('^([CDI][ACQSgi][0Akow=][JKMNg=])*$')
      message: a speaker may only fill in data.secretkey while it is empty
      reason: Forbidden
    - expression: >-
        [dyn(object), dyn(oldObject)].all(secret, secret.?data.orValue({}).all(key,
        key == 'secretkey' || dyn(object).?data[?key] == dyn(oldObject).?data[?key]))
        && object.?immutable == oldObject.?immutable
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: a speaker may change nothing but data.secretkey
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metallb-system.controller.pods
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        scope: Namespaced
        resources: [pods/status]
  matchConditions:
    - name: controller
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && request.userInfo.username.endsWith(':controller')
        && authorizer.group('lodestone.io').resource('controllers').name('metallb-system:controller').check('confine').allowed()
        && !authorizer.group('lodestone.io').resource('controllers').name('metallb-system:controller').check('*').allowed()
  variables:
    # As maps, so that fields which a later Kubernetes adds are compared too.
    - name: after
      expression: dyn(object.status)
    - name: before
      expression: dyn(oldObject.status)
    - name: conditions
      expression: variables.after.?conditions.orValue([])
    - name: oldConditions
      expression: variables.before.?conditions.orValue([])
    - name: ready
      expression: variables.conditions.filter(it, it.type == 'Ready')
    - name: oldReady
      expression: variables.oldConditions.filter(it, it.type == 'Ready')
  validations:
    - expression: >-
        [variables.after, variables.before].all(status, status.all(key, key == 'conditions'
        || key in variables.after && key in variables.before && variables.after[key] == variables.before[key]))
        && variables.conditions.filter(it, it.type != 'Ready') == variables.oldConditions.filter(it, it.type != 'Ready')
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?generateName == oldObject.metadata.?generateName
      message: the allocator may change nothing of a Pod but its Ready condition
      reason: Forbidden
    - expression: >-
        size(variables.ready) == 1 && size(variables.oldReady) == 1
        && (variables.oldReady[0].status == 'True'
        ? variables.ready[0].status == 'False' && variables.ready[0].?reason.orValue('') == 'LodestoneNodeDown'
        : variables.ready[0].status == 'True' && variables.oldReady[0].?reason.orValue('') == 'LodestoneNodeDown')
      message: the allocator may only mark a ready Pod with the reason LodestoneNodeDown, and undo that
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metallb-system.speaker.reports
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [metallb.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
        resources:
          - configurationstates
          - configurationstates/status
          - servicebgpstatuses
          - servicebgpstatuses/status
          - servicel2statuses
          - servicel2statuses/status
  matchConditions:
    - name: speaker
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && request.userInfo.username.endsWith(':speaker')
        && authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('confine').allowed()
        && !authorizer.group('lodestone.io').resource('speakers').name('metallb-system:speaker').check('*').allowed()
  variables:
    # Empty for a token that is bound to no Pod, which a node cannot obtain.
    - name: node
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'][0] : ''
    - name: isState
      expression: request.kind.kind == 'ConfigurationState'
    - name: isLayer2
      expression: request.kind.kind == 'ServiceL2Status'
    - name: isStatus
      expression: has(request.subResource) && request.subResource == 'status'
    - name: after
      expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
    - name: before
      expression: "request.operation == 'CREATE' ? dyn({'metadata': {}}) : dyn(oldObject)"
    - name: labels
      expression: variables.after.metadata.?labels.orValue({})
    - name: oldLabels
      expression: variables.before.metadata.?labels.orValue({})
    - name: owners
      expression: variables.after.metadata.?ownerReferences.orValue([])
    - name: oldOwners
      expression: variables.before.metadata.?ownerReferences.orValue([])
    - name: nodeKey
      expression: "variables.isState ? 'metallb.io/node-name' : 'metallb.io/node'"
    - name: ourKeys
      expression: >-
        variables.isState ? [variables.nodeKey, 'metallb.io/component-type']
        : [variables.nodeKey, 'metallb.io/service-name', 'metallb.io/service-namespace']
    - name: label
      expression: variables.labels[?variables.nodeKey].orValue('')
    - name: service
      expression: variables.labels[?'metallb.io/service-name'].orValue('')
    - name: serviceNamespace
      expression: variables.labels[?'metallb.io/service-namespace'].orValue('')
    # A name that is too long ends in a hash, which CEL cannot compute. Owners and statuses hold it whole.
    - name: hasOwnLabel
      expression: >-
        variables.node == '' || (size(variables.node) <= 63 ? variables.label == variables.node
        : size(variables.label) == 63 && variables.label.startsWith(variables.node.substring(0, 46) + '-'))
    - name: stateName
      expression: "'speaker-' + variables.node"
  validations:
    # A node that has handed an address over may still acknowledge the request for that.
    - expression: >-
        variables.hasOwnLabel || (variables.isLayer2 && request.operation == 'UPDATE'
        && !variables.isStatus && variables.labels == variables.oldLabels)
      messageExpression: "'the label ' + variables.nodeKey + ' must name the node of this speaker, ' + variables.node"
      reason: Forbidden
    - expression: >-
        request.operation == 'DELETE' || (variables.isState
        ? variables.labels[?'metallb.io/component-type'].orValue('') == 'speaker'
        && (variables.node == '' ? variables.after.metadata.name.startsWith('speaker-')
        : size(variables.stateName) <= 253 ? variables.after.metadata.name == variables.stateName
        : variables.after.metadata.name.startsWith(variables.stateName.substring(0, 235)))
        : variables.after.metadata.name == (variables.isLayer2
        ? 'l2-' + variables.serviceNamespace + '.' + variables.service
        : ('bgp-' + variables.service + '.' + variables.serviceNamespace + '.' + variables.label).replace('.-', '-')))
      message: metadata.name and the labels must be those of a report of this speaker
      reason: Forbidden
    - expression: >-
        variables.isLayer2 ? variables.owners == variables.oldOwners
        : (variables.owners + variables.oldOwners).all(owner, owner.apiVersion == 'v1' && owner.kind == 'Node'
        && (variables.node == '' || owner.name == variables.node))
      message: metadata.ownerReferences may name only the Node of this speaker, and none on a ServiceL2Status
      reason: Forbidden
    - expression: >-
        !variables.isStatus || variables.isState
        || ((variables.node == '' || variables.after.?status.?node.orValue('') == variables.node)
        && variables.after.?status.?serviceName.orValue('') == variables.service
        && variables.after.?status.?serviceNamespace.orValue('') == variables.serviceNamespace)
      message: status must name the node of this speaker, and the Service that the labels name
      reason: Forbidden
    - expression: >-
        [variables.labels, variables.oldLabels].all(labels, labels.all(key,
        key in variables.ourKeys || variables.labels[?key] == variables.oldLabels[?key]))
      message: a speaker may set only the metadata.labels that name its node and its Service
      reason: Forbidden
    - expression: >-
        variables.after.metadata.?annotations.orValue({}).all(key,
        variables.after.metadata.annotations[?key] == variables.before.metadata.?annotations[?key])
        && variables.before.metadata.?annotations.orValue({}).all(key,
        key == 'lodestone.io/rebalance' || variables.after.metadata.?annotations[?key].hasValue())
      message: a speaker may change no metadata.annotations, but to remove lodestone.io/rebalance
      reason: Forbidden
    - expression: variables.after.metadata.?finalizers.orValue([]) == variables.before.metadata.?finalizers.orValue([])
      message: a speaker may not change metadata.finalizers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metallb-system.controller.secrets
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        scope: Namespaced
        resources: [roles]
        resourceNames: [lodestone-speaker-secrets]
  # The rules are checked whoever writes them, so renaming the allocator's account opens nothing.
  validations:
    # A rule with no name, or with an empty one, would grant every Secret.
    - expression: >-
        !has(object.rules) || dyn(object.rules) == null || object.rules.all(rule,
        rule.?apiGroups.orValue([]) == [''] && rule.?resources.orValue([]) == ['secrets']
        && rule.verbs == ['list', 'watch'] && size(rule.?resourceNames.orValue([])) > 0
        && rule.resourceNames.all(name, name != '' && !name.startsWith('sh.helm.release.')))
      message: rules may only let speakers list and watch Secrets by name, and none of Helm's
      reason: Forbidden
    - expression: >-
        request.operation == 'CREATE'
        || request.userInfo.username != 'system:serviceaccount:' + request.namespace + ':controller'
        || object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the allocator may change nothing but the rules
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metallb-system.speaker.events
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  policyName: metallb-system.speaker.events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metallb-system.speaker.key
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  policyName: metallb-system.speaker.key
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metallb-system.controller.pods
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
spec:
  policyName: metallb-system.controller.pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metallb-system.speaker.reports
  labels:
    app: metallb
    component: speaker
    app.kubernetes.io/part-of: lodestone
spec:
  policyName: metallb-system.speaker.reports
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metallb-system.controller.secrets
  labels:
    app: metallb
    component: controller
    app.kubernetes.io/part-of: lodestone
spec:
  policyName: metallb-system.controller.secrets
  validationActions: [Deny]
