# shellcheck shell=bash
# Debian's kernel under qemu, for what the machine's own may lack: VLANs, bonds, VRFs and IPVS.
#
# The guest has no network device, and sees the machine's files read-only. Emulation is slow, so a
# lab in the guest has no control plane: its host `cp` passes connections over a serial port to the
# API server of the lab outside.

declare -r TUNNEL_PORT=/dev/vport0p1 LINUX=$TOOLS/bin/linux

guest() { # COMMAND...
  local qemu=$TOOLS/debian/qemu-system-x86 tunnel
  [[ $(uname -m) == x86_64 ]] || die "the guest runs this machine's programs, so it must be an x86-64 one"
  need qemu-system-x86_64 busybox kmod linux ip nft pgrep sysctl xtables-nft-multi ipset conntrack
  compile backend >/dev/null
  tunnel=$(compile tunnel)
  rm -rf "$DIR/guest"
  mkdir "$DIR/guest"
  printf '%q ' cd "$PWD" >"$DIR/guest/command"
  printf '\n%s\n' "export PATH=${PATH@Q}; exec ${*@Q}" >>"$DIR/guest/command"
  pack_initramfs
  spawn tunnel cp "$tunnel" outside "$DIR/guest/tunnel" "$API:6443"
  await 30 test -S "$DIR/guest/tunnel"
  on cp nice qemu-system-x86_64 -nodefaults -no-user-config -nic none -display none -no-reboot \
    -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" \
    -accel tcg -smp 1 -m 2G -kernel "$LINUX"/boot/vmlinuz-* -initrd "$DIR/guest/initramfs" \
    -append 'console=ttyS0 quiet panic=-1 mitigations=off nosoftlockup no_timer_check cryptomgr.notests' \
    -serial stdio -serial "file:$DIR/guest/status" \
    -device virtio-serial -device virtserialport,chardev=tunnel -chardev "socket,id=tunnel,path=$DIR/guest/tunnel" \
    -device virtio-rng -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap </dev/null
  halt tunnel
  [[ -s $DIR/guest/status ]] || die "the guest ended before its command did"
  return "$(tr -d '\r' <"$DIR/guest/status")"
}

# Just enough to mount the machine's files as the root, and to run this script from there.
pack_initramfs() {
  local root=$DIR/guest/root module
  local -a modules
  mkdir -p "$root/machine"
  cp "$TOOLS/bin/busybox" "$root"
  mapfile -t modules < <("$LINUX/modprobe" --dirname "$LINUX" --set-version "$(ls "$LINUX/lib/modules")" --show-depends \
    --all virtio_pci virtio_console virtio_rng 9pnet_virtio 9p | awk '$1 == "insmod" && !seen[$2]++ {print $2}')
  cp "${modules[@]}" "$root"
  {
    echo '#!/busybox sh'
    for module in "${modules[@]}"; do echo "/busybox insmod /${module##*/}"; done
    echo '/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 root /machine'
    echo "export LAB=$LAB LAB_HOME=${LAB_HOME@Q} PATH=/usr/bin:/bin"
    echo "exec /busybox switch_root /machine ${HERE@Q}/lab boot-guest"
  } >"$root/init"
  chmod +x "$root/init"
  (cd "$root" && find . | busybox cpio -o -H newc 2>/dev/null) >"$DIR/guest/initramfs"
}

# The guest's first process.
boot_guest() {
  local -i status=0
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t devtmpfs devtmpfs /dev
  ln -s /proc/self/fd /dev/fd
  mount -t tmpfs tmpfs /run
  # Daemons have a /run of their own, so what they share lives here.
  mkdir -p /dev/shm
  mount -t tmpfs tmpfs /dev/shm
  mkdir /dev/shm/lab
  ln -s "$TOOLS" /dev/shm/lab/tools
  # The kernel loads modules on demand with this.
  printf '#!/bin/sh\nexec %q --dirname %q "$@"\n' "$LINUX/modprobe" "$LINUX" >/dev/shm/modprobe
  chmod +x /dev/shm/modprobe
  echo /dev/shm/modprobe >/proc/sys/kernel/modprobe
  # kube-proxy sets its sysctls before anything would load it.
  /dev/shm/modprobe nf_conntrack
  say "the guest runs Linux $(uname -r)"
  env TMPDIR=/dev/shm LAB_HOME=/dev/shm/lab LAB_OUTSIDE="$DIR" bash "$DIR/guest/command" || status=$?
  echo "$status" >/dev/ttyS1
  busybox reboot -f
}

# Stands in for `start_control_plane` in the guest.
reach_outside_control_plane() {
  cp "$LAB_OUTSIDE"/*kubeconfig "$DIR"
  spawn tunnel cp "$(compile tunnel)" inside "$TUNNEL_PORT" "$API:6443"
}

# A node with no kubelet: kube-proxy, and the web backend where a Pod's network would be.
bare_node() { # NODE KUBE_PROXY_FLAGS...
  local -i i=${1#n}
  local pod=$1-pod
  new_host "$pod"
  on "$1" sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
  on "$1" ip -batch - <<END
link add veth0 up type veth peer name eth0 netns $LAB.$pod
address add 198.18.$((64 + i)).1/24 dev veth0
address add 2001:db8:a:$i::1/64 dev veth0
END
  on "$pod" ip -batch - <<END
link set eth0 up
address add 198.18.$((64 + i)).2/24 dev eth0
address add 2001:db8:a:$i::2/64 dev eth0
route add default via 198.18.$((64 + i)).1
route add ::/0 via 2001:db8:a:$i::1
END
  spawn "$pod" "$pod" env "NODE=$1" "$(compile backend)"
  spawn "$1" "$1" "$HERE/lab" run-kube-proxy --hostname-override="$1" "${@:2}"
}
