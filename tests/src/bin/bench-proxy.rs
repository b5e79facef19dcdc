//! What a proxy that loses its rules costs, and the rollout of a `Local` application.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the lab needs Linux");
}

#[cfg(target_os = "linux")]
fn main() {
    linux::run();
}

#[cfg(target_os = "linux")]
mod linux {
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use lodestone_tests::bench::{Row, median, run_part, seconds};
    use lodestone_tests::{Application, Install, Lab, Options, eventually};
    use serde_json::json;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Protocol {
        Layer2,
        Bgp,
    }

    pub(super) fn run() {
        let lab = Lab::start(Options::nodes(3));
        lab.install(&Install::default());
        lab.deploy_web();
        for (protocol, name) in [(Protocol::Layer2, "Layer 2"), (Protocol::Bgp, "BGP")] {
            lab.reset();
            announce_by(&lab, protocol);
            run_part(("rules", protocol), || lost_rules(&lab, protocol, name));
            run_part(("rollouts", protocol), || rollouts(&lab, name));
        }
    }

    fn announce_by(lab: &Lab, protocol: Protocol) {
        if protocol == Protocol::Layer2 {
            return lab.apply_layer2_pool("lan", &["198.18.16.0/24", "2001:db8::1:100/120"]);
        }
        lab.start_frr(None);
        for (name, address) in [("four", "198.18.0.1"), ("six", "2001:db8::1")] {
            let peer = json!({"myASN": 64512, "peerASN": 64500, "peerAddress": address});
            lab.apply_configuration("BGPPeer", name, peer);
        }
        lab.apply_configuration("BGPAdvertisement", "all", json!({}));
        lab.apply_pool("routed", &["198.18.128.0/24", "2001:db8:b::100/120"]);
    }

    fn lost_rules(lab: &Lab, protocol: Protocol, name: &str) {
        lab.apply_web_service("site", json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}));
        let address = lab.await_addresses("site", 2)[0];
        let times = Vec::from_iter((0..5).map(|round| {
            eventually("the Service is served", || lab.fetch("far", address));
            // Each flush comes at another point between two probes.
            sleep(Duration::from_millis(4000 + round * 200));
            let node = match protocol {
                Protocol::Layer2 => eventually("a node answers", || lab.owner(address)),
                Protocol::Bgp => format!("n{}", round % 3 + 1),
            };
            let (prober, start) = (lab.probe("far", address), Instant::now());
            lab.run(&node, "nft flush ruleset");
            sleep(Duration::from_secs(8));
            let mut attempts = prober.finish().attempts.into_iter();
            let last = attempts.rfind(|it| it.outcome.is_err()).expect("some connections fail");
            lab.restart_kube_proxy(&node);
            last.started - start
        }));
        let worst = *times.iter().max().expect("five");
        Row {
            measure: &format!("{name}: a node's rules are flushed, until no connection fails"),
            lodestone: &format!(
                "median {}, worst of 5 {}",
                seconds(median(&times)),
                seconds(worst)
            ),
            baseline: "",
            target: "5 s",
            met: worst <= Duration::from_secs(5),
        }
        .print();
    }

    fn rollouts(lab: &Lab, name: &str) {
        let application = Application::start(lab, &["n1"], 6);
        let probers = Vec::from_iter(application.addresses.iter().map(|&it| lab.probe("far", it)));
        let (mut from, mut broken) = ("n1", 0);
        for node in ["n2", "n3", "n1"].repeat(2) {
            let held = lab.hold_connections("far", application.addresses[0], 10);
            application.roll_to(&[node]);
            application.await_termination(from);
            sleep(Duration::from_secs(3));
            broken += held.finish();
            application.await_pods(1);
            from = node;
        }
        for nodes in [["n1", "n2"], ["n2", "n3"], ["n3", "n1"]] {
            application.roll_to(&nodes);
            application.await_pods(2);
        }
        let probes = Vec::from_iter(probers.into_iter().map(|it| it.finish()));
        let lost: usize = probes.iter().map(|it| it.lost()).sum();
        let opened: usize = probes.iter().map(|it| it.attempts.len()).sum();
        Row {
            measure: &format!("{name}: nine rollouts of a `Local` application"),
            lodestone: &format!("{broken} of 60 connections broken, {lost} of {opened} lost"),
            baseline: "",
            target: "none",
            met: broken + lost == 0,
        }
        .print();
    }
}
