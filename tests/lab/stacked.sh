# shellcheck shell=bash
# A control plane on the nodes themselves: etcd and an API server on each of the first STACKED.
# Every client knows only FRONT, which the lab gives to no host. So `up` starts none of this.

declare -r FRONT=198.18.16.9

stacked_addresses() { seq --format 198.18.0.%g 11 $((10 + STACKED)); }

prepare_stacked() {
  create_pki "IP:$FRONT$(stacked_addresses | xargs printf ',IP:%s')" "$FRONT"
}

start_stacked_etcd() { # NODE
  local -i i
  local own=http://198.18.0.$((10 + ${1#n})):2380 cluster=''
  for ((i = 1; i <= STACKED; i++)); do cluster+=,n$i=http://198.18.0.$((10 + i)):2380; done
  spawn "etcd-$1" "$1" etcd --name "$1" --data-dir /run/etcd --initial-cluster "${cluster#,}" \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls "$own" --initial-advertise-peer-urls "$own"
}

start_stacked_apiserver() { # NODE FLAGS...
  spawn_apiserver "apiserver-$1" "$1" --advertise-address="198.18.0.$((10 + ${1#n}))" "${@:2}"
}

# The folder for static Pods is where kubeadm has it, in an /etc that is the node's own.
mount_private_etc() {
  mkdir -p /run/etc/{upper,work}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
  mkdir -p /etc/kubernetes/manifests
  echo 'staticPodPath: /etc/kubernetes/manifests' >>/run/kubelet.yaml
}
