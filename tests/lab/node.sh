# shellcheck shell=bash
# A node: containerd, the kubelet and kube-proxy, with mounts and cgroups of its own.

nodes() { seq --format n%g "$NODES"; }

start_node() { # NODE
  [[ -e $DIR/cgroups ]] || choose_cgroups >"$DIR/cgroups"
  spawn "$1" "$1" "$HERE/lab" enter-node-cgroups "$1"
}

await_node() { # NODE
  await 300 kube wait --for=create --for=condition=Ready --timeout=60s "node/$1"
}

# Prints the lab's folder in each cgroup hierarchy. Under version 1 that is below the caller's own
# cgroup. Version 2 gives no controllers to the children of a cgroup that has processes.
choose_cgroups() {
  local controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    echo "/sys/fs/cgroup/lodestone-lab.$LAB"
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    path=/sys/fs/cgroup/${controllers:-unified}${path%/}
    [[ ! -d $path ]] || echo "$path/lodestone-lab.$LAB"
  done </proc/self/cgroup
}

create_cgroup() { # FOLDER
  local setting
  mkdir -p "$1"
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    sed -E 's/[a-z_]+/+&/g' "$1/../cgroup.controllers" >"$1/../cgroup.subtree_control"
  elif [[ -e $1/cpuset.cpus ]]; then
    for setting in cpus mems; do cat "$1/../cpuset.$setting" >"$1/cpuset.$setting"; done
  fi
}

remove_cgroups() {
  local folder
  [[ -e $DIR/cgroups ]] || return 0
  while read -r folder; do
    [[ ! -d $folder ]] || await 30 find "$folder" -depth -type d -delete
  done <"$DIR/cgroups"
}

enter_node_cgroups() { # NODE
  local folder
  while read -r folder; do
    create_cgroup "$folder"
    [[ ! -d $folder/$1 ]] || find "$folder/$1" -depth -type d -delete
    create_cgroup "$folder/$1"
    echo $$ >"$folder/$1/cgroup.procs"
  done <"$DIR/cgroups"
  exec unshare --cgroup "$HERE/lab" boot-node "$1"
}

boot_node() { # NODE
  local -i i=${1#n}
  local image own=198.18.0.$((10 + i)),2001:db8::$((10 + i))
  echo "$1" >/proc/sys/kernel/hostname
  nft flush ruleset
  mount_node "$DIR/$1"
  configure_node "$i"
  if ((STACKED)); then
    mount_private_etc
    # These kubelets find their own address, as under kubeadm. The first looks for one of IPv6.
    if ((i == 1)); then own=::; else own=0.0.0.0; fi
  fi
  know_registry
  containerd --config /run/containerd.toml &
  await 120 ctr version
  for image in "$DIR"/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
  touch /run/booted
  "$(component kubelet)" --config=/run/kubelet.yaml --kubeconfig="$KUBECONFIG" --housekeeping-interval=1m \
    --node-ip="$own" &
  ((PROXY == 0)) || run_kube_proxy --proxy-mode="$PROXY_MODE" &
  wait
}

run_kube_proxy() { # FLAGS...
  [[ $* == *--proxy-mode=nftables* ]] || provide_iptables
  exec "$(component kube-proxy)" --kubeconfig="$KUBECONFIG" --oom-score-adj=0 \
    --cluster-cidr=198.18.64.0/18,2001:db8:a::/48 --conntrack-max-per-core=0 "$@"
}

# The commands and the extensions that installing Debian's package would put in place.
provide_iptables() {
  local name
  mkdir /run/bin
  for name in ip{,6}tables{,-save,-restore}; do
    printf '#!/bin/sh\nexec xtables-nft-multi %s "$@"\n' "$name" >"/run/bin/$name"
  done
  chmod +x /run/bin/*
  XTABLES_LIBDIR=$(echo "$TOOLS"/debian/iptables/usr/lib/*/xtables)
  export XTABLES_LIBDIR PATH=/run/bin:$PATH
}

mount_node() { # HOME
  local target type options setting copy
  # Mounted afresh, a hierarchy shows only this node's part.
  findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS | tac | while read -r target type options; do
    umount "$target"
    mount -t "$type" -o "$options" cgroup "$target"
  done
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    create_cgroup /sys/fs/cgroup/init
  fi
  mkdir -p "$1"/{lib,log}
  mount --bind "$1/lib" /var/lib
  mount --bind "$1/log" /var/log
  mount --make-rshared /
  # The kubelet insists on these machine-wide settings: show it private copies instead.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=$(mktemp /run/sysctl.XXXX)
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
}

configure_node() { # NUMBER
  mkdir /run/net.d
  cat >/run/net.d/10-lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
  "ranges": [[{"subnet": "198.18.$((64 + $1)).0/24"}], [{"subnet": "2001:db8:a:$1::/64"}]],
  "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}
END
  cat >/run/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$BACKEND_IMAGE"
  restrict_oom_score_adj = true
  disable_apparmor = true
  stats_collect_period = 600
  cni = { bin_dir = "$(dirname "$(readlink "$TOOLS/bin/ptp")")", conf_dir = "/run/net.d" }
END
  cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [198.19.0.10]
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
volumePluginDir: /run/volume-plugins
featureGates:
  KubeletInUserNamespace: true
END
  # Tests kill containers again and again, and should not wait minutes for each restart.
  [[ $KUBERNETES == 1.30 ]] || cat >>/run/kubelet.yaml <<END
  KubeletCrashLoopBackOffMax: true
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
END
}
