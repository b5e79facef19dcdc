//! Moving over from the stand-in for MetalLB in `metallb/`, and back.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, eventually, manual, repository};
use serde_json::{Value, json};

use crate::user::{OURS, User, text};

const PAGE: &str = "migration.md";

#[test]
#[ignore = "needs root"]
fn from_the_manifest_and_back() {
    let user = with_metallb(
        "helm template metallb metallb/metallb --set manifest=true,global.webhooks=$WEBHOOKS >metallb.yaml
         kubectl apply -f metallb.yaml",
    );
    there_and_back(&user, "From the manifest", "Back to the manifest");

    // The backup brings back what deleting MetalLB's CRDs would take.
    let specs = || configuration(&user).into_values().map(|(_, spec)| spec).collect::<Vec<_>>();
    let before = specs();
    user.follow(PAGE, "4. Take over the CRDs");
    user.shell(
        "kubectl delete -f metallb-configuration.yaml
         kubectl create -f metallb-configuration.yaml",
    );
    assert_eq!(specs(), before);
}

#[test]
#[ignore = "needs root"]
fn from_helm_and_back() {
    let user = with_metallb(
        "helm upgrade --install metallb metallb/metallb -n metallb-system \
           --set speaker.logLevel=debug,speaker.frr.enabled=false,global.webhooks=$WEBHOOKS",
    );
    user.apply_json(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "metallb-memberlist", "namespace": NAMESPACE},
        "stringData": {"secretkey": "a key that MetalLB's controller made"},
    }))
    .unwrap();
    there_and_back(&user, "From Helm", "Back to Helm");
}

/// A cluster where the stand-in has configuration, Services with addresses, and dead webhooks.
fn with_metallb(install: &str) -> User {
    let user = User::new();
    let stand_in = repository().join("tests/tests/packaging/metallb");
    user.shell(&format!(
        "mkdir metallb; cp -r '{}' metallb/
         WEBHOOKS=false; {install}",
        stand_in.display()
    ));
    // It fails at once for a CRD that has no conditions yet.
    eventually("the CRDs are established", || {
        user.try_shell("kubectl wait --for=condition=Established crds --all").result()
    });
    user.apply(include_str!("metallb/configuration.yaml"));
    for (name, addresses, changes) in services() {
        user.apply_web_service(name, changes);
        let ingress: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
        user.patch("Service", "default", name, status);
    }
    user.shell(&format!("WEBHOOKS=true; {install}"));
    eventually("the dead webhook refuses changes", || {
        let script = "kubectl -n metallb-system label --dry-run=server ipaddresspool lan a=b";
        let output = user.try_shell(script);
        ensure!(output.stderr.contains("failed calling webhook"), "{output:?}");
        Ok(())
    });
    user
}

fn there_and_back(user: &User, there: &str, back: &str) {
    let before = configuration(user);
    user.follow(PAGE, "1. Check");

    // Someone who pastes the commands goes on past an error. While a node cannot pull, they must
    // delete nothing.
    let steps = ["2. Try the image", "3. Back up and protect", "4. Take over the CRDs", there];
    let pasted = steps.map(|step| manual::section(PAGE, step, "sh")).concat();
    let metallb = || {
        ["DaemonSet", "Deployment", "Service", "ValidatingWebhookConfiguration"]
            .map(|kind| user.names(kind, ""))
    };
    let running = metallb();
    user.block_registry("n2");
    let refused =
        user.try_shell(&format!("set +e\n{}", pasted.replace("/lodestone\n", "/unpulled\n")));
    assert!(refused.stderr.contains("node n2 cannot pull it"), "{refused:?}");
    assert_eq!(metallb(), running);
    user.heal();

    // Nor does a trial count that ran on another cluster, or whose manifest is gone.
    for (file, text) in [("staged-for", "the UID of another cluster"), ("lodestone.yaml", "")] {
        user.follow(PAGE, steps[0]);
        user.save(&format!("target/{file}"), text);
        let rest = steps[2..].iter().map(|step| manual::section(PAGE, step, "sh"));
        let refused = user.try_shell(&format!("set +e\n{}", String::from_iter(rest)));
        assert!(refused.stderr.contains("make stage"), "{refused:?}");
        assert_eq!(metallb(), running);
    }

    user.shell(&pasted);
    assert_eq!(user.names("Pod", ""), user.names("Pod", OURS), "MetalLB still runs");
    for account in ["speaker", "metallb-speaker"] {
        let account = format!("system:serviceaccount:{NAMESPACE}:{account}");
        let question = format!("kubectl -n {NAMESPACE} auth can-i list secrets --as {account}");
        assert_eq!(user.try_shell(&question).stdout.trim(), "no");
    }

    // Once a newcomer has its address, the allocator has been through the others.
    user.apply_web_service("newcomer", json!({}));
    assert_eq!(user.await_addresses("newcomer", 1)[0].to_string(), "198.18.16.2");
    assert_addresses_are_kept(user);
    for (_, addresses, _) in services() {
        addresses.iter().for_each(|address| user.await_page(address.parse().unwrap()));
    }
    eventually("the status is clean", || {
        let status = user.follow(PAGE, "6. Verify");
        ensure!(status.starts_with("No problems."), "{status}");
        Ok(())
    });
    assert_eq!(configuration(user), before);
    user.shell(
        "kubectl -n metallb-system get bgppeers.v1beta1.metallb.io router
         kubectl -n metallb-system label ipaddresspool lan edited=yes",
    );

    // No kubelet ends the Pod of a node that is down, and nothing may wait for that.
    let pods = user.list("Pod", NAMESPACE, OURS).unwrap();
    let speaker = pods.iter().find(|pod| pod["spec"]["hostNetwork"] == true).unwrap();
    let (labels, owners) =
        (&speaker["metadata"]["labels"], &speaker["metadata"]["ownerReferences"]);
    user.apply("{apiVersion: v1, kind: Node, metadata: {name: down}}");
    user.apply_json(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "stranded", "namespace": NAMESPACE, "labels": labels, "ownerReferences": owners},
        "spec": {"nodeName": "down", "containers": [{"name": "speaker", "image": "none"}]},
    }))
    .unwrap();
    user.follow(PAGE, back);
    user.shell("kubectl -n metallb-system delete pod stranded --force; kubectl delete node down");
    assert!(user.names("Pod", OURS).is_empty(), "Lodestone still runs");
    assert_eq!(user.names("DaemonSet", "").len(), 1);
    let peers = user.get("CustomResourceDefinition", "", "bgppeers.metallb.io").unwrap();
    assert_eq!(peers["spec"]["conversion"]["strategy"], "Webhook");
    assert_addresses_are_kept(user);
    assert_eq!(configuration(user), before);
}

/// None of these has the address that a fresh allocation would give it.
fn services() -> [(&'static str, &'static [&'static str], Value); 4] {
    let sharing = |port: u16| {
        json!({
            "metadata": {"annotations": {"metallb.universe.tf/allow-shared-ip": "key"}},
            "spec": {"ports": [{"port": port, "targetPort": 8080}]},
        })
    };
    let dual = json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}});
    [
        ("dual", &["198.18.16.9", "2001:db8::1:9"], dual),
        ("shared-80", &["198.18.16.5"], sharing(80)),
        ("shared-81", &["198.18.16.5"], sharing(81)),
        ("youngest", &["198.18.16.1"], json!({"spec": {"externalTrafficPolicy": "Local"}})),
    ]
}

#[track_caller]
fn assert_addresses_are_kept(user: &User) {
    for (name, addresses, _) in services() {
        let expected: Vec<IpAddr> = addresses.iter().map(|text| text.parse().unwrap()).collect();
        assert_eq!(user.addresses("default", name).unwrap(), expected, "{name}");
    }
}

/// The UID and the spec of each configuration object.
fn configuration(user: &User) -> BTreeMap<String, (Value, Value)> {
    let kinds = [
        "IPAddressPool",
        "L2Advertisement",
        "BGPAdvertisement",
        "BGPPeer",
        "BFDProfile",
        "Community",
    ];
    let objects = kinds.into_iter().flat_map(|kind| {
        let objects = user.list(kind, NAMESPACE, "").unwrap();
        assert!(!objects.is_empty(), "no {kind} is left");
        objects.into_iter().map(move |mut object| {
            let name = format!("{kind}/{}", text(&object["metadata"]["name"]));
            // Lodestone's CRDs show an absent spec as an empty one.
            let spec = json!(object["spec"].as_object().cloned().unwrap_or_default());
            (name, (object["metadata"]["uid"].take(), spec))
        })
    });
    objects.collect()
}
