# Installs Lodestone with one layer 2 pool. Works with Terraform and OpenTofu.

terraform {
  required_providers {
    helm       = { source = "hashicorp/helm", version = "~> 3.1" }
    kubernetes = { source = "hashicorp/kubernetes", version = "~> 3.0" }
  }
}

variable "kubeconfig" {
  description = "The cluster's kubeconfig file."
  type        = string
  default     = "~/.kube/config"
}

variable "image_repository" {
  description = "Where you pushed the image, without its tag."
  type        = string
}

variable "image_tag" {
  description = "The image's tag, which may end in a digest. Empty means the chart's version."
  type        = string
  default     = ""
}

variable "addresses" {
  description = "Free ranges or CIDR blocks on the nodes' LAN."
  type        = list(string)
}

provider "kubernetes" {
  config_path = var.kubeconfig
}

provider "helm" {
  kubernetes = { config_path = var.kubeconfig }
}

# Destroying the namespace deletes every pool and advertisement in it.
resource "kubernetes_namespace_v1" "lodestone" {
  metadata {
    name = "metallb-system"
    # The speakers use the host's network, NET_RAW and NET_ADMIN.
    labels = { for mode in ["audit", "enforce", "warn"] : "pod-security.kubernetes.io/${mode}" => "privileged" }
  }
}

resource "helm_release" "lodestone" {
  name      = "lodestone"
  namespace = kubernetes_namespace_v1.lodestone.metadata[0].name
  chart     = "${path.module}/../chart"

  values = [yamlencode({
    image            = { repository = var.image_repository, tag = var.image_tag }
    ipAddressPools   = { lan = { addresses = var.addresses } }
    l2Advertisements = { lan = { ipAddressPools = ["lan"] } }
  })]
}
