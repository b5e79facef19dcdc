//! Who the members are, by their beacons (P1).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_mesh::NodeId;

use crate::packet::Beacon;

pub(crate) const BEACON_PERIOD: Duration = Duration::from_secs(1);

/// The other members, by their own addresses.
#[derive(Default)]
pub(crate) struct Roster {
    entries: BTreeMap<IpAddr, Entry>,
    /// The hosts that last sent a beacon for this cluster with another key, and when.
    strangers: BTreeMap<IpAddr, Instant>,
    has_had_members: bool,
}

struct Entry {
    added: Instant,
    /// Its latest beacon, and when that came.
    beacon: Option<(Beacon, Instant)>,
    /// When this node last heard it, or a member said that it does.
    mentioned: Instant,
}

pub(crate) fn id(member: IpAddr) -> NodeId {
    NodeId::of(&member.to_string())
}

impl Roster {
    /// Returns the members to greet: the sender if it has not heard `own`, and those that only it has.
    pub(crate) fn handle_beacon(
        &mut self,
        own: IpAddr,
        beacon: Beacon,
        now: Instant,
    ) -> Vec<IpAddr> {
        let (sender, mut unacquainted) = (beacon.member, Vec::new());
        for &address in [sender].iter().chain(&beacon.hears).filter(|&&it| it != own) {
            let is_new = !self.entries.contains_key(&address);
            if is_new && self.entries.len() >= MOST_MEMBERS {
                continue;
            }
            let entry = self.entries.entry(address).or_insert(Entry {
                added: now,
                beacon: None,
                mentioned: now,
            });
            entry.mentioned = now;
            if address == sender {
                entry.beacon = Some((beacon.clone(), now));
                unacquainted.extend((!beacon.hears.contains(&own)).then_some(sender));
            } else if is_new {
                unacquainted.push(address);
            }
        }
        self.strangers.remove(&sender);
        self.has_had_members = true;
        unacquainted
    }

    /// Something other than a beacon shows that a member runs.
    pub(crate) fn handle_sign_of_life(&mut self, member: IpAddr, now: Instant) {
        self.entries.entry(member).and_modify(|entry| entry.mentioned = now);
    }

    pub(crate) fn handle_other_key(&mut self, source: IpAddr, now: Instant) {
        if self.strangers.len() < MOST_STRANGERS || self.strangers.contains_key(&source) {
            self.strangers.insert(source, now);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.strangers.retain(|_, heard| now < *heard + STRANGER_MEMORY);
        self.entries.retain(|_, entry| now < entry.mentioned + MEMORY);
    }

    pub(crate) fn has_had_members(&self) -> bool {
        self.has_had_members
    }

    /// Each member, with whether any member hears it.
    pub(crate) fn members(&self, now: Instant) -> impl Iterator<Item = (IpAddr, bool)> {
        self.entries.iter().map(move |(&address, entry)| (address, now < entry.mentioned + SILENCE))
    }

    /// The latest beacons of the members that this node hears.
    pub(crate) fn beacons(&self, now: Instant) -> impl Iterator<Item = &Beacon> {
        let beacons = self.entries.values().filter_map(|entry| entry.beacon.as_ref());
        beacons.filter(move |(_, heard)| now < *heard + SILENCE).map(|(beacon, _)| beacon)
    }

    /// Whether another member has named it just now, and it has yet to answer this node.
    pub(crate) fn is_new(&self, member: IpAddr, now: Instant) -> bool {
        self.entries.get(&member).is_some_and(|it| it.beacon.is_none() && now < it.added + SILENCE)
    }

    pub(crate) fn host_name(&self, member: IpAddr) -> Option<&str> {
        Some(&self.entries.get(&member)?.beacon.as_ref()?.0.host_name)
    }

    pub(crate) fn strangers(&self) -> impl Iterator<Item = IpAddr> {
        self.strangers.keys().copied()
    }
}

/// Three beacons are lost.
const SILENCE: Duration = Duration::from_millis(3500);
/// Nothing tells a member that has failed from one that was taken out of the cluster.
const MEMORY: Duration = Duration::from_hours(1);
const STRANGER_MEMORY: Duration = Duration::from_secs(10);
/// So many fit in one beacon.
const MOST_MEMBERS: usize = 31;
const MOST_STRANGERS: usize = 8;
