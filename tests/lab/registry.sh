# shellcheck shell=bash
# An image registry on the host `registry`, with a certificate from the lab's authority.

declare -r REGISTRY=registry.lab.invalid REGISTRY_ADDRESS=198.18.0.3

# Port 443 is open to all. Port 5001 has images of its own, and wants the login lab:open-sesame.
registry() {
  need docker-registry
  plug registry "${REGISTRY_ADDRESS##*.}"
  issue_certificate registry "DNS:$REGISTRY"
  # shellcheck disable=SC2016
  echo 'lab:$2b$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G' >"$DIR/pki/htpasswd"
  serve_registry 443 ''
  serve_registry 5001 "auth: {htpasswd: {realm: lab, path: $DIR/pki/htpasswd}}"
}

serve_registry() { # PORT MORE_SETTINGS
  local name=registry-$1
  cat >"$DIR/$name.yaml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: $DIR/$name}}
http: {addr: ":$1", tls: {certificate: $DIR/pki/registry.crt, key: $DIR/pki/registry.key}}
$2
END
  spawn "$name" registry docker-registry serve "$DIR/$name.yaml"
  await 60 workstation cp curl -fsS --max-time 5 --cacert "$DIR/pki/ca.crt" "https://$REGISTRY:$1/"
}

# Makes the caller's own mount namespace resolve the registry's name, and Go programs trust it.
know_registry() {
  mount --bind "$DIR/etc-hosts" /etc/hosts
  export SSL_CERT_FILE=$DIR/pki/ca.crt
}

write_hosts_file() {
  printf '%s\n' '127.0.0.1 localhost' '::1 localhost' "$REGISTRY_ADDRESS $REGISTRY" >"$DIR/etc-hosts"
}

workstation() { # HOST COMMAND...
  on "$1" unshare --mount "$HERE/lab" boot-workstation "${@:2}"
}

boot_workstation() { # COMMAND...
  local folder
  know_registry
  # The images that podman and buildah make go with the lab.
  for folder in /var/lib/containers /run/containers; do
    mkdir -p "$folder" "$DIR/workstation$folder"
    mount --bind "$DIR/workstation$folder" "$folder"
  done
  exec "$@"
}

block_registry() { on "$1" ip route replace unreachable "$REGISTRY_ADDRESS"; }
unblock_registry() { on "$1" ip route flush exact "$REGISTRY_ADDRESS"; }
