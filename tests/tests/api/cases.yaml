# Specs with what the API server must say to each. One with no `refused` must be admitted.
IPAddressPool:
  - spec: {addresses: [192.0.2.0/24, 198.51.100.7/32, "2001:db8::/120"]}
  - spec: {addresses: [192.0.2.77/24, " 198.51.100.0/24 ", 203.0.113.7]}
  - spec: {addresses: [192.0.2.9-192.0.2.100, "198.51.100.10 - 198.51.100.10"]}
  - spec: {addresses: ["2001:0DB8:0::/120", "2001:db8:1::1-2001:db8:1::ff", "64:ff9b::192.0.2.1"]}
  - spec: {addresses: ["2001:db8:0:0:0:0:0:1/128", "2001:db8:1:2:3:4:5::/112", 0.0.0.0/0]}
  - spec: {addresses: [192.0.2.0/24], serviceAllocation: {}}
  - {spec: {addresses: []}, refused: list at least one}
  - {spec: {autoAssign: false}, refused: "addresses: Required"}
  - {spec: {addresses: [192.0.2.10-20]}, refused: both ends in full}
  - {spec: {addresses: [192.0.2.20-192.0.2.9]}, refused: put the lower address first}
  - {spec: {addresses: [192.0.2.0/33]}, refused: write one CIDR block}
  - {spec: {addresses: [192.0.2.256]}, refused: write one CIDR block}
  - {spec: {addresses: [192.0.02.0/24]}, refused: no leading zeros}
  - {spec: {addresses: ["192.0.2.1,192.0.2.2"]}, refused: write one CIDR block}
  - {spec: {addresses: [192.0.2.0/25-192.0.2.200]}, refused: write one CIDR block}
  - {spec: {addresses: ["192.0.2.1-2001:db8::1"]}, refused: of one family}
  - {spec: {addresses: ["fe80::1%eth0"]}, refused: write one CIDR block}
  - {spec: {addresses: ["2001:db8::/129"]}, refused: write one CIDR block}
  - {spec: {addresses: ["2001:db8:1/64"]}, refused: write one CIDR block}
  - spec: {addresses: [192.0.2.0/24], serviceAllocation: {namespaces: [a, b, a]}}
    refused: listed twice
L2Advertisement:
  - spec: {gateways: [192.0.2.1, "2001:db8::1"]}
  - {spec: {gateways: [192.0.2.1/24]}, refused: write an IP address}
  - {spec: {gateways: [192.0.2.1, 192.0.2.1]}, refused: listed twice}
  - spec: {}
  - spec: {interfaces: [eth0, eth0], nodeSelectors: [{}]}
  - spec: {nodeSelectors: [{matchLabels: {rack: a}}, {matchLabels: {rack: b}}]}
  - spec: {preferredNodeSelectors: [{weight: 1, preference: {}}, {weight: 1, preference: {}}]}
  - {spec: {ipAddressPools: [a, a]}, refused: listed twice}
  - {spec: {nodeSelectors: [{matchLabels: {rack: a}}, {matchLabels: {rack: a}}]}, refused: listed twice}
  - spec: {nodeSelectors: [{matchExpressions: [{key: a, operator: Exists}, {key: a, operator: Exists}]}]}
    refused: listed twice
  - {spec: {nodeSelectors: [{matchExpressions: [{key: a, operator: In}]}]}, refused: In or NotIn with values}
  - spec: {serviceSelectors: [{matchExpressions: [{key: a, operator: Exists, values: [b]}]}]}
    refused: Exists or DoesNotExist without
  - {spec: {nodeSelectors: [{matchExpressions: [{key: a, operator: in, values: [b]}]}]}, refused: supported values}
  - {spec: {preferredNodeSelectors: [{weight: 101, preference: {}}]}, refused: less than or equal to 100}
BGPAdvertisement:
  - spec: {}
  - spec: {aggregationLength: 24, aggregationLengthV6: 64, localPref: 4294967295, peers: [absent]}
  - spec: {communities: ["65535:65281", "large:64512:1:2"], serviceSelectors: [{}]}
  - {spec: {aggregationLength: 33}, refused: less than or equal to 32}
  - {spec: {aggregationLength: 24, serviceSelectors: [{}]}, refused: keep aggregationLength at 32}
  - {spec: {communities: ["1:2", "1:2"]}, refused: listed twice}
  - {spec: {peers: [a, a]}, refused: listed twice}
  - {spec: {localPref: -1}, refused: greater than or equal to 0}
  - spec: {asPathPrepend: 10, med: 0, weightByEndpoints: true}
  - {spec: {asPathPrepend: 0}, refused: greater than or equal to 1}
  - {spec: {asPathPrepend: 11}, refused: less than or equal to 10}
  - {spec: {med: 4294967296}, refused: less than or equal to 4294967295}
BGPPeer:
  - spec: {myASN: 1, peerASN: 2, defaultGateway: IPv6, sourceAddress: "2001:db8::2"}
  - spec: {fromNode: {myASN: a, peerASN: example.com/AS_1, peerAddress: b, sourceAddress: ""}, ebgpMultiHop: true}
  - spec: {myASN: 1, dynamicASN: external, defaultGateway: IPv4, fromNode: {peerASN: a, peerAddress: b}}
  - {spec: {peerASN: 2, defaultGateway: IPv4, fromNode: {peerASN: a}}, refused: or set fromNode.myASN}
  - {spec: {myASN: 1, peerASN: 2, defaultGateway: ipv4}, refused: supported values}
  - {spec: {myASN: 1, peerASN: 2, defaultGateway: IPv4, peerAddress: 192.0.2.1}, refused: exactly one of peerAddress}
  - {spec: {myASN: 1, peerASN: 2, defaultGateway: IPv4, vrf: red}, refused: or use peerAddress}
  - {spec: {myASN: 1, peerASN: 2, defaultGateway: IPv4, routeReplies: true}, refused: or use peerAddress}
  - {spec: {myASN: 1, peerASN: 2, defaultGateway: IPv6, sourceAddress: 192.0.2.2}, refused: same IP family}
  - {spec: {myASN: 1, peerASN: 2, fromNode: {peerAddress: "rack=1"}}, refused: key of a Node's label}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, routeReplies: true}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, routeReplies: true, vrf: red}
    refused: cannot be combined with vrf
  - spec: {myASN: 64512, peerASN: 4200000000, peerAddress: 192.0.2.1, ebgpMultiHop: true}
  - spec: {myASN: 64512, dynamicASN: external, interface: eth1, peerASN: 0, peerAddress: ""}
  - spec: {myASN: 1, peerASN: 1, peerAddress: "2001:db8::1", sourceAddress: "2001:db8::2", routerID: 192.0.2.2}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, holdTime: 1m30s, keepaliveTime: 90s, connectTime: 2m}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, holdTime: 0s, keepaliveTime: 0s}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, keepaliveTime: 1.5s, password: a, passwordSecret: {}}
  - spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, enableGracefulRestart: true, gracefulRestartTime: 4095s}
  - {spec: {myASN: 0, peerASN: 2, peerAddress: 192.0.2.1}, refused: no AS number}
  - {spec: {myASN: 1, peerAddress: 192.0.2.1, disableMP: true}, refused: exactly one of peerASN and dynamicASN}
  - {spec: {myASN: 1, peerASN: 2, dynamicASN: external, interface: a}, refused: exactly one of peerASN}
  - {spec: {myASN: 1, peerASN: 2}, refused: "exactly one of peerAddress, interface and defaultGateway"}
  - {spec: {myASN: 1, peerASN: 2, peerAddress: router.example}, refused: no host name}
  - {spec: {myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, sourceAddress: "2001:db8::2"}, refused: same IP family}
  - {spec: {myASN: 1, peerASN: 2, interface: a, routerID: "2001:db8::1"}, refused: use an IPv4 address}
  - {spec: {myASN: 1, peerASN: 2, interface: a, password: a, passwordSecret: {name: b}}, refused: remove one}
  - {spec: {myASN: 1, peerASN: 1, interface: a, ebgpMultiHop: true}, refused: is for eBGP}
  - {spec: {myASN: 1, peerASN: 2, interface: a, holdTime: 2s}, refused: from 3s to 65535s}
  - {spec: {myASN: 1, peerASN: 2, interface: a, holdTime: "90"}, refused: such as 90s}
  - {spec: {myASN: 1, peerASN: 2, interface: a, holdTime: 9s, keepaliveTime: 10s}, refused: exceeds holdTime}
  - {spec: {myASN: 1, peerASN: 2, interface: a, keepaliveTime: 500ms}, refused: set holdTime too}
  - {spec: {myASN: 1, peerASN: 2, interface: a, connectTime: 1500ms}, refused: whole seconds}
  - {spec: {myASN: 1, peerASN: 2, interface: a, gracefulRestartTime: 2h}, refused: 1s to 4095s}
  - spec:
      myASN: 1
      peerASN: 2
      interface: a
      password: a12345678901234567890123456789012345678901234567890123456789012345678901234567890
    refused: 80 bytes
BFDProfile:
  - spec: {}
  - spec: {receiveInterval: 10, transmitInterval: 60000, detectMultiplier: 255, echoMode: true}
  - {spec: {detectMultiplier: 1}, refused: greater than or equal to 2}
  - {spec: {receiveInterval: 300ms}, refused: must be of type integer}
Community:
  - spec: {communities: [{name: a, value: "65535:65535"}, {name: b, value: "large:4294967295:0:1"}]}
  - {spec: {communities: [{name: a, value: "65536:1"}]}, refused: two 16-bit numbers}
  - {spec: {communities: [{name: a, value: "1:2:3"}]}, refused: "large:64512:1:2"}
  - {spec: {communities: [{name: a, value: no-export}]}, refused: two 16-bit numbers}
  - {spec: {communities: [{name: a, value: "1:1"}, {name: a, value: "1:2"}]}, refused: rename or remove one}
