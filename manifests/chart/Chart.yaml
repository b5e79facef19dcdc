apiVersion: v2
name: lodestone
description: A load balancer for bare-metal Kubernetes that serves the metallb.io API
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [load-balancer, bare-metal, arp, bgp, metallb]
