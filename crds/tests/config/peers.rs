use lodestone_crds::config::Credential;
use lodestone_crds::kinds::Password;
use lodestone_crds::{CommunityValue, InEffect, Kind};

use crate::Cluster;

fn peer(fields: &str) -> String {
    format!("{{myASN: 64512, peerASN: 64513, peerAddress: 192.0.2.1, {fields}}}")
}

#[test]
fn each_timer_is_derived_from_the_other() {
    for (fields, hold, keepalive) in [
        ("holdTime: 1m30.9s", 90, 30),
        ("keepaliveTime: 4s", 12, 4),
        ("holdTime: 9m0s, keepaliveTime: 0s", 540, 180),
        ("holdTime: 0s", 0, 0),
        ("holdTime: 3s, keepaliveTime: 3s", 3, 3),
    ] {
        let config = Cluster::default().apply(Kind::BGPPeer, "p", &peer(fields)).compile();
        let timers = config.peers[0].timers.unwrap();
        let times = (timers.hold.as_secs(), timers.keepalive.as_secs());
        assert_eq!(times, (hold, keepalive), "{fields}");
    }
    for fields in ["", "keepaliveTime: 0s", "holdTime: ''"] {
        let config = Cluster::default().apply(Kind::BGPPeer, "p", &peer(fields)).compile();
        assert_eq!(config.peers[0].timers, None, "{fields}");
    }
}

#[test]
fn unless_told_otherwise_a_peer_without_bfd_restarts_gracefully_when_planned() {
    for (fields, always, planned) in [
        ("", None, Some(30)),
        ("gracefulRestartTime: 1m", None, Some(60)),
        ("enableGracefulRestart: true", Some(120), None),
        ("enableGracefulRestart: false", None, None),
        ("bfdProfile: f", None, None),
    ] {
        let mut cluster = Cluster::default();
        cluster.apply(Kind::BFDProfile, "f", "{}").apply(Kind::BGPPeer, "p", &peer(fields));
        let peer = &cluster.compile().peers[0];
        let times = [peer.graceful_restart, peer.planned_restart].map(|time| Some(time?.as_secs()));
        assert_eq!(times, [always, planned], "{fields}");
    }
}

#[test]
fn a_bad_field_is_named_and_quoted() {
    for (fields, text) in [
        ("holdTime: -90s", "spec.holdTime: \"-90s\""),
        ("holdTime: 99999999999999999999999h", "spec.holdTime"),
        ("keepaliveTime: 9999999999s", "spec.keepaliveTime"),
        ("routerID: '2001:db8::1'", "spec.routerID: \"2001:db8::1\""),
        ("peerPort: 65536", "spec.peerPort: 65536 is out of range"),
        ("password: a, passwordSecret: {name: b}, disableMP: true", "both set"),
        ("bfdProfile: fast", "no valid BFDProfile \"fast\""),
    ] {
        let mut cluster = Cluster::default();
        cluster.apply(Kind::BGPPeer, "p", &peer(fields));
        cluster.assert_fault(Kind::BGPPeer, "p", InEffect::Nothing, text);
    }
}

#[test]
fn a_password_outlives_a_bad_edit_but_is_never_recorded_or_shown() {
    let mut cluster = Cluster::default();
    cluster.apply(Kind::BGPPeer, "p", &peer("password: sesame")).record();
    cluster.apply(Kind::BGPPeer, "p", &peer("password: sesame, bfdProfile: absent")).record();
    let config = cluster.compile();
    assert_eq!(config.peers[0].credential, Some(Credential::Password(Password::new("sesame"))));
    let status = serde_json::to_string(&cluster.objects.peers[0].status).unwrap();
    assert!(!format!("{status} {config:?} {:?}", cluster.objects).contains("sesame"));
}

#[test]
fn deleting_a_profile_in_use_leaves_the_session_its_bfd() {
    let mut cluster = Cluster::default();
    cluster.apply(Kind::BFDProfile, "fast", "receiveInterval: 50");
    cluster.apply(Kind::BGPPeer, "p", &peer("bfdProfile: fast")).record();
    let before = cluster.compile().peers;
    assert_eq!(before[0].bfd.unwrap().receive_interval.as_millis(), 50);
    cluster.objects.bfd_profiles.clear();
    cluster.record();
    cluster.assert_fault(Kind::BGPPeer, "p", InEffect::LastAccepted, "\"fast\"");
    assert_eq!(cluster.compile().peers, before);
}

#[test]
fn deleting_an_alias_in_use_leaves_the_routes_their_community() {
    let mut cluster = Cluster::default();
    cluster.apply(Kind::Community, "c", "communities: [{name: no-export, value: '65535:65281'}]");
    cluster.apply(Kind::BGPAdvertisement, "a", "communities: [no-export, 'large:1:2:3']").record();
    cluster.objects.communities.clear();
    cluster.record();
    cluster.assert_fault(Kind::BGPAdvertisement, "a", InEffect::LastAccepted, "\"no-export\"");
    assert_eq!(
        cluster.compile().bgp_advertisements[0].communities,
        [CommunityValue::Standard(0xffff_ff01), CommunityValue::Large([1, 2, 3])].into()
    );
}
