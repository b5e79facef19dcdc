# shellcheck shell=bash
# Container images, packed with tar so that the lab needs no registry and no image builder.

declare -r BACKEND_IMAGE=lab.invalid/busybox:1

pack_image() { # NAME ROOT ENTRYPOINT...; prints the archive's path
  local name=$1 root=$2 work=$DIR/packing archive=$DIR/images/${1//[\/:]/_}.tar
  shift 2
  mkdir -p "$work"
  tar -C "$root" --mtime=@0 -cf "$work/layer.tar" .
  jq -n --arg layer "sha256:$(openssl sha256 -r "$work/layer.tar" | cut -d' ' -f1)" \
    --arg architecture "$(dpkg --print-architecture)" \
    '{$architecture, os: "linux", config: {Env: ["PATH=/bin"], Entrypoint: $ARGS.positional},
      rootfs: {type: "layers", diff_ids: [$layer]}}' --args -- "$@" >"$work/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$archive" config.json manifest.json layer.tar
  rm -r "$work"
  echo "$archive"
}

# BusyBox, and the server that stands behind the tests' Services.
pack_backend_image() {
  local root=$DIR/root applet backend
  backend=$(compile backend)
  mkdir -p "$root"/{bin,tmp}
  cp "$backend" "$root/bin/backend"
  cp "$TOOLS/bin/busybox" "$root/bin"
  for applet in sh cat env ip kill ls nc sleep true wget; do ln -s busybox "$root/bin/$applet"; done
  pack_image "$BACKEND_IMAGE" "$root" sleep inf >/dev/null
  rm -r "$root"
}

# The same layout as the Dockerfile's, under the name that the manifests use.
load_binary() { # FILE [VERSION]
  local root=$DIR/root image
  ! cmp -s "$1" "$root/lodestone" || return 0
  image=docker.io/library/lodestone:${2:-$(sed -n 's/^version = "\(.*\)"/\1/p' "$HERE/../../Cargo.toml")}
  install -D "$1" "$root/lodestone"
  load "$(pack_image "$image" "$root" /lodestone)"
}

load() { # ARCHIVE
  local node
  # A node that is stopped imports this folder when it starts.
  [[ $1 == "$DIR"/images/* ]] || cp "$1" "$DIR/images/"
  for node in $(nodes); do
    [[ -e $DIR/pid/$node ]] || continue
    await 120 inside "$node" test -e /run/booted
    inside "$node" ctr --namespace k8s.io images import - <"$1" >/dev/null
  done
}
