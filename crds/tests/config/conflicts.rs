use lodestone_crds::InEffect::{Current, LastAccepted, Nothing};
use lodestone_crds::Kind::{BFDProfile, BGPAdvertisement, BGPPeer, Community, IPAddressPool};
use proptest::prelude::*;

use crate::{Cluster, labels};

#[test]
fn with_no_status_at_all_the_older_pool_wins() {
    let mut cluster = Cluster::default();
    cluster.pool("old", "192.0.2.0/24").pool("new", "192.0.2.128/25").pool("other", "198.51.100.1");
    cluster.assert_fault(
        IPAddressPool,
        "new",
        Nothing,
        "overlaps IPAddressPool old at 192.0.2.128/25",
    );
    assert_eq!(cluster.compile().pools.len(), 2);
}

#[test]
fn an_older_pool_that_grows_yields_to_an_accepted_one_until_it_is_fixed() {
    let mut cluster = Cluster::default();
    cluster.pool("old", "192.0.2.0/25").pool("new", "192.0.2.128/25").record();
    let before = cluster.compile().pools;
    cluster.pool("old", "192.0.2.0/24");
    assert_eq!(cluster.record(), 1);
    cluster.assert_fault(IPAddressPool, "old", LastAccepted, "\"192.0.2.0/24\"");
    assert_eq!(cluster.compile().pools, before);
    assert_eq!(cluster.record(), 0);
    cluster.objects.pools.retain(|pool| pool.name() == "old");
    cluster.assert_valid();
}

#[test]
fn two_pools_can_trade_addresses_one_edit_after_the_other() {
    let mut cluster = Cluster::default();
    cluster.pool("a", "192.0.2.1").pool("b", "192.0.2.2").record();
    cluster.pool("a", "192.0.2.2").record();
    cluster.assert_fault(IPAddressPool, "a", LastAccepted, "overlaps");
    cluster.pool("b", "192.0.2.1").assert_valid();
}

#[test]
fn a_pool_that_lost_to_a_loser_is_restored() {
    let mut cluster = Cluster::default();
    cluster.pool("a", "192.0.2.1").pool("b", "192.0.2.2").pool("c", "192.0.2.3").record();
    // `a` fails and so keeps .1, for which `b` then fails, which leaves .9 to `d`.
    cluster.pool("a", "192.0.2.3").pool("b", "192.0.2.1, 192.0.2.9").pool("d", "192.0.2.9");
    let in_effect: Vec<_> = cluster.compile().verdicts.iter().map(|v| v.in_effect).collect();
    assert_eq!(in_effect, [LastAccepted, LastAccepted, Current, Current]);
}

#[test]
fn of_a_pool_and_an_aggregate_the_one_that_changed_yields() {
    let mut cluster = Cluster::default();
    cluster
        .pool("p", "192.0.2.0/24")
        .apply(BGPAdvertisement, "a", "aggregationLength: 24")
        .record();
    let mut shrunk = cluster.clone();
    shrunk.pool("p", "192.0.2.10-192.0.2.20").assert_fault(IPAddressPool, "p", LastAccepted, "/30");
    shrunk.apply(BGPAdvertisement, "a", "aggregationLength: 30").assert_valid();
    cluster.apply(BGPAdvertisement, "a", "aggregationLength: 23");
    cluster.assert_fault(BGPAdvertisement, "a", LastAccepted, "spec.aggregationLength");
}

#[test]
fn preferences_conflict_only_on_one_route_to_one_peer_from_one_node() {
    let conflicts = |first: &str, second: &str| {
        let mut cluster = Cluster::default();
        cluster.pool("p", "192.0.2.0/24").apply(BGPAdvertisement, "a", &format!("{{{first}}}"));
        cluster.apply(BGPAdvertisement, "b", &format!("{{localPref: 200, {second}}}"));
        cluster.verdict(BGPAdvertisement, "b").fault.is_some()
    };
    assert!(conflicts("", ""));
    assert!(conflicts("peers: [r, s]", "peers: [s]"));
    assert!(conflicts("", "peers: [s], aggregationLengthV6: 64"));
    assert!(conflicts("", "nodeSelectors: [{matchLabels: {a: b}}]"));
    assert!(!conflicts("localPref: 200", ""));
    assert!(!conflicts("peers: [r]", "peers: [s]"));
    assert!(!conflicts("", "aggregationLength: 24"));
    assert!(!conflicts("ipAddressPools: [other]", ""));
    assert!(!conflicts("serviceSelectors: [{}]", ""));
}

#[test]
fn a_conflict_made_by_labelling_a_node_is_reported_and_withdraws_nothing() {
    let mut cluster = Cluster { nodes: Some(vec![labels(&[("a", "")])]), ..Cluster::default() };
    cluster.pool("p", "192.0.2.0/24");
    cluster.apply(BGPAdvertisement, "a", "nodeSelectors: [{matchLabels: {a: ''}}]");
    cluster.apply(BGPAdvertisement, "b", "{localPref: 9, nodeSelectors: [{matchLabels: {b: ''}}]}");
    cluster.record();
    cluster.assert_valid();
    cluster.nodes = Some(vec![labels(&[("a", ""), ("b", "")])]);
    cluster.assert_fault(BGPAdvertisement, "b", Current, "different localPref");
    assert_eq!(cluster.compile().bgp_advertisements.len(), 2);
}

#[test]
fn turning_echo_on_under_ipv6_routes_leaves_the_peer_as_it_was() {
    let mut cluster = Cluster::default();
    cluster.pool("p", "'2001:db8::/120'").apply(BGPAdvertisement, "a", "{}");
    cluster.apply(BGPPeer, "r", "{myASN: 1, peerASN: 2, interface: eth0, bfdProfile: f}");
    cluster.apply(BFDProfile, "f", "{}").record();
    cluster.apply(BFDProfile, "f", "echoMode: true");
    cluster.assert_fault(BGPPeer, "r", LastAccepted, "echoMode");
    assert!(!cluster.compile().peers[0].bfd.unwrap().echo_mode);
}

#[test]
fn an_alias_belongs_to_the_community_that_had_it_first() {
    let mut cluster = Cluster::default();
    cluster.apply(Community, "z", "communities: [{name: gold, value: '1:1'}]");
    cluster.apply(Community, "a", "communities: [{name: gold, value: '1:2'}]");
    cluster.assert_fault(Community, "a", Nothing, "already defined by Community z");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    /// Random edits of five pools, some of them invalid, with the allocator sometimes down.
    #[test]
    fn edits_never_harm_an_accepted_pool(
        edits in prop::collection::vec((0..5u8, 0..30u8, 0..8u8, any::<bool>()), 1..25),
    ) {
        let mut cluster = Cluster::default();
        for (name, first, size, recorded) in edits {
            let range = format!("192.0.2.{}-192.0.2.{}", first + 1, first + size);
            let config = cluster.pool(&format!("p{name}"), &range).compile();

            for pool in &cluster.objects.pools {
                let verdict = config.verdict(IPAddressPool, pool.name()).unwrap();
                prop_assert_eq!(verdict.fault.is_none(), verdict.in_effect == Current);
                if let Some(accepted) = &pool.status.accepted_spec {
                    prop_assert_ne!(verdict.in_effect, Nothing);
                    prop_assert!(*accepted != serde_json::json!(pool.spec) || verdict.fault.is_none());
                }
            }
            for host in 0..40 {
                let address = [192, 0, 2, host].into();
                let mut owners = config.pools.iter().filter(|pool| pool.contains(address));
                prop_assert_eq!((owners.next(), owners.next()), (config.pool_of(address), None));
            }
            let mut reversed = cluster.clone();
            reversed.objects.pools.reverse();
            prop_assert_eq!(&reversed.compile(), &config);
            if recorded {
                prop_assert!((0..5).any(|_| cluster.record() == 0), "the statuses never settle");
            }
        }
    }
}
