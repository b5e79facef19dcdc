//! What we write is read back by netgauze, an implementation that shares nothing with ours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::BytesMut;
use ipnet::IpNet;
use netgauze_bgp_pkt::BgpMessage;
use netgauze_bgp_pkt::capabilities::BgpCapability;
use netgauze_bgp_pkt::nlri::{Ipv4UnicastAddress, Ipv6UnicastAddress};
use netgauze_bgp_pkt::path_attribute::{MpReach, MpUnreach, PathAttributeValue as Value};
use netgauze_bgp_pkt::wire::deserializer::BgpParsingContext;
use netgauze_parse_utils::reader::SliceReader;
use netgauze_parse_utils::traits::ParseFromWithOneInput;
use proptest::prelude::*;

use super::*;
use crate::{Attributes, Community, MAX_COMMUNITIES};

/// Decodes a stream, insisting on the size limit.
pub(crate) fn decode(stream: &[u8], four_octet_as: bool) -> Vec<BgpMessage> {
    let mut context = BgpParsingContext::default();
    context.set_asn4(four_octet_as);
    let mut reader = SliceReader::new(stream);
    let mut messages = Vec::new();
    while !reader.is_empty() {
        let before = reader.remaining();
        messages.push(BgpMessage::parse(&mut reader, &mut context).unwrap());
        assert!(before - reader.remaining() <= MAX_LEN);
    }
    messages
}

/// A router's table: the next hop and attributes of each prefix.
pub(crate) type Table = BTreeMap<IpNet, (IpAddr, Attributes)>;

pub(crate) fn learn(table: &mut Table, message: &BgpMessage) {
    let BgpMessage::Update(update) = message else { return };
    let v4 = |list: &[Ipv4UnicastAddress]| -> Vec<IpNet> {
        list.iter().map(|entry| entry.network().address().into()).collect()
    };
    let v6 = |list: &[Ipv6UnicastAddress]| -> Vec<IpNet> {
        list.iter().map(|entry| entry.network().address().into()).collect()
    };
    let (mut announced, mut withdrawn) = (v4(update.nlri()), v4(update.withdraw_routes()));
    let (mut hop, mut attributes) = (None, Attributes::default());
    for attribute in update.path_attributes() {
        match attribute.value() {
            Value::NextHop(value) => hop = Some(IpAddr::V4(value.next_hop())),
            Value::MpReach(MpReach::Ipv4Unicast { next_hop, nlri, .. }) => {
                (hop, announced) = (Some(*next_hop), v4(nlri));
            }
            Value::MpReach(MpReach::Ipv6Unicast { next_hop_global, nlri, .. }) => {
                (hop, announced) = (Some(IpAddr::V6(*next_hop_global)), v6(nlri));
            }
            Value::MpUnreach(MpUnreach::Ipv4Unicast { nlri }) => withdrawn = v4(nlri),
            Value::MpUnreach(MpUnreach::Ipv6Unicast { nlri }) => withdrawn = v6(nlri),
            Value::LocalPreference(value) => attributes.local_pref = Some(value.metric()),
            Value::Communities(list) => attributes.communities.extend(
                (list.communities().iter())
                    .map(|c| Community::Standard(c.collection_asn(), c.collection_value())),
            ),
            Value::LargeCommunities(list) => attributes.communities.extend(
                (list.communities().iter())
                    .map(|c| Community::Large(c.global_admin(), c.local_data1(), c.local_data2())),
            ),
            _ => {}
        }
    }
    for prefix in withdrawn {
        assert!(table.remove(&prefix).is_some(), "{prefix} was withdrawn but never announced");
    }
    table.extend(announced.into_iter().map(|prefix| (prefix, (hop.unwrap(), attributes.clone()))));
}

pub(crate) fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    write_message(&mut out, kind, body);
    out.to_vec()
}

pub(crate) fn host(family: Family, index: u32) -> IpNet {
    IpNet::from(match family {
        Family::Ipv4 => IpAddr::V4((0xc612_0000 + index).into()),
        Family::Ipv6 => IpAddr::V6(((0x2001_0db8_u128 << 96) + u128::from(index)).into()),
    })
}

fn writer(family: Family, next_hop: NextHop) -> UpdateWriter {
    UpdateWriter { family, next_hop, local_as: 4_200_000_000, internal: true, four_octet_as: true }
}

fn parse(kind: u8, body: &[u8]) -> Result<Message, (u8, u8)> {
    let parsed = Message::parse(&message(kind, body));
    parsed.map(|message| message.unwrap().0).map_err(|answer| (answer.code, answer.subcode))
}

fn parse_open(parameters: &[u8]) -> Result<Message, (u8, u8)> {
    parse(OPEN, &[&[4, 0xfb, 0xf4, 0, 90, 192, 0, 2, 1], parameters].concat())
}

const HOP4: NextHop = NextHop::V4(Ipv4Addr::new(192, 0, 2, 11));
const HOP6: NextHop = NextHop::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x11));
const LINK_LOCAL: NextHop = NextHop::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x11));

#[test]
fn open_carries_every_capability() {
    let open = Open {
        asn: 4_200_000_000,
        hold_time: 90,
        router_id: Ipv4Addr::new(192, 0, 2, 11),
        families: Family::ALL.to_vec(),
        four_octet_as: true,
        extended_next_hop: true,
        graceful_restart: Some(GracefulRestart { restarted: true, time: 120 }),
    };
    let mut out = BytesMut::new();
    open.write(&mut out);
    assert_eq!(Message::parse(&out), Ok(Some((Message::Open(open), out.len()))));

    let [BgpMessage::Open(read)] = &decode(&out, true)[..] else { panic!("not one OPEN") };
    assert_eq!((read.my_as(), read.my_asn4()), (AS_TRANS, 4_200_000_000));
    let Some(BgpCapability::GracefulRestartCapability(restart)) = read.capabilities().pop() else {
        panic!("no graceful restart");
    };
    assert_eq!((restart.restart(), restart.time()), (true, 120));
    assert_eq!(restart.address_families().iter().filter(|f| f.forwarding_state()).count(), 2);
}

#[test]
fn open_is_read_past_what_we_do_not_know() {
    let families = |parameters: &[u8]| match parse_open(parameters) {
        Ok(Message::Open(open)) => open.families,
        other => panic!("{other:?}"),
    };
    assert_eq!(families(&[0]), [Family::Ipv4], "no capabilities at all");
    assert_eq!(families(&[11, 2, 9, 200, 1, 7, 1, 4, 0, 2, 0, 1]), [Family::Ipv6], "unknown code");
    assert_eq!(families(&[8, 2, 6, 1, 4, 99, 99, 0, 99]), [], "unknown family");
    assert_eq!(families(&[255, 255, 0, 9, 2, 0, 6, 1, 4, 0, 2, 0, 1]), [Family::Ipv6], "RFC 9072");
}

#[test]
fn bad_opens_get_their_subcode() {
    assert_eq!(parse(OPEN, &[3, 0, 1, 0, 90, 1, 1, 1, 1, 0]), Err((2, 1)));
    assert_eq!(parse(OPEN, &[4, 0, 0, 0, 90, 1, 1, 1, 1, 0]), Err((2, 2)));
    assert_eq!(parse(OPEN, &[4, 0, 1, 0, 90, 0, 0, 0, 0, 0]), Err((2, 3)));
    assert_eq!(parse(OPEN, &[4, 0, 1, 0, 2, 1, 1, 1, 1, 0]), Err((2, 6)));
    assert_eq!(parse_open(&[2, 1, 0]), Err((2, 4)));
    assert_eq!(parse_open(&[9, 2, 0]), Err((2, 0)));
    assert_eq!(parse_open(&[5, 2, 3, 65, 1, 0]), Err((2, 0)));
}

#[test]
fn only_updates_that_rfc_7606_resets_for_are_refused() {
    let with = |attributes: &[u8]| {
        parse(UPDATE, &[&[0, 0, 0, attributes.len() as u8], attributes].concat())
    };
    assert_eq!(with(&[0x40, 1, 1, 9]), Ok(Message::Update), "undefined ORIGIN");
    assert_eq!(with(&[0x40, 2, 6, 3, 1, 0, 0, 0, 1]), Ok(Message::Update), "confederation");
    assert_eq!(with(&[0xc0, 8, 200, 1]), Ok(Message::Update), "attribute overruns the list");
    assert_eq!(with(&[0x80, 15, 4, 0, 25, 70, 255]), Ok(Message::Update), "another family");
    assert_eq!(with(&[0x80, 15, 3, 0, 2, 1].repeat(2)), Err((3, 1)));
    assert_eq!(with(&[0x80, 14, 6, 0, 2, 1, 1, 0, 0]), Err((3, 9)));
    assert_eq!(with(&[0x80, 15, 4, 0, 2, 1, 129]), Err((3, 9)));
    assert_eq!(parse(UPDATE, &[0, 9, 0, 0]), Err((3, 1)));
    assert_eq!(parse(UPDATE, &[0, 0, 0, 0, 33, 1, 1, 1, 1, 1]), Err((3, 10)));
    assert_eq!(parse(UPDATE, &[0, 0, 0, 0, 24, 1]), Err((3, 10)));
}

#[test]
fn a_shutdown_message_is_shown_as_quoted_text() {
    let notification = Notification::SHUTDOWN.with_data(b"\x06a\nb\"c\xff");
    let expected = "shut down by its administrator (code 6/2): \"a\\nb\\\"c\u{fffd}\"";
    assert_eq!(notification.to_string(), expected);
}

#[test]
fn a_four_octet_as_reaches_an_old_router_in_as4_path() {
    let writer =
        UpdateWriter { internal: false, four_octet_as: false, ..writer(Family::Ipv4, HOP4) };
    let mut out = BytesMut::new();
    let attributes = Attributes { local_pref: Some(7), ..Attributes::default() };
    writer.announce(&attributes, &[host(Family::Ipv4, 1)], &mut out);
    let [BgpMessage::Update(update)] = &decode(&out, false)[..] else { panic!("not one UPDATE") };
    let values: Vec<_> =
        update.path_attributes().iter().map(|a| format!("{:?}", a.value())).collect();
    let [_origin, path, _next_hop, wide_path] = &values[..] else { panic!("{values:?}") };
    assert!(path.contains("[23456]") && wide_path.contains("[4200000000]"), "{values:?}");
}

fn values(writer: UpdateWriter, attributes: &Attributes) -> String {
    let mut out = BytesMut::new();
    writer.announce(attributes, &[host(Family::Ipv4, 1)], &mut out);
    let [BgpMessage::Update(update)] = &decode(&out, writer.four_octet_as)[..] else {
        panic!("not one UPDATE")
    };
    String::from_iter(update.path_attributes().iter().map(|it| format!("{:?} ", it.value())))
}

#[test]
fn policy_is_written_as_each_kind_of_router_needs_it() {
    let attributes = Attributes {
        local_pref: Some(7),
        prepend: 2,
        med: Some(50),
        weight: 4.try_into().ok(),
        is_draining: true,
        communities: [Community::Standard(65535, 0)].into(),
    };
    let internal = writer(Family::Ipv4, HOP4);
    let external = UpdateWriter { internal: false, ..internal };
    let thrice = "[4200000000, 4200000000, 4200000000]";
    let said = values(internal, &attributes);
    assert!(
        said.contains("LocalPreference { metric: 0 }") && !said.contains("4200000000"),
        "{said}"
    );
    assert!(said.contains("metric: 50") && said.matches("4294901760").count() == 1, "{said}");
    let said = values(external, &attributes);
    assert!(said.contains(thrice) && !said.contains("LocalPreference"), "{said}");
    let said = values(UpdateWriter { four_octet_as: false, ..external }, &attributes);
    assert!(said.contains("[23456, 23456, 23456]") && said.contains(thrice), "{said}");
}

#[test]
fn a_weight_is_a_bandwidth_that_fits_32_bits() {
    for (weight, bandwidth) in [(1, 125e3_f32), (4, 5e5), (u16::MAX, 3.75e9)] {
        let attributes = Attributes { weight: weight.try_into().ok(), ..Attributes::default() };
        let mut out = BytesMut::new();
        writer(Family::Ipv6, HOP6).announce(&attributes, &[host(Family::Ipv6, 1)], &mut out);
        assert!(out.ends_with(&[[0, 4, 0x5b, 0xa0], bandwidth.to_be_bytes()].concat()));
    }
}

#[test]
fn ten_thousand_prefixes_take_thirteen_updates() {
    let prefixes: Vec<IpNet> = (0..10_000).map(|index| host(Family::Ipv4, index)).collect();
    let writer = writer(Family::Ipv4, HOP4);
    assert_eq!(writer.announce(&Attributes::default(), &prefixes, &mut BytesMut::new()), 13);
    assert_eq!(writer.withdraw(&prefixes, &mut BytesMut::new()), 13);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn updates_of_any_size_read_back(
        (family, hop) in prop::sample::select(vec![
            (Family::Ipv4, HOP4), (Family::Ipv4, HOP6), (Family::Ipv4, LINK_LOCAL),
            (Family::Ipv6, HOP6), (Family::Ipv6, LINK_LOCAL),
        ]),
        count in 1..1200u32,
        size in 0..=MAX_COMMUNITIES as u16,
        standard in 0..100u16,
    ) {
        let communities: BTreeSet<Community> = (0..size)
            .map(|n| if n < standard { Community::Standard(1, n) } else { Community::Large(1, 2, n.into()) })
            .collect();
        let attributes = Attributes { local_pref: Some(5), communities, ..Attributes::default() };
        let prefixes: Vec<IpNet> = (0..count).map(|index| host(family, index)).collect();
        let (mut out, mut table) = (BytesMut::new(), Table::new());

        writer(family, hop).announce(&attributes, &prefixes, &mut out);
        prop_assert_eq!(Message::parse(&out).unwrap().unwrap().0, Message::Update);
        decode(&out.split(), true).iter().for_each(|message| learn(&mut table, message));
        prop_assert!(table.keys().eq(&prefixes));
        prop_assert_eq!(&table[&prefixes[0]].1, &attributes);

        writer(family, hop).withdraw(&prefixes, &mut out);
        decode(&out, true).iter().for_each(|message| learn(&mut table, message));
        prop_assert!(table.is_empty());
    }
}

proptest! {
    #[test]
    fn a_whole_message_is_always_taken_or_refused(
        kind in 0..7u8,
        body in prop::collection::vec(prop_oneof![0..6u8, any::<u8>()], 0..40),
    ) {
        let bytes = message(kind, &body);
        if let Ok(parsed) = Message::parse(&bytes) {
            prop_assert_eq!(parsed.map(|(_, length)| length), Some(bytes.len()));
        }
    }
}
