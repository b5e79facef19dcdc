//! Speakers that run on plain hosts, with the shipped permissions, against Nodes that exist only
//! in the API. No traffic is forwarded, but a cluster of any shape starts in a second.

use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Daemon, Install, Lab, NAMESPACE, Options, Shared, Turn, binary, eventually, holds_for, promptly,
};

static HOSTS: Shared = Shared::new(|| {
    let lab = Lab::start(Options { suffix: "hosts", ..Options::nodes(0) });
    lab.install(&Install::default());
    for (host, number) in [("h1", 21), ("h2", 22), ("h3", 23)] {
        lab.plug(host, number);
    }
    lab
});

/// The hosts `h1`, `h2` and `h3` on the LAN, of which `nodes` are Nodes, and the pool `lan`.
pub fn cluster_of(nodes: &[&str]) -> Turn<'static> {
    let lab = HOSTS.exclusive();
    set_nodes(&lab, nodes);
    lab.apply_pool(
        "lan",
        &["198.18.16.0/20", "198.18.200.0/24", "198.19.255.50/32", "2001:db8::1:0/112"],
    );
    lab
}

/// Makes these hosts the only Nodes, and deletes what earlier speakers reported.
pub fn set_nodes(lab: &Lab, nodes: &[&str]) {
    for (kind, namespace) in
        [("Node", ""), ("ServiceL2Status", NAMESPACE), ("ConfigurationState", NAMESPACE)]
    {
        for object in lab.list(kind, namespace, "").unwrap() {
            lab.delete(kind, namespace, object["metadata"]["name"].as_str().unwrap());
        }
    }
    nodes.iter().for_each(|node| add_node(lab, node));
}

/// Makes a host a ready Node.
pub fn add_node(lab: &Lab, node: &str) {
    let address = if node == "far" { "198.19.255.100".into() } else { lab.ipv4(node).to_string() };
    let metadata = json!({"name": node, "labels": {"kubernetes.io/hostname": node}});
    lab.apply_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).unwrap();
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}], "conditions": [{"type": "Ready", "status": "True"}]});
    lab.patch("Node", "", node, json!({"status": status}));
}

/// Starts a speaker on each of `nodes`, and waits until all are ready.
pub fn start<'a, const N: usize>(
    lab: &'a Lab,
    nodes: [&str; N],
    flags: &[&str],
) -> [Daemon<'a>; N] {
    let speakers = nodes.map(|node| spawn(lab, node, flags));
    nodes.iter().for_each(|node| await_ready(lab, node));
    speakers
}

/// Starts a speaker with an empty state folder, as in a new Pod, and does not wait for it.
pub fn spawn<'a>(lab: &'a Lab, node: &str, flags: &[&str]) -> Daemon<'a> {
    spawn_with_state(lab, node, flags, Path::new("/run"))
}

/// [`spawn`] with a state folder that outlives the process, as a Pod's outlives a container.
pub fn spawn_with_state<'a>(lab: &'a Lab, node: &str, flags: &[&str], state: &Path) -> Daemon<'a> {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let path = lab.folder().join("speaker.kubeconfig");
    if !path.exists() {
        lab.kubeconfig_for("speaker");
    }
    let kubeconfig = format!("KUBECONFIG={}", path.display());
    let name = format!("speaker-{node}-{}", STARTED.fetch_add(1, Ordering::Relaxed));
    let state = format!("LODESTONE_STATE_DIR={}", state.display());
    let command = ["env", &kubeconfig, &state, binary(), "speaker", "--node-name", node];
    lab.spawn(&name, node, &[&command, flags].concat())
}

/// Starts an allocator, which takes the Lease over from the last one at once. Start it after
/// [`serve`], or it gives the Service an address of its own choice first.
#[track_caller]
pub fn start_allocator(lab: &Lab) -> Daemon<'_> {
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("controller"));
    let ports = ["--port=0", "--http-port=0", "--health-probe-port=0"];
    let command = [binary(), "allocator", &kubeconfig, "--pod-name=controller"];
    let allocator = lab.spawn("allocator", "cp", &[&command[..], &ports].concat());
    await_line(&allocator, "leading");
    allocator
}

/// Waits until the speaker on a host passes its readiness probe.
#[track_caller]
pub fn await_ready(lab: &Lab, node: &str) {
    eventually(&format!("the speaker on {node} is ready"), || {
        lab.http_get(node, ([127, 0, 0, 1], 17472), "/readyz")
    });
}

/// A speaker's Pod that exists only in the API, until this is dropped.
pub struct ReadyPod<'a>(&'a Lab, String);

/// What a kubelet would report of a speaker.
pub fn ready_pod<'a>(lab: &'a Lab, node: &str) -> ReadyPod<'a> {
    let spec = json!({
        "nodeName": node,
        "serviceAccountName": "speaker",
        // No kubelet will confirm its deletion.
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "speaker", "image": "none"}],
    });
    lab.apply_json(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node, "namespace": NAMESPACE}, "spec": spec})).unwrap();
    lab.patch(
        "Pod",
        NAMESPACE,
        node,
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    ReadyPod(lab, node.into())
}

impl Drop for ReadyPod<'_> {
    fn drop(&mut self) {
        self.0.try_delete("Pod", NAMESPACE, &self.1).ok();
    }
}

/// An advertisement for everything.
pub fn advertise(lab: &Lab, mut spec: Value) {
    spec["ipAddressPools"] = json!(["lan"]);
    lab.apply_configuration("L2Advertisement", "lan", spec);
}

/// A Service with one address and one ready endpoint. Returns the address.
pub fn serve(lab: &Lab, name: &str, address: &str) -> IpAddr {
    let family = if address.contains(':') { "IPv6" } else { "IPv4" };
    let spec = json!({"type": "LoadBalancer", "ipFamilies": [family], "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
    lab.apply_json(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "default"}, "spec": spec})).unwrap();
    set_endpoint(lab, name, true);
    lab.patch(
        "Service",
        "default",
        name,
        json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}),
    );
    address.parse().unwrap()
}

/// Gives a Service one endpoint, on no node.
pub fn set_endpoint(lab: &Lab, service: &str, ready: bool) {
    lab.apply_json(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": service, "namespace": "default", "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": ["198.18.64.2"], "conditions": {"ready": ready}}],
    }))
    .unwrap();
}

fn right_owner(lab: &Lab, address: IpAddr, is_right: impl Fn(&str) -> bool) -> Result<String> {
    let owner = lab.owner(address)?;
    ensure!(is_right(&owner), "{owner} does");
    Ok(owner)
}

/// The one host that answers for an address, once it is the right one.
#[track_caller]
pub fn await_owner(lab: &Lab, address: IpAddr, is_right: impl Fn(&str) -> bool) -> String {
    eventually(&format!("the right host answers for {address}"), || {
        right_owner(lab, address, &is_right)
    })
}

/// [`await_owner`] after a failure, with a [failover's deadline](promptly).
#[track_caller]
pub fn await_successor(lab: &Lab, address: IpAddr, is_right: impl Fn(&str) -> bool) -> String {
    promptly(&format!("the right host answers for {address}"), || {
        right_owner(lab, address, &is_right)
    })
}

/// Asserts that `owner` alone answers for an address, each time that it is asked during `period`.
#[track_caller]
pub fn assert_stays(lab: &Lab, address: IpAddr, owner: &str, period: Duration) {
    holds_for(period, &format!("{owner} answers for {address}"), || {
        right_owner(lab, address, |host| host == owner)
    });
}

/// The whole ServiceL2Status of a Service.
pub fn status(lab: &Lab, service: &str) -> Result<Value> {
    lab.get("ServiceL2Status", NAMESPACE, &format!("l2-default.{service}"))
}

/// Its `status`, once that names `node`.
#[track_caller]
pub fn await_status(lab: &Lab, service: &str, node: &str) -> Value {
    eventually(&format!("the status of {service} names {node}"), || {
        let status = status(lab, service)?["status"].take();
        ensure!(status["node"] == node, "{status}");
        Ok(status)
    })
}

/// [`await_status`] until the claim is firm. A speaker that still recovers from an earlier fault
/// makes a provisional one, which the former holder may override.
#[track_caller]
pub fn await_firm_status(lab: &Lab, service: &str, node: &str) {
    eventually(&format!("{node} has a firm claim on {service}"), || {
        let status = status(lab, service)?["status"].take();
        ensure!(status["node"] == node && status["provisional"].is_null(), "{status}");
        Ok(())
    });
}

/// A Service's condition `Announced`, which only [an allocator](start_allocator) writes.
pub fn announced(service: &Value) -> Option<&Value> {
    let conditions = service["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == "lodestone.io/Announced")
}

/// The message of the Service's condition once it has this reason; `None` waits for it to go.
#[track_caller]
pub fn await_condition(lab: &Lab, service: &str, reason: Option<&str>) -> String {
    eventually(&format!("the condition is {reason:?}"), || {
        let service = lab.get("Service", "default", service)?;
        let condition = announced(&service).unwrap_or(&Value::Null);
        ensure!(condition["reason"].as_str() == reason, "{condition}");
        Ok(condition["message"].as_str().unwrap_or_default().into())
    })
}

/// The messages of a Service's events with this reason, once there are `count` or more.
#[track_caller]
pub fn await_events(lab: &Lab, service: &str, reason: &str, count: usize) -> Vec<String> {
    eventually(&format!("{service} has {count} {reason} events"), || {
        let uid = lab.get("Service", "default", service)?["metadata"]["uid"].take();
        let mut events = lab.events("default", service)?;
        events.retain(|event| event["reason"] == reason && event["involvedObject"]["uid"] == uid);
        ensure!(events.len() >= count, "{events:?}");
        Ok(events.iter().map(|event| event["message"].as_str().unwrap().into()).collect())
    })
}

/// Waits until a daemon has logged these words.
#[track_caller]
pub fn await_line(daemon: &Daemon<'_>, words: &str) {
    eventually(&format!("the daemon logs {words:?}"), || {
        ensure!(daemon.log().contains(words), "{}", daemon.log());
        Ok(())
    });
}

/// Succeeds if each of `reporters` lists just these nodes as down.
pub fn ensure_down(lab: &Lab, reporters: &[&str], nodes: &[&str]) -> Result<()> {
    for reporter in reporters {
        let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{reporter}"))?;
        let report = &state["status"]["layer2"];
        let down = report["down"].as_array().map_or(&[][..], Vec::as_slice);
        ensure!(report.is_object() && down == nodes, "{reporter} reports {report}");
    }
    Ok(())
}

/// Gives a host an `eth1` on a second LAN, 198.18.200.0/24, with a MAC that ends in `number`.
pub fn second_link<'a>(lab: &'a Lab, host: &str, number: u8) -> Tweak<'a> {
    let namespace = lab.run(host, "ip netns identify");
    lab.run("switch", "ip link show lan2 || ip link add lan2 up type bridge mcast_snooping 0");
    let peer = format!("name eth1 address 02:00:00:00:01:{number:02} netns {}", namespace.trim());
    lab.run("switch", &format!("ip link add {host}-2 up master lan2 type veth peer {peer}"));
    Tweak::new(
        lab,
        host,
        &format!("ip address add 198.18.200.{number}/24 dev eth1; ip link set eth1 up"),
        "ip link delete eth1",
    )
}

/// Makes the switch drop the frames of a host's [`second_link`]: `iifname` those that it sends, and
/// `oifname` those for it.
pub fn black_hole<'a>(lab: &'a Lab, host: &str, sides: &[&str]) -> Tweak<'a> {
    let rules = String::from_iter(sides.iter().map(|side| format!("{side} {host}-2 drop; ")));
    let chain = format!("chain forward {{ type filter hook forward priority 0; {rules}}}");
    let table = format!("nft 'table bridge hole {{ {chain}; }}'");
    Tweak::new(lab, "switch", &table, "nft delete table bridge hole")
}

/// Rolls the installed speakers out with `NET_RAW` alone, as `speaker.hostRules: false` does.
pub fn without_host_rules(lab: &Lab) -> Tweak<'_> {
    let grant = |capabilities| {
        let path = "/spec/template/spec/containers/0/securityContext/capabilities/add";
        let patch = json!([{"op": "replace", "path": path, "value": capabilities}]);
        format!(
            "kubectl -n {NAMESPACE} patch daemonset/speaker --type=json -p '{patch}'
             kubectl -n {NAMESPACE} rollout status daemonset/speaker --timeout=3m"
        )
    };
    Tweak::new(lab, "cp", &grant(json!(["NET_RAW"])), &grant(json!(["NET_ADMIN", "NET_RAW"])))
}

/// Runs a script on a host, and another when dropped.
pub struct Tweak<'a>(&'a Lab, String, String);

impl<'a> Tweak<'a> {
    /// Runs `script` now, and `undo` later.
    pub fn new(lab: &'a Lab, host: &str, script: &str, undo: &str) -> Self {
        let tweak = Self(lab, host.into(), undo.into());
        lab.run(host, script);
        tweak
    }

    /// Drops the IP packets to a host that match an nftables expression.
    pub fn firewall(lab: &'a Lab, host: &str, matching: &str) -> Self {
        let rules = format!(
            "table inet fault {{ chain input {{ type filter hook input priority -9; {matching} drop; }}; }}"
        );
        Self::new(lab, host, &format!("nft '{rules}'"), "nft delete table inet fault")
    }
}

impl Drop for Tweak<'_> {
    fn drop(&mut self) {
        self.0.try_run(&self.1, &self.2);
    }
}
