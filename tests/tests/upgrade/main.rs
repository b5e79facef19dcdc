//! From the last release to this checkout: nothing stored is lost, and old speakers work beside new.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::speakers::{await_events, await_status, await_successor};
use lodestone_tests::{
    Checkout, Lab, NAMESPACE, Options, Output, eventually, holds_for, manual, promptly, repository,
};
use serde_json::{Value, json};

const RELEASE_VERSION: &str = "0.1.0";
const FOR_BACKUPS: &str = "lodestone.io/addresses";
const NODES: [&str; 3] = ["n1", "n2", "n3"];

#[test]
#[ignore = "needs root"]
fn an_upgrade_changes_no_address_breaks_no_connection_and_can_stop_halfway() {
    let build = repository().join("tests/tests/upgrade/build-release");
    let release = PathBuf::from(Output::of(&mut Command::new(build), "").unwrap().trim());
    let lab = Lab::start(Options::nodes(3));
    let checkout = Checkout::new(&lab);
    install_release(&lab, &release);
    let addresses = serve(&lab);
    let stored = settled_objects(&lab);

    without_harm(&lab, &addresses, || {
        checkout
            .shell(&lab, &format!("make stage IMAGE={}/lodestone", lodestone_tests::REGISTRY))
            .unwrap();
        let halt = r#"{"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}"#;
        let script = format!(
            "kubectl patch --local -f <(awk 'BEGIN {{ RS = \"\\n---\\n\" }} /\\nkind: DaemonSet/' target/lodestone.yaml) \
               --type merge -p '{halt}' -o yaml >halted.yaml
             awk 'BEGIN {{ RS = ORS = \"\\n---\\n\" }} !/\\nkind: DaemonSet/' target/lodestone.yaml | kubectl apply -f - -f halted.yaml"
        );
        checkout.shell(&lab, &script).unwrap();
        lab.await_rollout("Deployment", NAMESPACE, "controller");
        lab.delete(
            "Pod",
            NAMESPACE,
            lab.speaker_pod("n1").unwrap()["metadata"]["name"].as_str().unwrap(),
        );
        await_speakers(&lab, [env!("CARGO_PKG_VERSION"), RELEASE_VERSION, RELEASE_VERSION]);
    });
    lab.await_bgp_hand_over("n1", false);
    for (name, address) in NODES.into_iter().chain(["routed"]).zip(addresses) {
        eventually("the Service is fit for a backup", || {
            let service = lab.get("Service", "default", name)?;
            ensure!(service["metadata"]["annotations"][FOR_BACKUPS] == address.to_string());
            Ok(())
        });
    }
    assert_eq!(stored_objects(&lab), stored);

    // Each pool prefers its node and then the next: new to old, and old to new.
    for (holder, successor) in [(0, "n2"), (2, "n1")] {
        lab.unplug(NODES[holder]);
        await_successor(&lab, addresses[holder], |owner| owner == successor);
        lab.run("client", "ip neighbour flush all");
        promptly("the successor serves", || lab.fetch("client", addresses[holder]));
        eventually("the router drops the node", || routes_via(&lab, addresses[3], 2));
        // The admission policies let either release take the other's report over.
        await_status(&lab, NODES[holder], successor);
        eventually("the successor records its event", || {
            let events = await_events(&lab, NODES[holder], "nodeAssigned", 2);
            ensure!(events.iter().any(|it| it.contains(&format!("{successor:?}"))), "{events:?}");
            Ok(())
        });
        lab.replug(NODES[holder]);
        eventually("the router has it again", || routes_via(&lab, addresses[3], 3));
        holds_for(Duration::from_secs(2), "it takes nothing back", || {
            ensure!(lab.owner(addresses[holder])? == successor);
            Ok(())
        });
    }

    await_speakers(&lab, [env!("CARGO_PKG_VERSION"), RELEASE_VERSION, RELEASE_VERSION]);
    let stored = settled_objects(&lab);
    without_harm(&lab, &addresses, || {
        checkout.follow(&lab, "../README.md", "Install").unwrap();
        await_speakers(&lab, [env!("CARGO_PKG_VERSION"); 3]);
    });
    assert_eq!(stored_objects(&lab), stored);
    NODES.iter().for_each(|node| lab.await_bgp_hand_over(node, true));
    eventually("the status is clean", || {
        let status = checkout.shell(&lab, "lodestone status").result()?;
        ensure!(status.starts_with("No problems."), "{status}");
        Ok(())
    });
}

/// With the release's own manifest, and the BGP set-up of its manual.
fn install_release(lab: &Lab, release: &Path) {
    let path = |file: &str| release.join(file).display().to_string();
    lab.script(&["load-binary", &path("lodestone"), RELEASE_VERSION]);
    lab.kubectl(&["apply", "-f", &path("manifests/lodestone.yaml")]);
    lab.start_registry();
    let router = include_str!("../../lab/frr.conf");
    lab.start_frr(Some(&router.replace(
        " neighbor nodes bfd",
        " neighbor nodes password change-me\n neighbor nodes bfd",
    )));
    lab.deploy_web();
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    let page = fs::read_to_string(path("docs/bgp.md")).unwrap();
    // A machine that runs three nodes cannot keep to BFD's fastest intervals.
    let blocks = manual::parse(&page);
    lab.apply(&blocks[0].text.replace("Interval: 50", "Interval: 1000"));
    lab.apply(&blocks.iter().find(|block| block.text.contains("kind: Secret")).unwrap().text);
    let password = json!({"spec": {"passwordSecret": {"name": "tor-password"}}});
    lab.patch("BGPPeer", NAMESPACE, "tor", password);
}

/// Returns an address that each node holds by layer 2, and one that all announce by BGP.
fn serve(lab: &Lab) -> [IpAddr; 4] {
    for (index, node) in NODES.into_iter().enumerate() {
        let preferences = [(2, node), (1, NODES[(index + 1) % 3])].map(|(weight, node)| {
            json!({"weight": weight, "preference": {"matchLabels": {"kubernetes.io/hostname": node}}})
        });
        lab.apply_pool(node, &[&format!("198.18.{}.0/24", 16 + index)]);
        let spec = json!({"ipAddressPools": [node], "preferredNodeSelectors": preferences});
        lab.apply_configuration("L2Advertisement", node, spec);
    }
    await_speakers(lab, [RELEASE_VERSION; 3]);
    let addresses = ["n1", "n2", "n3", "routed"].map(|pool| {
        let metadata = json!({"annotations": {"metallb.io/address-pool": pool}});
        lab.apply_web_service(
            pool,
            json!({"metadata": metadata, "spec": {"externalTrafficPolicy": "Local"}}),
        );
        lab.await_addresses(pool, 1)[0]
    });
    eventually("the router has every node", || routes_via(lab, addresses[3], 3));
    eventually("each node holds its own", || {
        let rebalance = Output::of(
            lab.command("cp", lodestone_tests::binary()).args(["rebalance", "--timeout=2s"]),
            "",
        );
        for (address, node) in addresses.into_iter().zip(NODES) {
            ensure!(lab.owner(address)? == node, "{rebalance:?}");
            ensure!(lodestone_tests::speakers::status(lab, node)?["status"]["node"] == node);
        }
        ensure!(lab.list("ServiceBGPStatus", NAMESPACE, "")?.len() == 3);
        let pools = lab.list("IPAddressPool", NAMESPACE, "")?;
        ensure!(pools.iter().all(|pool| pool["status"]["assignedIPv4"] == 1), "{pools:?}");
        Ok(())
    });
    addresses
}

/// Waits until each node's speaker is ready and of this version, with its session and BFD up.
fn await_speakers(lab: &Lab, versions: [&str; 3]) {
    for (node, version) in NODES.into_iter().zip(versions) {
        eventually(&format!("{node} runs {version}"), || {
            ensure!(lab.speaker_pod(node)?["status"]["containerStatuses"][0]["ready"] == true);
            let status =
                lab.get("ConfigurationState", NAMESPACE, &format!("speaker-{node}"))?["status"]
                    .take();
            let session = &status["bgp"]["sessions"][0];
            ensure!(
                status["version"] == version
                    && session["state"] == "Established"
                    && session["bfd"] == "Up",
                "{status}"
            );
            Ok(())
        });
    }
}

fn routes_via(lab: &Lab, address: IpAddr, nodes: usize) -> anyhow::Result<()> {
    let route = lab.run("router", &format!("ip route show {address}"));
    ensure!(route.matches("via").count() == nodes, "{route}");
    Ok(())
}

fn without_harm(lab: &Lab, addresses: &[IpAddr; 4], change: impl FnOnce()) {
    for &address in addresses.iter().cycle().take(40) {
        eventually("the page is served", || lab.fetch("far", address));
    }
    let owners = || {
        Vec::from_iter(
            addresses[..3].iter().map(|&it| eventually("one node answers", || lab.owner(it))),
        )
    };
    let before = owners();
    let connections = addresses.map(|address| lab.hold_connections("far", address, 6));
    change();
    assert_eq!(connections.map(|connections| connections.finish()), [0; 4], "broken connections");
    assert_eq!(owners(), before);
}

/// [`stored_objects`], once every status shows its session. A node that was cut off writes late.
fn settled_objects(lab: &Lab) -> BTreeMap<String, Value> {
    eventually("the statuses follow the sessions", || {
        let stored = stored_objects(lab);
        let mut statuses = stored.iter().filter(|(name, _)| name.starts_with("ServiceBGPStatus"));
        ensure!(statuses.all(|(_, kept)| kept[3]["peers"][0].is_string()), "{stored:?}");
        Ok(stored)
    })
}

/// What users wrote, and what the daemons stored on their behalf.
fn stored_objects(lab: &Lab) -> BTreeMap<String, Value> {
    let kinds = [
        "IPAddressPool",
        "L2Advertisement",
        "BGPAdvertisement",
        "BGPPeer",
        "BFDProfile",
        "ServiceL2Status",
        "ServiceBGPStatus",
        "Secret",
    ];
    let lists = kinds.map(|kind| (kind, NAMESPACE)).into_iter().chain([("Service", "default")]);
    let objects = lists.flat_map(|(kind, namespace)| {
        let objects = lab.list(kind, namespace, "").unwrap();
        assert!(!objects.is_empty(), "there is no {kind}");
        objects.into_iter().map(move |object| {
            let Value::Object(metadata) = &object["metadata"] else { panic!("{object}") };
            let mut annotations =
                metadata.get("annotations").filter(|_| kind == "Service").cloned();
            // The one addition, which is checked by itself.
            annotations
                .iter_mut()
                .flat_map(Value::as_object_mut)
                .for_each(|all| drop(all.remove(FOR_BACKUPS)));
            let kept = json!([
                metadata["uid"],
                annotations,
                object["spec"],
                object["status"],
                object["data"]
            ]);
            (format!("{kind} {}", metadata["name"]), kept)
        })
    });
    objects.collect()
}
