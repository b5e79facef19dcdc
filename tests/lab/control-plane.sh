# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler, on the host `cp`.

declare -r API=198.18.0.2

start_control_plane() {
  create_pki "IP:$API,IP:2001:db8::2" "$API"
  start_etcd
  start_apiserver
}

create_pki() { # ALTERNATIVE_NAMES SERVER
  local token names=$1,IP:198.19.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc
  create_certificate ca
  if ((SELF_SIGNED)); then
    create_certificate api -addext "subjectAltName=$names"
    cp "$DIR/pki/api.crt" "$DIR/pki/api-ca.crt"
  else
    issue_certificate api "$names"
    cp "$DIR/pki/ca.crt" "$DIR/pki/api-ca.crt"
  fi
  token=$(openssl rand -hex 16)
  (umask 077 && write_credentials "$token" "$2")
}

# Unless the options name an issuer, the certificate signs itself and says CA:TRUE.
create_certificate() { # NAME OPENSSL_OPTIONS...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "/CN=lab-$1" \
    -keyout "$DIR/pki/$1.key" -out "$DIR/pki/$1.crt" "${@:2}" 2>/dev/null
}

issue_certificate() { # NAME ALTERNATIVE_NAMES
  create_certificate "$1" -CA "$DIR/pki/ca.crt" -CAkey "$DIR/pki/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=$2"
}

# Its data is in the daemon's own /run, which is memory.
start_etcd() { # [SNAPSHOT]
  # shellcheck disable=SC2016
  spawn etcd cp sh -ec '[ -z "$0" ] || etcdctl snapshot restore "$0" --data-dir /run/etcd; exec "$@"' "${1:-}" \
    etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
}

save_etcd() {
  need etcdctl
  on cp etcdctl snapshot save "$DIR/etcd.snapshot" >&2
}

# The revision goes back too, as it does when a restore is not told to bump it.
restore_etcd() {
  [[ -e $DIR/etcd.snapshot ]] || die "there is no snapshot: run 'lab save-etcd' first"
  halt apiserver
  start_etcd "$DIR/etcd.snapshot"
  start_apiserver
}

write_credentials() { # TOKEN SERVER
  echo "$1,admin,admin,system:masters" >"$DIR/pki/tokens.csv"
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
clusters: [{name: lab, cluster: {server: "https://$2:6443", certificate-authority-data: $(base64 -w0 "$DIR/pki/api-ca.crt")}}]
users: [{name: admin, user: {token: "$1"}}]
END
}

# The controllers start afresh with the API server, as they do in a real cluster, where an outage costs
# them their Lease. With their watches backed off they would find every node's heartbeat overdue.
start_apiserver() {
  halt controllers
  halt scheduler
  spawn_apiserver apiserver cp --advertise-address=$API --etcd-healthcheck-timeout=20s --etcd-readycheck-timeout=20s
  await 300 on cp curl -fsS --max-time 20 --cacert "$DIR/pki/api-ca.crt" "https://$API:6443/readyz"
  start_controllers
}

spawn_apiserver() { # NAME HOST FLAGS...
  spawn "$1" "$2" env GOGC=200 "$(component kube-apiserver)" --etcd-servers=http://127.0.0.1:2379 "${@:3}" \
    --tls-cert-file="$DIR/pki/api.crt" --tls-private-key-file="$DIR/pki/api.key" \
    --client-ca-file="$DIR/pki/ca.crt" --token-auth-file="$DIR/pki/tokens.csv" --authorization-mode=RBAC --allow-privileged \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$DIR/pki/api.crt" \
    --service-account-signing-key-file="$DIR/pki/api.key" --enable-aggregator-routing \
    --service-cluster-ip-range=198.19.0.0/17,2001:db8:5::/112 --kubelet-preferred-address-types=InternalIP
}

start_controllers() {
  # Nothing is elected, so a stalled machine ends no component.
  local -a common=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400)
  local -a no_kubelets=()
  # Nodes that exist only in the API send no heartbeats, and must stay as a test made them.
  ((NODES > 0)) || no_kubelets=(--node-monitor-grace-period=24h)
  spawn controllers cp "$(component kube-controller-manager)" "${common[@]}" "${no_kubelets[@]}" --flex-volume-plugin-dir=/run/volume-plugins \
    --root-ca-file="$DIR/pki/api-ca.crt" --service-account-private-key-file="$DIR/pki/api.key" \
    --controllers='*,-attachdetach,-persistentvolume-binder,-persistentvolume-expander,-horizontalpodautoscaling'
  ((NODES == 0)) || spawn scheduler cp "$(component kube-scheduler)" "${common[@]}"
}
