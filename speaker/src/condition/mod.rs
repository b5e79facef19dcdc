//! The condition `lodestone.io/Announced`: why no protocol announces a Service.

mod driver;
mod metrics;
mod outbox;
mod reviews;
mod senders;

pub(crate) use self::driver::Conditions;
use self::senders::{Senders, Unsent};
use crate::cluster::{Cluster, NodeName, Service};
use crate::eligibility::{MisspeltPool, ServiceGap};
use crate::layer2::{self, Stranded};
use crate::routing;

/// Why a Service is announced by no protocol.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Silence {
    #[error(transparent)]
    Layer2(layer2::Silence),
    /// No L2Advertisement covers it, so the fault is on this side.
    #[error(transparent)]
    Bgp(routing::Silence),
    /// Nodes have routes for it, which reach no router.
    #[error(transparent)]
    Unsent(Unsent),
    #[error(transparent)]
    Misspelt(MisspeltPool),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    /// Layer 2 announces it, or something other than the speakers does.
    Announced,
    /// This node, if no other, sends a route for it.
    Routed(&'a NodeName),
    Silent(Silence),
}

impl Silence {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Layer2(silence) => silence.reason(),
            Self::Bgp(silence) => silence.reason(),
            Self::Unsent(unsent) => unsent.reason(),
            Self::Misspelt(_) => "NoAdvertisement",
        }
    }
}

/// Asks both protocols. `stranded` is why the election found no node, if it found none.
pub(crate) fn judge<'a>(
    cluster: &'a Cluster,
    service: &'a Service,
    stranded: Option<Stranded>,
    senders: &Senders,
) -> Verdict<'a> {
    let layer2 = match (layer2::assess(cluster, service), stranded) {
        (Ok(_), None) => return Verdict::Announced,
        (Ok(assessment), Some(stranded)) => assessment.silence(stranded),
        (Err(silence), _) => silence,
    };
    if cluster.pool_of(&service.key).is_some_and(|found| found.pool.announced_by.is_some()) {
        return Verdict::Announced;
    }
    let bgp = match routing::assess(cluster, service) {
        Ok(assessment) => match first_sender(cluster, &assessment, senders) {
            Ok(node) => return Verdict::Routed(node),
            Err(silence) => silence,
        },
        Err(gap @ ServiceGap::NoAdvertisement { .. }) => {
            let misspelt = cluster.pool_of(&service.key).and_then(MisspeltPool::find);
            Some(misspelt.map_or(Silence::Bgp(gap.into()), Silence::Misspelt))
        }
        Err(gap) => Some(Silence::Bgp(gap.into())),
    };
    Verdict::Silent(match (layer2, bgp) {
        (layer2::Silence::Gap(ServiceGap::NoAdvertisement { .. }), Some(bgp)) => bgp,
        (layer2, _) => Silence::Layer2(layer2),
    })
}

/// The first node whose route reaches a router, or why none does, unless there is no Node.
fn first_sender<'a>(
    cluster: &'a Cluster,
    assessment: &routing::Assessment<'a>,
    senders: &Senders,
) -> Result<&'a NodeName, Option<Silence>> {
    let mut closest = None;
    for (name, node) in cluster.nodes() {
        let Ok(routes) = assessment.routes(name, node) else { continue };
        let Some(unsent) = senders.unsent(name, &routes) else { return Ok(name) };
        closest = closest.max(Some(unsent));
    }
    Err(closest.map(Silence::Unsent).or_else(|| assessment.silence().map(Silence::Bgp)))
}

#[cfg(test)]
mod tests {
    use lodestone_crds::Family;
    use serde_json::json;

    use super::*;
    use crate::testing::{Object, add, bgp, cluster, l2, peer};

    fn reason(objects: &[Object], hosts: &[&str]) -> Option<&'static str> {
        silence(objects, hosts, &Senders::default()).map(|silence| silence.reason())
    }

    fn silence(objects: &[Object], hosts: &[&str], senders: &Senders) -> Option<Silence> {
        let mut cluster = cluster(objects);
        let service = add(&mut cluster, "web", &["192.0.2.1"], hosts);
        cluster.commit();
        let nobody = layer2::assess(&cluster, &service)
            .is_ok_and(|assessment| assessment.nodes().all(|(_, terms)| terms.is_err()));
        match judge(&cluster, &service, nobody.then_some(Stranded::NoSpeaker), senders) {
            Verdict::Silent(silence) => Some(silence),
            Verdict::Announced | Verdict::Routed(_) => None,
        }
    }

    #[test]
    fn silence_has_a_reason_unless_a_protocol_announces() {
        let only_b = || json!({"nodeSelectors": [{"matchLabels": {"name": "b"}}]});
        let tor = || peer("tor", "198.51.100.1");
        assert_eq!(reason(&[], &["a"]), Some("NoAdvertisement"));
        assert_eq!(reason(&[l2("all", json!({}))], &["a"]), None);
        assert_eq!(reason(&[l2("all", json!({}))], &[]), Some("NoEndpoints"));
        let selective = l2("some", json!({"serviceSelectors": [{}]}));
        assert_eq!(reason(&[selective], &["a"]), Some("SelectiveSharing"));
        assert_eq!(reason(&[l2("b", only_b())], &["a"]), Some("NoEligibleNode"));
        assert_eq!(reason(&[l2("b", only_b()), bgp("all", json!({})), tor()], &["a"]), None);
        assert_eq!(reason(&[bgp("b", only_b()), tor()], &["a"]), Some("NoEligibleNode"));
        assert_eq!(reason(&[bgp("all", json!({})), tor()], &[]), Some("NoEndpoints"));
    }

    #[test]
    fn a_route_counts_only_from_a_running_speaker_with_a_session_that_carries_it() {
        let objects = [bgp("all", json!({})), peer("tor", "198.51.100.1")];
        let reason = |absent: &[&str], down: &[(&str, Family)]| {
            let outages = down.iter().map(|(node, family)| {
                (format!("speaker-{node}"), [("tor".to_owned(), *family)].into())
            });
            let absent = absent.iter().map(|&node| node.into()).collect();
            let senders = Senders { absent, outages: outages.collect() };
            silence(&objects, &["a", "b"], &senders).map(|silence| silence.reason())
        };
        assert_eq!(reason(&[], &[("a", Family::V4)]), None);
        assert_eq!(reason(&["b"], &[("a", Family::V6)]), None);
        assert_eq!(reason(&[], &[("a", Family::V4), ("b", Family::V4)]), Some("SessionsDown"));
        assert_eq!(reason(&["b"], &[("a", Family::V4)]), Some("SessionsDown"));
        assert_eq!(reason(&["a", "b"], &[]), Some("NoSpeaker"));
    }

    #[test]
    fn a_bgp_advertisement_that_yields_no_route_announces_nothing() {
        let (all, tor) = (|| bgp("all", json!({})), || peer("tor", "198.51.100.1"));
        let preferring =
            |name, pref| bgp(name, json!({"serviceSelectors": [{}], "localPref": pref}));
        let only_b = json!({"nodeSelectors": [{"matchLabels": {"name": "b"}}]});
        for (objects, expected) in [
            (vec![all()], "NoPeer"),
            (vec![all(), peer("six", "2001:db8:1::1")], "WrongFamily"),
            (vec![bgp("other", json!({"peers": ["other"]})), tor()], "PeerNotListed"),
            (vec![preferring("one", 1), preferring("two", 2), tor()], "LocalPrefConflict"),
            (vec![l2("b", only_b), all()], "NoEligibleNode"),
        ] {
            assert_eq!(reason(&objects, &["a"]), Some(expected));
        }
    }
}
