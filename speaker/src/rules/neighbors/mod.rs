//! With which nodes hand-over works.
//!
//! A probe looks like a packet that was passed on, from a source that no client has. A neighbour's
//! rules answer it, unless a switch, a firewall or its proxy would stop a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use lodestone_crds::reports::host_rules::Obstacle;
use lodestone_host::nftables::Family;
use lodestone_host::{Gateway, Link, Mac, NextHop};
use lodestone_mesh::NodeId;

use super::inquiries::ENDPOINTS_LAG;
use super::segment::{Flow, Segment, probe_source};
use super::table::{ANSWER, CONTROL_PORT, LOOPBACK, Neighbor, PASSED};
use super::wanted::Wanted;
use crate::cluster::NodeName;

/// What layer 2 knows of this node's links and of the other nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Surroundings {
    pub links: Vec<Link>,
    /// The routers of the default routes.
    pub gateways: Vec<Gateway>,
    /// Every next hop of those routes, by family.
    pub default_paths: [BTreeSet<NextHop>; 2],
    /// Those whose speaker has been heard.
    pub peers: Vec<Peer>,
    /// Some other node answers, and its speaker has yet to be heard.
    pub lacks_a_peer: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Peer {
    pub name: NodeName,
    pub address: Option<IpAddr>,
    pub links: Vec<Link>,
    pub is_down: bool,
    /// Its speaker has no host rules, until it is upgraded.
    pub is_first_release: bool,
}

/// Where a packet is sent, or came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hop {
    pub link: u32,
    pub mac: Mac,
}

impl Hop {
    /// Into this node's own tables.
    pub(super) const LOOPBACK: Self = Self { link: LOOPBACK, mac: Mac([0; 6]) };
}

type Verdicts = BTreeMap<NodeName, Result<(), Obstacle>>;

pub(super) struct Neighbors {
    /// How long a peer that is down may only be paused.
    longest_pause: Duration,
    paths: BTreeMap<(Family, Hop), Path>,
    targets: BTreeMap<Family, SocketAddr>,
    /// A family has addresses but no TCP port, so it cannot be probed and has no neighbours.
    lacks_a_target: bool,
    /// Each peer, with since when it is down.
    peers: BTreeMap<NodeName, Option<Instant>>,
    /// The peers with which no probe can show that hand-over works.
    barred: BTreeMap<NodeName, Obstacle>,
}

/// The way to one peer, on one link and in one family.
struct Path {
    peer: NodeName,
    node: NodeId,
    address: IpAddr,
    /// Clients may well arrive on this link. The others are only named alike.
    matters: bool,
    is_first_release: bool,
    probes: Probes,
}

#[derive(Clone, Copy)]
struct Probes {
    /// When probing began.
    began: Instant,
    sent: Option<Instant>,
    due: Instant,
    answered: Option<Instant>,
    /// The same for a port that no Service has.
    control_answered: Option<Instant>,
    /// It has answered at some time.
    has_worked: bool,
    /// The peer's latest probe said that this node answers it.
    is_mutual: bool,
}

impl Neighbors {
    /// Clients are reset `wait` after their node has gone down.
    pub(super) fn new(wait: Duration) -> Self {
        let (paths, targets, lacks_a_target, peers, barred) = Default::default();
        Self { longest_pause: wait + RETRY * 2, paths, targets, lacks_a_target, peers, barred }
    }

    pub(super) fn set(&mut self, surroundings: &Surroundings, wanted: &Wanted, now: Instant) {
        let Surroundings { links, peers, .. } = surroundings;
        let down_since = |it: &Peer| self.peers.get(&it.name).copied().flatten().unwrap_or(now);
        let downs = peers.iter().map(|it| (it.name.clone(), it.is_down.then(|| down_since(it))));
        let (downs, old) = (downs.collect(), std::mem::take(&mut self.paths));
        let old_peers = std::mem::replace(&mut self.peers, downs);
        self.targets = wanted.targets.clone();
        self.lacks_a_target =
            wanted.addresses.iter().any(|&it| !self.targets.contains_key(&Family::of(it)));
        let uplinks =
            Vec::from_iter(links.iter().filter(|it| surroundings.is_peered_by(it, wanted)));
        let apart = peers.iter().filter(|peer| {
            peer.is_apart_from(links, wanted) || uplinks.iter().any(|it| peer.beside(it).is_none())
        });
        self.barred = apart.map(|peer| (peer.name.clone(), Obstacle::NoSharedLink)).collect();
        let uses_all = wanted.uses_all(links);
        for own in links {
            let beside = Vec::from_iter(peers.iter().filter_map(|it| Some((it, it.beside(own)?))));
            if beside.len() > MOST_NEIGHBORS {
                let crowd = beside.iter().map(|(peer, _)| peer.name.clone());
                self.barred.extend(crowd.map(|name| (name, Obstacle::TooManyNodes)));
                continue;
            }
            for (&family, (peer, theirs)) in
                self.targets.keys().flat_map(|family| beside.iter().map(move |it| (family, *it)))
            {
                let Some(address) = peer.next_hop(family, own, theirs) else { continue };
                let key = (family, Hop { link: own.index, mac: theirs.mac });
                let known = old.get(&key).filter(|it| it.is_first_release == peer.is_first_release);
                let mut probes = known.map_or(Probes::new(now), |path| path.probes);
                if old_peers.get(&peer.name) != self.peers.get(&peer.name) {
                    probes.due = now;
                    // One that has rebooted needs a moment to write its rules.
                    probes.began = if probes.has_worked { now } else { probes.began };
                    // One that is back from a pause has the rules that it had.
                    probes.answered = probes.answered.map(|it| if peer.is_down { it } else { now });
                }
                let matters = own.shares_subnet_with(theirs)
                    || wanted.names(own)
                    || uplinks.contains(&own)
                    || uses_all;
                let (node, is_first_release) = (NodeId::of(&peer.name), peer.is_first_release);
                let peer = peer.name.clone();
                self.paths
                    .insert(key, Path { peer, node, address, matters, is_first_release, probes });
            }
        }
    }

    /// Takes a peer's probe, or the answer to one of this node's.
    pub(super) fn handle_probe(&mut self, from: Hop, segment: Segment, now: Instant) {
        let Some(Path { peer, probes, .. }) = self.paths.get_mut(&(segment.flow.family(), from))
        else {
            return;
        };
        let Flow { source, destination } = segment.flow;
        match (segment.ttl, destination.port()) {
            (PASSED, CONTROL_PORT) => {}
            (PASSED, _) => {
                probes.is_mutual = source.port() == ANSWERED_PORT;
                // The peer has just started, and wants to know the same.
                if !probes.is_mutual || !probes.is_answered(now) {
                    probes.due = probes.due.min(probes.sent.map_or(now, |sent| sent + RETRY));
                }
            }
            (ANSWER, CONTROL_PORT) => probes.control_answered = Some(now),
            (ANSWER, _) => {
                // One whose speaker has left may reboot at any time.
                let interval = if self.peers[peer].is_some() { RETRY } else { INTERVAL };
                probes.due = if probes.is_answered(now) { now + interval } else { now };
                (probes.answered, probes.has_worked) = (Some(now), true);
            }
            _ => {}
        }
    }

    /// The probes that are due. Call it after every other method, and every [`RETRY`].
    pub(super) fn poll_probes(&mut self, now: Instant) -> Vec<(Hop, Segment)> {
        let mut all = Vec::new();
        for (&(family, hop), Path { peer, probes, .. }) in &mut self.paths {
            // It may come back with no rules, and would then reset what it is asked about.
            let silent =
                self.peers[peer].map(|down| probes.answered.map_or(down, |it| it.max(down)));
            if silent.is_some_and(|since| now >= since + self.longest_pause) {
                probes.answered = None;
            }
            if probes.due > now {
                continue;
            }
            // An outage of the network may end at any time, and nothing else would tell.
            let is_hopeful = probes.has_worked && self.peers[peer].is_none()
                || now < probes.answered.unwrap_or(probes.began) + LONGEST_SILENCE;
            probes.due = now + if is_hopeful { RETRY } else { INTERVAL };
            probes.sent = Some(now);
            let (target, is_answered) = (self.targets[&family], probes.is_answered(now));
            let port = if is_answered { ANSWERED_PORT } else { UNANSWERED_PORT };
            let source = SocketAddr::new(probe_source(family), port);
            let control = (!is_answered).then_some(SocketAddr::new(target.ip(), CONTROL_PORT));
            let probe = |destination| (hop, Segment::bare(Flow { source, destination }, PASSED));
            all.extend(control.into_iter().chain([target]).map(probe));
        }
        all
    }

    pub(super) fn neighbors(&self, family: Family, now: Instant) -> Vec<Neighbor> {
        let paths = self.paths.iter().filter(|((of, _), _)| *of == family);
        let neighbors = paths.map(|(&(_, Hop { link, mac }), path)| {
            let (&Path { node, address, probes, .. }, down) = (path, self.peers[&path.peer]);
            let may_be_paused = down.is_some() && probes.answered.is_some();
            let is_missed = probes.has_worked && down.is_some_and(|it| now < it + ENDPOINTS_LAG);
            let is_asked = probes.is_answered(now) || may_be_paused;
            Neighbor { node, link, mac, address, is_asked, is_missed }
        });
        neighbors.collect()
    }

    /// Whether every neighbour has answered, or has had a few probes.
    pub(super) fn are_tried(&self, now: Instant) -> bool {
        self.paths.values().all(|path| path.probes.is_tried(now))
    }

    /// The peers that are not down, and answer on a link that clients may arrive on.
    pub(super) fn answering(&self, now: Instant) -> BTreeSet<NodeName> {
        let paths = self.paths.values().filter(|it| it.matters && it.probes.is_answered(now));
        paths.map(|path| &path.peer).filter(|it| self.peers[*it].is_none()).cloned().collect()
    }

    /// The peers with which hand-over does not work. It is quicker to say so than a verdict, and
    /// finds a barred peer without a Service. Silence proves nothing in one of the first release.
    pub(super) fn unreachable(&self, verdicts: &Verdicts, now: Instant) -> BTreeSet<NodeName> {
        let silent =
            self.paths.values().filter(|Path { matters, is_first_release, probes, .. }| {
                let has_never_worked = !probes.has_worked && probes.is_tried(now);
                *matters
                    && !is_first_release
                    && (has_never_worked || probes.obstacle(now).is_some())
            });
        let apart = verdicts.iter().filter(|(_, it)| **it == Err(Obstacle::NoSharedLink));
        let all = silent.map(|path| &path.peer).chain(apart.map(|(name, _)| name));
        let unprobed = self.peers.keys().filter(|_| self.lacks_a_target);
        let all = all.chain(self.barred.keys()).chain(unprobed);
        all.filter(|it| self.peers[*it].is_none()).cloned().collect()
    }

    /// When the latest of the neighbours that are down was found to be.
    pub(super) fn latest_failure(&self) -> Option<Instant> {
        self.paths.values().filter_map(|path| self.peers[&path.peer]).max()
    }

    /// The same among all peers, on whatever link.
    pub(super) fn latest_death(&self) -> Option<Instant> {
        self.peers.values().copied().flatten().max()
    }

    /// Each peer that is not down, unless it is too soon to tell.
    pub(super) fn verdicts(&self, now: Instant) -> Verdicts {
        let mut probes = BTreeMap::<_, Vec<_>>::new();
        for path in self.paths.values().filter(|path| path.matters) {
            probes.entry(&path.peer).or_default().push(path.probes);
        }
        let up = self.peers.iter().filter(|(_, down)| down.is_none() && !self.targets.is_empty());
        let verdicts = up.filter_map(|(name, _)| {
            let works = |it: &Probes| it.is_answered(now) && it.is_mutual;
            let verdict = match (self.barred.get(name), probes.get(name)) {
                (Some(&obstacle), _) => Err(obstacle),
                (None, None) => Err(Obstacle::NoSharedLink),
                (None, Some(all)) if all.iter().all(works) => Ok(()),
                (None, Some(all)) => Err(all.iter().find_map(|it| it.obstacle(now))?),
            };
            Some((name.clone(), verdict))
        });
        verdicts.collect()
    }
}

impl Surroundings {
    /// Whether a link leads to a default gateway that is a BGP peer.
    fn is_peered_by(&self, link: &Link, wanted: &Wanted) -> bool {
        let mut peers = wanted.gateways.iter().flat_map(|&it| &self.default_paths[it as usize]);
        peers.any(|hop| hop.link == link.name)
    }
}

impl Peer {
    /// Its link on the segment of `own`. Every node may have a bridge with the same address.
    fn beside(&self, own: &Link) -> Option<&Link> {
        let is_twin = |theirs: &Link| theirs.addresses.iter().any(|it| own.addresses.contains(it));
        let adjoining = self.links.iter().filter(|it| it.adjoins(own) && !is_twin(it));
        adjoining.min_by_key(|theirs| !theirs.shares_subnet_with(own))
    }

    /// Whether it and this node each get clients on a link that the other is not on. A packet is
    /// passed on by the link that it came in on, so a management network in common is of no use.
    fn is_apart_from(&self, own: &[Link], wanted: &Wanted) -> bool {
        let has_lone_link = |one: &[Link], other: &[Link]| {
            one.iter().any(|link| wanted.names(link) && !other.iter().any(|it| it.adjoins(link)))
        };
        has_lone_link(own, &self.links) && has_lone_link(&self.links, own)
    }

    fn next_hop(&self, family: Family, own: &Link, theirs: &Link) -> Option<IpAddr> {
        if family == Family::V6 {
            return own.link_local().and(theirs.link_local()).map(IpAddr::V6);
        }
        let shared =
            theirs.addresses.iter().map(|it| it.addr()).filter(|&it| own.is_on_subnet_of(it));
        // On a link with no addresses, Linux answers ARP for those of the others.
        shared.chain(self.address).find(IpAddr::is_ipv4)
    }
}

impl Probes {
    fn new(now: Instant) -> Self {
        let (answered, control_answered) = (None, None);
        Self {
            began: now,
            sent: None,
            due: now,
            answered,
            control_answered,
            has_worked: false,
            is_mutual: false,
        }
    }

    fn is_answered(&self, now: Instant) -> bool {
        self.answered.is_some_and(|time| now < time + LONGEST_SILENCE)
    }

    fn is_tried(&self, now: Instant) -> bool {
        self.is_answered(now) || now >= self.began + RETRY * 3
    }

    /// If only the peer's probes go unanswered, it is the one to say why.
    fn obstacle(&self, now: Instant) -> Option<Obstacle> {
        if self.is_answered(now) || now < self.began + LONGEST_SILENCE - INTERVAL {
            return None;
        }
        let is_translated = self.control_answered.is_some_and(|it| now < it + LONGEST_SILENCE);
        Some(if is_translated { Obstacle::EarlyProxy } else { Obstacle::NoAnswer })
    }
}

const MOST_NEIGHBORS: usize = 255;

/// The source ports of probes, which say whether the receiver has answered lately.
const UNANSWERED_PORT: u16 = 7946;
const ANSWERED_PORT: u16 = 7947;

pub(super) const RETRY: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_secs(25);

#[cfg(test)]
mod tests;
