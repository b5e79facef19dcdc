//! Addresses outlast typos, restarts and restores.

use anyhow::ensure;
use lodestone_tests::{Checkout, Install, Lab, NAMESPACE, eventually};
use serde_json::json;

use crate::{CLUSTER, apply, await_holds, await_words, holds};

/// Services whose addresses are in the reverse order of their names, behind a gap.
fn serve(lab: &Lab, prefix: &str, count: usize) -> Vec<(String, String)> {
    let served =
        (0..=count).map(|n| (format!("site-{:02}", count - n), format!("{prefix}.{}", n + 1)));
    let mut served: Vec<_> = served.collect();
    for (name, address) in &served {
        apply(lab, name, json!({}), json!({}));
        await_holds(lab, name, address);
    }
    lab.delete("Service", "default", &served.remove(0).0);
    served
}

#[test]
#[ignore = "needs the lab"]
fn a_mended_typo_gives_each_service_its_own_address() {
    let lab = CLUSTER.exclusive();
    lab.apply_layer2_pool("lan", &["198.18.18.1-198.18.18.9"]);
    let served = serve(&lab, "198.18.18", 3);
    lab.apply_pool("lan", &["198.18.81.1-198.18.81.9"]);
    for (name, _) in &served {
        await_words(&lab, name, "Allocated", "Assigned 198.18.81.");
    }
    lab.kubectl(&["delete", "pod", "--namespace", NAMESPACE, "--selector=component=controller"]);
    lab.apply_pool("lan", &["198.18.18.1-198.18.18.9"]);
    for (name, address) in &served {
        await_words(&lab, name, "Allocated", "Assigned 198.18.18.");
        holds(&lab, name, address).unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_manuals_backup_restores_each_address() {
    let lab = CLUSTER.exclusive();
    lab.apply_layer2_pool("lan", &["198.18.19.1-198.18.19.99"]);
    let mut served = serve(&lab, "198.18.19", 16);
    apply(&lab, "the-pinned", json!({}), json!({"loadBalancerIP": "198.18.19.1"}));
    served.push(("the-pinned".into(), "198.18.19.1".into()));
    await_holds(&lab, "the-pinned", "198.18.19.1");

    let checkout = Checkout::new(&lab);
    checkout.follow(&lab, "backup.md", "Back up").unwrap();
    lab.reset();
    lab.kubectl(&["delete", "pod", "--namespace", NAMESPACE, "--selector=component=controller"]);
    lab.await_rollout("Deployment", NAMESPACE, "controller");
    checkout.follow(&lab, "backup.md", "Restore").unwrap();
    for (name, address) in &served {
        await_words(&lab, name, "Allocated", "Assigned ");
        holds(&lab, name, address).unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_kept_address_is_announced_after_every_daemon_has_restarted() {
    let lab = CLUSTER.exclusive();
    lab.install(&Install { controller_args: &["--release-delay=1h"], ..Install::default() });
    let sites = [("shrunk", "198.18.20.9"), ("deleted", "198.18.21.9")];
    for (name, address) in sites {
        lab.apply_layer2_pool(name, &[&address.replace(".9", ".0/24")]);
        apply(&lab, name, json!({}), json!({"loadBalancerIP": address}));
        await_holds(&lab, name, address);
    }
    lab.apply_pool("shrunk", &["198.18.20.0/29"]);
    for kind in ["IPAddressPool", "L2Advertisement"] {
        lab.delete(kind, NAMESPACE, "deleted");
        await_words(&lab, "deleted", "Allocated", "until the release delay ends");
    }
    await_words(&lab, "shrunk", "Allocated", "until the release delay ends");

    lab.kubectl(&["delete", "pods", "--namespace", NAMESPACE, "--all"]);
    lab.await_rollout("Deployment", NAMESPACE, "controller");
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    for (_, address) in sites {
        let address: std::net::IpAddr = address.parse().unwrap();
        eventually("the kept address is served", || {
            ensure!(lab.nodes().contains(&lab.owner(address)?));
            lab.fetch("client", address)
        });
    }
    lab.install(&Install::default());
}
