//! Conditions, statuses, events and metrics.

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, eventually};
use serde_json::json;

use crate::speakers::{
    self, advertise, await_condition, await_events, await_owner, await_status, cluster_of, serve,
    set_endpoint, status,
};

#[test]
#[ignore = "needs the lab"]
fn a_service_that_nobody_announces_says_why_until_somebody_does() {
    let lab = cluster_of(&["h1", "h2"]);
    let _speakers = speakers::start(&lab, ["h1", "h2"], &[]);
    let address = serve(&lab, "site", "198.18.16.1");
    assert!(await_condition(&lab, "site", Some("NoAdvertisement")).contains("pool lan"));
    let mark = |value| {
        lab.patch(
            "IPAddressPool",
            NAMESPACE,
            "lan",
            json!({"metadata": {"annotations": {"lodestone.io/announced-by": value}}}),
        )
    };
    mark(Some("calico"));
    await_condition(&lab, "site", None);
    mark(None);

    advertise(&lab, json!({}));
    await_status(&lab, "site", &await_owner(&lab, address, |_| true));
    for node in ["h1", "h2"] {
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
        lab.patch("Node", "", node, json!({"metadata": {"labels": labels}}));
    }
    assert!(await_condition(&lab, "site", Some("NoEligibleNode")).contains("--ignore-exclude-lb"));
    eventually("the status goes", || {
        status(&lab, "site").err().ok_or(anyhow::anyhow!("it is there"))
    });
    set_endpoint(&lab, "site", false);
    await_condition(&lab, "site", Some("NoEndpoints"));
    make_cluster_ip(&lab, "site");
    await_condition(&lab, "site", None);
}

#[test]
#[ignore = "needs the lab"]
fn a_service_that_bgp_has_no_route_for_says_why() {
    let lab = cluster_of(&["h1"]);
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    lab.apply_configuration("BGPAdvertisement", "all", json!({}));
    serve(&lab, "site", "198.18.16.1");
    assert!(await_condition(&lab, "site", Some("NoPeer")).contains("no BGPPeer selects"));
    apply_peer(&lab, "2001:db8::1");
    await_condition(&lab, "site", Some("WrongFamily"));
    apply_peer(&lab, "198.18.0.1");
    await_condition(&lab, "site", None);
}

#[test]
#[ignore = "needs the lab"]
fn the_condition_of_a_service_that_only_bgp_announces_follows_the_nodes() {
    let lab = cluster_of(&["h1"]);
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    let selectors = json!({"nodeSelectors": [{"matchLabels": {"routes": "yes"}}]});
    lab.apply_configuration("BGPAdvertisement", "some", selectors);
    apply_peer(&lab, "198.18.0.1");
    serve(&lab, "site", "198.18.16.1");
    for (label, reason) in [(None, Some("NoEligibleNode")), (Some("yes"), None)].repeat(2) {
        lab.patch("Node", "", "h1", json!({"metadata": {"labels": {"routes": label}}}));
        await_condition(&lab, "site", reason);
    }
}

#[test]
#[ignore = "needs the lab"]
fn an_announcement_has_a_status_one_event_and_series_that_go_with_it() {
    let lab = cluster_of(&["h1"]);
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    advertise(&lab, json!({}));
    let address = serve(&lab, "site", "198.18.16.1");
    await_owner(&lab, address, |_| true);
    let first = await_status(&lab, "site", "h1");
    assert_eq!(
        [&first["serviceName"], &first["serviceNamespace"], &first["mac"]],
        ["site", "default", "02:00:00:00:00:15"]
    );
    lab.delete("ServiceL2Status", NAMESPACE, "l2-default.site");
    assert_eq!(await_status(&lab, "site", "h1"), first);
    assert_eq!(
        await_events(&lab, "site", "nodeAssigned", 1),
        [r#"announcing from node "h1" with protocol "layer2""#]
    );

    let metrics = || lab.http_get("cp", (lab.ipv4("h1"), 7472), "/metrics");
    let page = metrics().unwrap();
    for name in ["requests_received", "responses_sent", "gratuitous_sent"] {
        let series = format!("metallb_layer2_{name}{{ip=\"{address}\"}} ");
        assert!(
            page.lines().any(|line| line.strip_prefix(&series).is_some_and(|value| value != "0")),
            "{page}"
        );
    }
    assert!(page.contains(
        r#"metallb_speaker_announced{service="default/site",protocol="layer2",node="h1","#
    ));

    lab.delete("Service", "default", "site");
    eventually("nothing is left of the Service", || {
        ensure!(status(&lab, "site").is_err() && !metrics()?.contains("198.18.16.1"));
        Ok(())
    });
    assert!(lab.answerers(address).is_empty());
}

fn apply_peer(lab: &Lab, address: &str) {
    let spec = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address});
    lab.apply_configuration("BGPPeer", "router", spec);
}

fn make_cluster_ip(lab: &Lab, service: &str) {
    let spec = json!({"type": "ClusterIP", "allocateLoadBalancerNodePorts": null, "externalTrafficPolicy": null});
    lab.patch("Service", "default", service, json!({"spec": spec}));
}
