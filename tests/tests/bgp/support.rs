//! Routers, and the objects that make speakers talk to them. The benchmark uses these too.

use std::fmt::Debug;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Daemon, Lab, NAMESPACE, eventually};
use serde_json::{Value, json};

/// A running router. Dropping it stops it and removes its routes.
pub(crate) struct Router<'a> {
    lab: &'a Lab,
    host: &'a str,
    /// None for FRR, which the lab runs.
    daemon: Option<Daemon<'a>>,
}

impl<'a> Router<'a> {
    pub(crate) fn frr(lab: &'a Lab, configuration: &str) -> Self {
        lab.start_frr(Some(configuration));
        Self { lab, host: "router", daemon: None }
    }

    pub(crate) fn bird(lab: &'a Lab, host: &'a str, configuration: &str) -> Self {
        let file =
            lab.write(&format!("bird-{host}.conf"), &format!("log stderr all;\n{configuration}"));
        let command = ["bird", "-f", "-c", &file, "-s", "/run/bird.ctl"];
        Self::started(
            lab,
            host,
            lab.spawn(&format!("bird-{host}"), host, &command),
            "birdc show status",
        )
    }

    pub(crate) fn gobgp(lab: &'a Lab, configuration: &str) -> Self {
        let command = ["gobgpd", "--pprof-disable", "-f", &lab.write("gobgp.toml", configuration)];
        Self::started(lab, "router", lab.spawn("gobgp", "router", &command), "gobgp neighbor")
    }

    fn started(lab: &'a Lab, host: &'a str, daemon: Daemon<'a>, query: &str) -> Self {
        let router = Self { lab, host, daemon: Some(daemon) };
        eventually("the router answers", || router.ask(query));
        router
    }

    /// Runs a vtysh command, or a command line of `birdc` or `gobgp`.
    pub(crate) fn ask(&self, command: &str) -> Result<String> {
        match &self.daemon {
            Some(daemon) => {
                daemon.run(&command.replace("birdc", "birdc -s /run/bird.ctl")).result()
            }
            None => self.lab.vtysh(command),
        }
    }

    /// Waits until the answer to a command holds all of these texts.
    #[track_caller]
    pub(crate) fn shows(&self, command: &str, texts: &[&str]) {
        eventually(&format!("`{command}` shows {texts:?}"), || {
            contains(&self.ask(command)?, texts)
        });
    }

    /// Waits until the router's kernel spreads an address over exactly these nodes.
    #[track_caller]
    pub(crate) fn forwards(&self, address: IpAddr, nodes: &[&str]) {
        let hop = |node: &&str| match address {
            IpAddr::V4(_) => self.lab.ipv4(node).to_string(),
            IpAddr::V6(_) => self.lab.ipv6(node).to_string(),
        };
        let expected: Vec<String> = nodes.iter().map(hop).collect();
        let what = format!("the router sends {address} to {nodes:?}");
        eventually(&what, || equal(self.next_hops(address)?, expected.clone()));
    }

    pub(crate) fn next_hops(&self, address: IpAddr) -> Result<Vec<String>> {
        let family = if address.is_ipv4() { 4 } else { 6 };
        let route =
            self.lab.try_run(self.host, &format!("ip -{family} route show {address}")).result()?;
        let words: Vec<&str> = route.split_whitespace().filter(|&word| word != "inet6").collect();
        let mut hops: Vec<String> =
            words.windows(2).filter(|w| w[0] == "via").map(|w| w[1].into()).collect();
        hops.sort();
        Ok(hops)
    }
}

impl Drop for Router<'_> {
    fn drop(&mut self) {
        if self.daemon.take().is_none() {
            self.lab.stop("frr");
        }
        let flush =
            "for p in bgp bird; do ip route flush proto $p; ip -6 route flush proto $p; done";
        self.lab.try_run(self.host, &format!("ip nexthop flush; {flush}"));
    }
}

/// The first block of a language in the manual, so that what it shows is what is tested.
pub(crate) fn documented(language: &str) -> &'static str {
    let manual = include_str!("../../../docs/bgp.md");
    let (_, rest) = manual.split_once(&format!("```{language}\n")).expect("a block");
    rest.split_once("```").expect("the block's end").0
}

/// Applies the pool `routed`, and an advertisement of it.
pub(crate) fn advertise(lab: &Lab, advertisement: Value) {
    lab.apply_pool("routed", &["198.18.128.0/17", "2001:db8:b::/48"]);
    lab.apply_configuration("BGPAdvertisement", "routed", advertisement);
}

/// Applies a BGPPeer of AS 64512 for a router in AS 64500, with changes. A null removes a field.
pub(crate) fn apply_peer(lab: &Lab, name: &str, address: &str, changes: Value) {
    let mut spec =
        json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address, "connectTime": "1s"});
    let fields = spec.as_object_mut().expect("an object");
    fields.extend(changes.as_object().expect("an object").clone());
    fields.retain(|_, value| !value.is_null());
    lab.apply_configuration("BGPPeer", name, spec);
}

/// [`apply_peer`] with the password that the manual's routers want.
pub(crate) fn apply_signed_peer(lab: &Lab, name: &str, address: &str, mut changes: Value) {
    changes["password"] = json!("change-me");
    apply_peer(lab, name, address, changes);
}

/// Applies a Service with the policy `Local` at these addresses.
pub(crate) fn expose(lab: &Lab, name: &str, addresses: &[IpAddr]) {
    expose_pods(lab, name, addresses, json!({}));
}

/// [`expose`] for the backends that have these labels.
pub(crate) fn expose_pods(lab: &Lab, name: &str, addresses: &[IpAddr], labels: Value) {
    let families: Vec<&str> =
        addresses.iter().map(|a| if a.is_ipv4() { "IPv4" } else { "IPv6" }).collect();
    let list: Vec<String> = addresses.iter().map(IpAddr::to_string).collect();
    let policy = if addresses.len() == 1 { "SingleStack" } else { "RequireDualStack" };
    let changes = json!({
        "metadata": {"annotations": {"metallb.io/loadBalancerIPs": list.join(",")}},
        "spec": {"externalTrafficPolicy": "Local", "ipFamilies": families, "ipFamilyPolicy": policy, "selector": labels},
    });
    lab.apply_web_service(name, changes);
    lab.await_addresses(name, addresses.len());
}

/// Waits until a node reports this of its session with a peer, and returns the report.
#[track_caller]
pub(crate) fn reports(lab: &Lab, node: &str, peer: &str, field: &str, text: &str) -> Value {
    eventually(&format!("{node} reports {text:?} as the {field} of {peer}"), || {
        let state = lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?;
        let sessions = state["status"]["bgp"]["sessions"].as_array().context("no sessions")?;
        let session = sessions.iter().find(|session| session["peer"] == peer).context("no such")?;
        ensure!(session[field].to_string().contains(text), "it reports {session}");
        Ok(session.clone())
    })
}

/// The messages of a Service's `nodeAssigned` events, sorted.
pub(crate) fn assignments(lab: &Lab, service: &str) -> Result<Vec<String>> {
    let uid = &lab.get("Service", "default", service)?["metadata"]["uid"];
    let mut events = lab.events("default", service)?;
    events.retain(|e| e["reason"] == "nodeAssigned" && e["involvedObject"]["uid"] == *uid);
    let mut messages: Vec<String> =
        events.iter().filter_map(|e| Some(e["message"].as_str()?.into())).collect();
    messages.sort();
    Ok(messages)
}

/// Replaces every speaker, as an upgrade does.
pub(crate) fn roll_speakers(lab: &Lab) {
    lab.kubectl(&["-n", NAMESPACE, "rollout", "restart", "daemonset/speaker"]);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
}

pub(crate) fn monitor_routes(lab: &Lab) -> Daemon<'_> {
    let monitor = lab.spawn("monitor", "router", &["ip", "monitor", "route"]);
    monitor.process();
    monitor
}

/// The sessions that are up stay so.
pub(crate) fn refuse_connections(lab: &Lab) -> Tweak<'_> {
    Tweak::firewall(lab, "router", "tcp dport 179 tcp flags == syn")
}

/// The value of one series of a node's speaker.
pub(crate) fn metric(lab: &Lab, node: &str, series: &str) -> Result<u64> {
    let page = lab.metrics(&lab.speaker_pod(node)?)?;
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("no {series} in {page}"))?.parse()?)
}

/// Node selectors for one node.
pub(crate) fn only(node: &str) -> Value {
    json!([{"matchLabels": {"kubernetes.io/hostname": node}}])
}

/// An IPv4 and an IPv6 address of the pool.
pub(crate) fn pair(number: u8) -> [IpAddr; 2] {
    [format!("198.18.128.{number}"), format!("2001:db8:b::{number}")]
        .map(|a| a.parse().expect("an address"))
}

pub(crate) fn contains(text: &str, parts: &[&str]) -> Result<()> {
    ensure!(parts.iter().all(|part| text.contains(part)), "it is {text}");
    Ok(())
}

pub(crate) fn equal<T: PartialEq + Debug>(actual: T, expected: T) -> Result<()> {
    ensure!(actual == expected, "it is {actual:?}, not {expected:?}");
    Ok(())
}
