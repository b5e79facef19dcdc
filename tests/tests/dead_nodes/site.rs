//! Three nodes with nothing tuned, and a Service with the `Cluster` policy.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{
    Install, Lab, Marks, Options, Shared, Turn, eventually, eventually_within, holds_for,
};
use serde_json::{Value, json};

pub(crate) static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(3));
    lab.install(&Install::default());
    lab.deploy_web();
    lab
});

/// Less than half of what Kubernetes takes to notice a dead node.
pub(crate) const SOON: Duration = Duration::from_secs(15);
/// Twice the time after which a dead node's Pods are marked.
const LONG: Duration = Duration::from_secs(6);

pub(crate) struct Site {
    pub marks: Marks,
    pub lab: Turn<'static>,
    pub address: IpAddr,
    client: &'static str,
}

impl Site {
    pub(crate) fn layer2() -> Self {
        let lab = CLUSTER.exclusive();
        lab.apply_layer2_pool("lan", &["198.18.16.0/24"]);
        Self::serve(lab, "client")
    }

    /// With no L2Advertisement in the cluster.
    pub(crate) fn routed() -> Self {
        let lab = CLUSTER.exclusive();
        lab.start_frr(None);
        lab.apply_pool("routed", &["198.18.128.1-198.18.128.9"]);
        lab.apply_configuration("BGPAdvertisement", "routed", json!({}));
        let peer = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": lab.ipv4("router")});
        lab.apply_configuration("BGPPeer", "router", peer);
        Self::serve(lab, "far")
    }

    fn serve(lab: Turn<'static>, client: &'static str) -> Self {
        lab.apply_web_service("site", json!({}));
        let address = lab.await_addresses("site", 1)[0];
        lab.await_vigilance();
        lab.forget_marks();
        let site = Self { marks: Marks::watch(&lab), lab, address, client };
        eventually("every backend serves", || site.check_served_by(3));
        site
    }

    /// No connection fails, and so many backends answer.
    pub(crate) fn check_served_by(&self, count: usize) -> Result<()> {
        let pages = (0..30).map(|_| Ok(self.lab.fetch(self.client, self.address)?.node));
        let nodes: BTreeSet<_> = pages.collect::<Result<_>>()?;
        ensure!(nodes.len() == count, "{nodes:?} answer");
        Ok(())
    }

    /// Waits until the node's web backend has been marked, and no other Pod.
    #[track_caller]
    pub(crate) fn await_mark(&self, node: &str) {
        eventually_within(SOON, "a Pod is marked and no connection fails", || {
            ensure!(!self.marks.seen().is_empty(), "none is marked");
            self.check_served_by(2)
        });
        let marks = self.marks.take();
        assert!(
            matches!(&marks[..], [it] if it.node == node && it.pod.starts_with("web-")),
            "{marks:?}"
        );
    }

    #[track_caller]
    pub(crate) fn assert_spared(&self, fault: &str) {
        holds_for(LONG, &format!("no Pod is marked when {fault}"), || {
            ensure!(self.marks.seen().is_empty(), "{:?}", self.marks.seen());
            Ok(())
        });
    }

    /// How often the allocators have logged these words.
    pub(crate) fn logged(&self, words: &str) -> usize {
        let pods = self.lab.pods("controller").unwrap();
        pods.iter().map(|pod| self.lab.log(pod).matches(words).count()).sum()
    }

    pub(crate) fn events(&self, node: &str, reason: &str) -> Vec<Value> {
        let mut events = self.lab.events("default", node).unwrap();
        events
            .retain(|event| event["reason"] == reason && event["involvedObject"]["kind"] == "Node");
        events
    }
}

pub(crate) fn node_of(pod: &Value) -> String {
    pod["spec"]["nodeName"].as_str().unwrap().into()
}

/// The nodes of the two allocators, which must differ, and then the third.
#[track_caller]
pub(crate) fn nodes_by_allocator(lab: &Lab) -> [String; 3] {
    let mut nodes = Vec::from_iter(lab.pods("controller").unwrap().iter().map(node_of));
    let rest = Vec::from_iter(lab.nodes().into_iter().filter(|node| !nodes.contains(node)));
    nodes.extend(rest);
    nodes.try_into().expect("the allocators are on different nodes")
}
