//! Conditions, statuses, events and metrics.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, Output, binary, eventually};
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
    let _allocator = speakers::start_allocator(&lab);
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
fn a_condition_goes_with_the_type_even_if_the_api_server_or_the_speaker_is_away() {
    let lab = cluster_of(&["h1"]);
    let speaker = speakers::start(&lab, ["h1"], &[]);
    for (name, address) in [("first", "198.18.16.1"), ("second", "198.18.16.2")] {
        serve(&lab, name, address);
    }
    let _allocator = speakers::start_allocator(&lab);
    for name in ["first", "second"] {
        await_condition(&lab, name, Some("NoAdvertisement"));
    }

    // The speaker has seen the change by then, and acts on it two seconds after it.
    make_cluster_ip(&lab, "first");
    sleep(Duration::from_millis(800));
    lab.stop("apiserver");
    sleep(Duration::from_secs(2));
    lab.start_again("apiserver");
    await_condition(&lab, "first", None);

    drop(speaker);
    make_cluster_ip(&lab, "second");
    let _speaker = speakers::start(&lab, ["h1"], &[]);
    await_condition(&lab, "second", None);
}

#[test]
#[ignore = "needs the lab"]
fn a_service_that_bgp_has_no_route_for_says_why() {
    let lab = cluster_of(&["h1"]);
    let _h1 = speakers::start(&lab, ["h1"], &[]);
    lab.apply_configuration("BGPAdvertisement", "all", json!({}));
    serve(&lab, "site", "198.18.16.1");
    let _allocator = speakers::start_allocator(&lab);
    assert!(await_condition(&lab, "site", Some("NoPeer")).contains("no BGPPeer selects"));
    apply_peer(&lab, "2001:db8::1");
    await_condition(&lab, "site", Some("WrongFamily"));
    // Nothing speaks BGP there.
    apply_peer(&lab, "198.18.0.1");
    await_condition(&lab, "site", Some("SessionsDown"));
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
    let _allocator = speakers::start_allocator(&lab);
    for (label, reason) in [(None, "NoEligibleNode"), (Some("yes"), "SessionsDown")].repeat(2) {
        lab.patch("Node", "", "h1", json!({"metadata": {"labels": {"routes": label}}}));
        await_condition(&lab, "site", Some(reason));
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

    let metrics = || lab.http_get("h1", ([127, 0, 0, 1], 7472), "/metrics");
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

#[test]
#[ignore = "needs the lab"]
fn a_speaker_whose_port_is_taken_announces_and_says_so_until_it_is_free() {
    let lab = cluster_of(&["h1"]);
    let other_program = lab.on("h1", || UdpSocket::bind("[::]:7946")).unwrap();
    lab.start_frr(None);
    lab.apply_configuration("BGPAdvertisement", "all", json!({}));
    apply_peer(&lab, "198.18.0.1");
    let [speaker] = speakers::start(&lab, ["h1"], &[]);

    serve(&lab, "site", "198.18.200.1");
    eventually("the router has the route", || {
        let route = lab.run("router", "ip route show 198.18.200.1");
        ensure!(route.contains(&format!("via {}", lab.ipv4("h1"))), "{route}");
        Ok(())
    });
    let _allocator = speakers::start_allocator(&lab);
    set_endpoint(&lab, "site", false);
    await_condition(&lab, "site", Some("NoEndpoints"));

    let fault = "cannot listen on UDP port 7946";
    assert!(speaker.log().contains(fault), "{}", speaker.log());
    let await_fault = |expected: bool| {
        eventually("the report and the command agree on the fault", || {
            let state = lab.get("ConfigurationState", NAMESPACE, "speaker-h1")?;
            let reported = state["status"]["layer2"]["fault"].to_string();
            for said in [reported, lodestone(&lab, &["status"]).result()?] {
                ensure!(said.contains(fault) == expected, "{said}");
            }
            Ok(())
        })
    };
    await_fault(true);
    drop(other_program);
    await_fault(false);
    lab.stop("frr");
}

#[test]
#[ignore = "needs the lab"]
fn rebalance_moves_services_that_a_later_sharer_joins_as_one() {
    let lab = cluster_of(&["h1", "h2"]);
    let _h2 = speakers::start(&lab, ["h2"], &[]);
    advertise(&lab, json!({}));
    // The hashes rank h1 first for the older address, and h2 for the younger.
    let names = ["a-old", "b-young", "c-both"];
    let addresses = [serve(&lab, names[0], "2001:db8::1:2"), serve(&lab, names[1], "198.18.16.1")];
    serve(&lab, names[2], "198.18.16.1");
    let ingress = json!([{"ip": addresses[1]}, {"ip": addresses[0]}]);
    lab.patch(
        "Service",
        "default",
        names[2],
        json!({"status": {"loadBalancer": {"ingress": ingress}}}),
    );
    for name in names {
        await_status(&lab, name, "h2");
    }
    let _h1 = speakers::start(&lab, ["h1"], &[]);

    let plan = eventually("a move is planned", || {
        let plan = lodestone(&lab, &["rebalance", "--dry-run"]).result()?;
        ensure!(plan.contains("would move"), "{plan}");
        Ok(plan)
    });
    assert_eq!(plan.matches("h2     h1   would move").count(), 3, "{plan}");
    eventually("they move", || lodestone(&lab, &["rebalance", "--timeout", "5s"]).result());
    for address in addresses {
        await_owner(&lab, address, |owner| owner == "h1");
    }
    assert!(lodestone(&lab, &["rebalance"]).unwrap().starts_with("Nothing to move"));
    eventually("the requests are acknowledged", || {
        for name in names {
            let annotations = &status(&lab, name)?["metadata"]["annotations"];
            ensure!(annotations["lodestone.io/rebalance"].is_null(), "{name} has {annotations}");
        }
        Ok(())
    });
}

fn lodestone(lab: &Lab, arguments: &[&str]) -> Output {
    Output::of(lab.command("cp", binary()).args(arguments), "")
}

fn apply_peer(lab: &Lab, address: &str) {
    let spec = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address});
    lab.apply_configuration("BGPPeer", "router", spec);
}

fn make_cluster_ip(lab: &Lab, service: &str) {
    let spec = json!({"type": "ClusterIP", "allocateLoadBalancerNodePorts": null, "externalTrafficPolicy": null});
    lab.patch("Service", "default", service, json!({"spec": spec}));
}
