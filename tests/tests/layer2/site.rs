//! A dual-stack Service on a real cluster, and ways to look at it.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::{
    Install, Lab, NAMESPACE, Options, Probe, Prober, Shared, Turn, eventually, holds_for, promptly,
};
use serde_json::{Value, json};

use crate::speakers::await_ready;

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(3));
    lab.install(&Install { no_controller: true, ..Install::default() });
    lab.deploy_web();
    lab
});

/// Three real nodes, with their speakers ready.
pub(crate) fn cluster() -> Turn<'static> {
    let lab = CLUSTER.exclusive();
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab.nodes().iter().for_each(|node| await_ready(&lab, node));
    // After a reboot, a Pod's status says for a while that it is ready.
    eventually("every backend answers", || {
        for pod in lab.list("Pod", "default", "app=web")? {
            let node = pod["spec"]["nodeName"].as_str().context("no node")?;
            let address: IpAddr = pod["status"]["podIP"].as_str().context("no address")?.parse()?;
            lab.http_get(node, (address, 8080), "/")?;
        }
        Ok(())
    });
    lab
}

pub(crate) struct Site<'a> {
    lab: &'a Lab,
    pub name: String,
    /// IPv4, then IPv6.
    pub addresses: [IpAddr; 2],
}

impl<'a> Site<'a> {
    /// A pool, an advertisement and a Service that every node can serve, and the node that does.
    /// Each site has new addresses, so no test meets another's caches.
    pub(crate) fn announced(lab: &'a Lab) -> (Self, String) {
        static SITES: AtomicU8 = AtomicU8::new(1);
        let number = SITES.fetch_add(1, Ordering::Relaxed);
        let name = format!("site{number}");
        let addresses = [format!("198.18.16.{number}"), format!("2001:db8::1:{number}")];
        lab.apply_layer2_pool(&name, &addresses.each_ref().map(String::as_str));
        let site = Self { lab, name, addresses: addresses.map(|text| text.parse().unwrap()) };
        site.add_service(&site.name, json!({}));
        // Every node's proxy must have the Service before a test cuts it off from the API.
        for node in lab.nodes() {
            for address in site.addresses {
                eventually("the proxies have the Service", || {
                    ensure!(lab.proxy_has(&node, address));
                    Ok(())
                });
            }
        }
        let owner = site.await_owner(|_| true);
        (site, owner)
    }

    pub(crate) fn add_service(&self, name: &str, mut spec: Value) {
        spec["ipFamilyPolicy"] = json!("RequireDualStack");
        spec["externalTrafficPolicy"] = json!("Local");
        let annotations = json!({"metallb.io/allow-shared-ip": self.name});
        self.lab.apply_web_service(
            name,
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        );
        let ingress = self.addresses.map(|address| json!({"ip": address}));
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        self.lab.patch("Service", "default", name, status);
    }

    /// The one node that answers for both addresses. The client's cache is looked at first, since
    /// asking would repair it.
    fn owner(&self, is_right: impl Fn(&str) -> bool) -> Result<String> {
        let served_by = self.lab.fetch("client", self.addresses[0])?.node;
        ensure!(
            self.lab.fetch("client", self.addresses[1])?.node == served_by,
            "the families are apart"
        );
        for address in self.addresses {
            let owner = self.lab.owner(address)?;
            ensure!(owner == served_by, "{owner} answers for {address}, but {served_by} serves it");
        }
        ensure!(is_right(&served_by), "{served_by} does");
        Ok(served_by)
    }

    #[track_caller]
    pub(crate) fn await_owner(&self, is_right: impl Fn(&str) -> bool) -> String {
        eventually(&format!("the right node announces {}", self.name), || self.owner(&is_right))
    }

    /// [`Self::await_owner`] after a failure, with a failover's deadline.
    #[track_caller]
    pub(crate) fn await_successor(&self, is_right: impl Fn(&str) -> bool) -> String {
        promptly(&format!("the right node announces {}", self.name), || self.owner(&is_right))
    }

    #[track_caller]
    pub(crate) fn assert_stays(&self, owner: &str, period: Duration) {
        holds_for(period, &format!("{owner} announces {}", self.name), || {
            self.owner(|node| node == owner)
        });
    }

    /// Opens connections to both addresses until it is finished.
    pub(crate) fn watch(&self) -> Watch {
        Watch(self.addresses.map(|address| {
            self.lab.probe_every(Duration::from_millis(25), "client", (address, 80))
        }))
    }
}

pub(crate) struct Watch([Prober; 2]);

impl Watch {
    pub(crate) fn finish(self) -> [Probe; 2] {
        self.0.map(Prober::finish)
    }

    /// Asserts that these nodes, in this order, served every connection.
    #[track_caller]
    pub(crate) fn assert_unbroken(self, nodes: &[&str]) {
        for probe in self.finish() {
            let failure = probe.attempts.iter().find_map(|attempt| attempt.outcome.as_ref().err());
            assert_eq!((probe.lost(), probe.nodes()), (0, nodes.to_vec()), "{failure:?}");
        }
    }
}

/// Waits until what `node`'s speaker has logged after its first `skip` bytes has a line with all of `words`.
#[track_caller]
pub(crate) fn await_log(lab: &Lab, node: &str, skip: usize, words: &[&str]) {
    let pod = lab.speaker_pod(node).unwrap();
    eventually(&format!("{node} logs {words:?}"), || {
        ensure!(
            lab.log(&pod)[skip..].lines().any(|line| words.iter().all(|word| line.contains(word)))
        );
        Ok(())
    });
}

pub(crate) fn log_length(lab: &Lab, node: &str) -> usize {
    lab.log(&lab.speaker_pod(node).unwrap()).len()
}

pub(crate) fn others(lab: &Lab, node: &str) -> [String; 2] {
    Vec::from_iter(lab.nodes().into_iter().filter(|other| other != node)).try_into().unwrap()
}
