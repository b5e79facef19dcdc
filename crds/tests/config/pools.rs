use std::net::{IpAddr, Ipv4Addr};

use lodestone_crds::address::SpellingError;
use lodestone_crds::{AddressRange, Family, InEffect, Kind, Pool};
use proptest::prelude::*;

use crate::{Cluster, labels};

fn pool(spec: &str) -> Pool {
    Cluster::default().apply(Kind::IPAddressPool, "p", spec).compile().pools.remove(0)
}

#[test]
fn every_spelling_reads_as_its_canonical_form() {
    for (text, canonical) in [
        ("192.0.2.77/24", "192.0.2.0/24"),
        (" 192.0.2.0/24\t", "192.0.2.0/24"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("192.0.2.10 - 192.0.2.20", "192.0.2.10-192.0.2.20"),
        ("192.0.2.8-192.0.2.15", "192.0.2.8/29"),
        ("2001:0DB8:0::/120", "2001:db8::/120"),
        ("::/0", "::/0"),
        ("0.0.0.0/0", "0.0.0.0/0"),
    ] {
        assert_eq!(text.parse::<AddressRange>().unwrap().to_string(), canonical);
    }
}

#[test]
fn each_misspelling_has_its_own_cause() {
    for (text, error) in [
        ("192.0.2.10-20", SpellingError::Address),
        ("192.0.02.1", SpellingError::Address),
        ("fe80::1%eth0", SpellingError::Address),
        ("", SpellingError::Address),
        ("192.0.2.20-192.0.2.10", SpellingError::Descending),
        ("192.0.2.1-2001:db8::1", SpellingError::MixedFamilies),
        ("192.0.2.0/25-192.0.2.200", SpellingError::BlockInRange),
        ("192.0.2.1,192.0.2.2", SpellingError::List),
        ("192.0.2.0/33", SpellingError::PrefixLength(32)),
        ("192.0.2.0/+24", SpellingError::PrefixLength(32)),
        ("::ffff:192.0.2.0/120", SpellingError::Mapped),
    ] {
        assert_eq!(text.parse::<AddressRange>(), Err(error), "{text}");
    }
}

#[test]
fn a_pool_may_not_overlap_itself() {
    let mut cluster = Cluster::default();
    cluster.pool("p", "192.0.2.0/24, 198.51.100.1, 192.0.2.9");
    let text = "spec.addresses[2]: \"192.0.2.9\" overlaps \"192.0.2.0/24\"";
    cluster.assert_fault(Kind::IPAddressPool, "p", InEffect::Nothing, text);
}

#[test]
fn capacity_is_never_negative() {
    let buggy = pool("{addresses: [192.0.2.0/32, 192.0.2.255/32], avoidBuggyIPs: true}");
    assert_eq!(buggy.capacity(Family::V4), 0);
    let huge = pool("addresses: ['2001:db8::/66', '2001:db8:1::/120']");
    assert_eq!((huge.capacity(Family::V4), huge.capacity(Family::V6)), (0, i64::MAX));
    assert_eq!(pool("addresses: ['::/0']").capacity(Family::V6), i64::MAX);
    assert_eq!(pool("addresses: ['2001:db8::/67']").capacity(Family::V6), 1 << 61);
}

#[test]
fn a_namespace_selector_that_matches_nothing_admits_nobody() {
    let only = "{namespaceSelectors: [{matchLabels: {team: a}}]}";
    let pool = pool(&format!("{{addresses: [192.0.2.1], serviceAllocation: {only}}}"));
    assert!(!pool.admits_namespace("b", &labels(&[])));
    assert!(pool.admits_namespace("a", &labels(&[("team", "a")])));
}

#[test]
fn restricted_pools_rank_first_and_priority_zero_last_among_them() {
    let mut cluster = Cluster::default();
    cluster.pool("a", "192.0.2.1");
    for (name, host, priority) in [("b", 2, 0), ("c", 3, 20), ("d", 4, 10), ("e", 5, 10)] {
        let spec =
            format!("{{addresses: [192.0.2.{host}], serviceAllocation: {{priority: {priority}}}}}");
        cluster.apply(Kind::IPAddressPool, name, &spec);
    }
    let mut pools = cluster.compile().pools;
    pools.sort_by(|a, b| a.rank().cmp(&b.rank()));
    assert_eq!(pools.iter().map(|pool| pool.name.as_str()).collect::<String>(), "decba");
}

#[test]
fn an_aggregate_covers_nothing_outside_the_pool() {
    let pool = pool("addresses: [192.0.2.10-192.0.2.20]");
    let route = |host| pool.aggregate(Ipv4Addr::new(192, 0, 2, host).into(), 30).to_string();
    assert_eq!([10, 13, 20].map(route), ["192.0.2.10/31", "192.0.2.12/30", "192.0.2.20/32"]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn ranges_capacity_and_membership_agree(first in 0u32..800, size in 0u32..800, avoid: bool) {
        let address = |offset| IpAddr::from(Ipv4Addr::from_bits(0xc612_0000 + offset));
        let range = format!("{}-{}", address(first), address(first + size));
        let pool = pool(&format!("{{addresses: [{range}], avoidBuggyIPs: {avoid}}}"));
        let members: Vec<_> = (0..1700).map(address).filter(|one| pool.contains(*one)).collect();
        let listed: Vec<_> = pool.ranges(Family::V4).flatten().map(|n| Family::V4.address(n)).collect();
        prop_assert_eq!(pool.capacity(Family::V4), members.len() as i64);
        prop_assert_eq!(listed, members);

        let tiles = ipnet::Ipv4Subnets::new(first.into(), (first + size).into(), 0);
        let shortest = tiles.map(|tile| tile.prefix_len()).min();
        prop_assert_eq!(Some(pool.entries()[0].shortest_prefix()), shortest);
    }

    #[test]
    fn whatever_parses_prints_as_the_same_range(text in "[0-2]\\.0\\.2\\.[0-9]{1,3}[-/ 0-9.]{0,3}|[0-9a-f:]{2,9}[-/ :0-9]{0,5}") {
        if let Ok(range) = text.parse::<AddressRange>() {
            prop_assert_eq!(range.to_string().parse(), Ok(range));
        }
    }
}
