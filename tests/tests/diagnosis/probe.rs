//! `explain --probe` finds what lies between the client and the node.

use lodestone_tests::speakers::Tweak;
use lodestone_tests::{Output, binary, eventually};
use serde_json::json;

use crate::{await_well, layer2};

const PROBE: &[&str] = &["site", "--probe"];

#[test]
#[ignore = "needs root"]
fn it_says_which_step_failed_and_sends_only_a_few_packets_to_the_service() {
    let (lab, _) = layer2("198.18.16.9/32");
    lab.apply_layer2_pool("lan", &["198.18.16.9/32", "2001:db8::1:9/128"]);
    let patch = |spec| lab.patch("Service", "default", "site", json!({"spec": spec}));
    patch(json!({"ipFamilyPolicy": "RequireDualStack"}));
    let addresses = lab.await_addresses("site", 2);
    await_well(&lab);
    for address in &addresses {
        eventually("it is served", || lab.fetch("client", *address));
    }

    let counters =
        "table netdev tally { chain out { type filter hook egress device eth0 priority 0;
        ip daddr 198.18.0.2 accept; arp operation reply accept; arp daddr ip 198.18.0.0/24 accept
        icmpv6 type != nd-neighbor-solicit accept
        ip daddr 198.18.16.9 counter accept; ip6 daddr 2001:db8::1:9 counter accept
        arp daddr ip 198.18.16.9 counter accept; icmpv6 type nd-neighbor-solicit counter accept
        counter comment stray; }; }";
    let tally =
        Tweak::new(&lab, "client", &format!("nft '{counters}'"), "nft delete table netdev tally");
    let said = lab.lodestone("client", &[&["explain"], PROBE].concat()).unwrap();
    let counted = lab.run("client", "nft list table netdev tally");
    drop(tally);
    let holder = lab.owner(addresses[0]).unwrap();
    for address in &addresses {
        assert!(
            said.contains(&format!(
                "{holder} ({}) answers for {address} on eth0",
                mac(&lab, &holder)
            )),
            "{said}"
        );
        assert!(said.contains(&format!("Connected to {address} port 80, 7")), "{said}");
    }
    let counts = counted.split("counter packets ").skip(1);
    let counts =
        Vec::from_iter(counts.map(|it| it.split(' ').next().unwrap().parse::<u32>().unwrap()));
    assert!(counts[..4].iter().all(|it| (1..20).contains(it)) && counts[4] == 0, "{counted}");

    let mut unprivileged = lab.command("client", "setpriv");
    unprivileged.args(["--bounding-set=-net_raw", binary(), "explain"]).args(PROBE);
    let said = Output::of(&mut unprivileged, "").unwrap();
    assert!(said.contains("run it as root") && said.contains("Connected to"), "{said}");
    lab.await_finding("n1", PROBE, "unknown probe", "This host is the node n1");

    let isolation = lab.drop_at_switch("isolation", &["iifname client arp daddr ip 198.18.16.9"]);
    lab.await_finding("client", PROBE, "error probe ARP", "on another VLAN");
    drop(isolation);
    let firewall = lab.drop_at_switch("firewall", &["tcp dport 7"]);
    let finding = lab.await_finding("client", PROBE, "error probe TCP", "though a host is reached");
    assert!(finding.contains("198.18.16.9 port 7 gave no answer"), "{finding}");
    drop(firewall);
    patch(json!({"ports": [{"name": "http", "port": 80, "targetPort": 8081}]}));
    lab.await_finding("far", PROBE, "error probe TCP", "does not listen on the targetPort");
    patch(json!({"loadBalancerSourceRanges": ["198.18.0.0/18"]}));
    lab.await_finding("far", PROBE, "error probe TCP", "does not admit this host, 198.19.255.100");
}

fn mac(lab: &lodestone_tests::Lab, host: &str) -> String {
    lab.mac(host).map(|octet| format!("{octet:02x}")).join(":")
}
