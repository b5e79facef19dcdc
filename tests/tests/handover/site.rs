//! Two dual-stack Services, one of each traffic policy, and clients that use them.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::{
    Connections, Install, Lab, NAMESPACE, Options, Prober, Shared, Turn, eventually,
};
use serde_json::{Value, json};

static CLUSTER: Shared = Shared::new(|| installed(Options::nodes(3)));

pub(crate) fn installed(options: Options) -> Lab {
    let lab = Lab::start(options);
    lab.install(&Install::default());
    lab.deploy_web();
    lab
}

/// Three real nodes, with default settings.
pub(crate) fn cluster() -> Turn<'static> {
    let lab = CLUSTER.exclusive();
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab
}

pub(crate) struct Site<'a> {
    lab: &'a Lab,
    /// The `Cluster` Service's of both families, then the `Local` one's.
    pub addresses: Vec<IpAddr>,
}

const SERVICES: [&str; 2] = ["cluster", "local"];

impl<'a> Site<'a> {
    /// Announced by layer 2 from one node.
    pub(crate) fn on(lab: &'a Lab, node: &str) -> Self {
        advertise_from(lab, "L2Advertisement", &[node]);
        let site = Self::new(lab, "198.18.16", "2001:db8::1");
        site.await_holder(node);
        lab.await_hand_over(&site.addresses);
        site
    }

    /// Announced to FRR by every node, with a BGPPeer that has no options but both families.
    pub(crate) fn routed(lab: &'a Lab) -> Self {
        lab.start_frr(None);
        for (name, address) in [("four", "198.18.0.1"), ("six", "2001:db8::1")] {
            let peer = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address});
            lab.apply_configuration("BGPPeer", name, peer);
        }
        lab.apply_configuration("BGPAdvertisement", "site", json!({}));
        let site = Self::new(lab, "198.18.128", "2001:db8:b:");
        site.await_next_hops(3);
        lab.await_hand_over(&site.addresses);
        site
    }

    /// Each site has new addresses, so no test meets another's caches.
    pub(crate) fn new(lab: &'a Lab, four: &str, six: &str) -> Self {
        static SITES: AtomicU8 = AtomicU8::new(1);
        let number = SITES.fetch_add(1, Ordering::Relaxed);
        let [first, last] = [2 * number, 2 * number + 1];
        let ranges = [format!("{four}.{first}-{four}.{last}"), format!("{six}:{number}0/127")];
        lab.apply_pool("site", &ranges.each_ref().map(String::as_str));
        let mut addresses = Vec::new();
        for (name, policy) in SERVICES.into_iter().zip(["Cluster", "Local"]) {
            let spec =
                json!({"ipFamilyPolicy": "RequireDualStack", "externalTrafficPolicy": policy});
            // The allocator may not have seen the last site's pool go.
            let index = addresses.len() as u8 / 2;
            let request = format!("{four}.{},{six}:{number}{index}", first + index);
            let metadata = json!({"annotations": {"metallb.io/loadBalancerIPs": request}});
            lab.apply_web_service(name, json!({"metadata": metadata, "spec": spec}));
            addresses.extend(lab.await_addresses(name, 2));
        }
        for (node, &address) in
            lab.nodes().iter().flat_map(|it| addresses.iter().map(move |a| (it, a)))
        {
            eventually("each proxy serves each address", || lab.fetch(node, address));
        }
        Self { lab, addresses }
    }

    #[track_caller]
    pub(crate) fn await_holder(&self, node: &str) {
        for &address in &self.addresses {
            eventually(&format!("{node} answers for {address}"), || {
                ensure!(self.lab.owner(address)? == node);
                Ok(())
            });
        }
    }

    #[track_caller]
    pub(crate) fn await_next_hops(&self, count: usize) {
        for address in &self.addresses {
            let family = if address.is_ipv4() { 4 } else { 6 };
            eventually(&format!("the router has {count} ways to {address}"), || {
                let route = self.lab.run("router", &format!("ip -{family} route show {address}"));
                ensure!(route.matches("via").count() == count, "{route}");
                Ok(())
            });
        }
    }

    /// Holds connections to every address, from the link and from behind the router.
    pub(crate) fn hold(&self) -> Vec<Connections> {
        let hold =
            |&address| ["client", "far"].map(|it| self.lab.hold_connections(it, address, HELD));
        self.addresses.iter().flat_map(hold).collect()
    }

    /// Keeps opening connections to every address.
    pub(crate) fn probe(&self) -> Probers {
        Probers::of(self.lab, &self.addresses)
    }
}

const HELD: usize = 4;

pub(crate) struct Probers(Vec<Prober>);

impl Probers {
    pub(crate) fn of(lab: &Lab, addresses: &[IpAddr]) -> Self {
        let probe = |&it| lab.probe_every(Duration::from_millis(50), "far", (it, 80));
        Self(addresses.iter().map(probe).collect())
    }

    #[track_caller]
    pub(crate) fn assert_none_lost(self) {
        let attempts = self.0.into_iter().flat_map(|prober| prober.finish().attempts);
        let lost = Vec::from_iter(attempts.filter_map(|attempt| attempt.outcome.err()));
        assert_eq!(lost.len(), 0, "the first: {}", lost[0]);
    }
}

#[track_caller]
pub(crate) fn assert_unbroken(held: Vec<Connections>) {
    let broken = Vec::from_iter(held.into_iter().map(Connections::finish));
    assert_eq!(broken, vec![0; broken.len()]);
}

/// Lets only these nodes announce the site.
pub(crate) fn advertise_from(lab: &Lab, kind: &str, nodes: &[&str]) {
    lab.apply_configuration(kind, "site", json!({"nodeSelectors": selecting(nodes)}));
}

fn selecting(nodes: &[&str]) -> Value {
    json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}])
}

/// The speaker's tables on a node.
pub(crate) fn rules(lab: &Lab, node: &str) -> Result<String> {
    lab.try_run(node, "nft list table ip lodestone && nft list table ip6 lodestone").result()
}

pub(crate) fn roll_out_speakers(lab: &Lab) {
    lab.kubectl(&["rollout", "restart", "--namespace", NAMESPACE, "daemonset/speaker"]);
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
}
