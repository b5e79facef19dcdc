//! Finds the links that have a carrier and carry nothing, and leaves them out of the profile.
//!
//! Silence alone shows nothing, since the whole link may be stalled or its ports isolated. So a
//! speaker asks its peers, by the speakers' own link, whom they hear, and then asks the same host.

use std::net::IpAddr;
use std::time::Instant;

use lodestone_host::{Link, Mac, Network, links_for};

use super::Detector;
use super::peers::Peer;
use super::segment::{Partner, STEP, Segment};
use crate::event::Outbox;
use crate::packet::Message;
use crate::{Event, NodeId, Probe};

#[derive(Default)]
pub(super) struct Links {
    /// With those that are dark.
    all: Vec<Link>,
    next_hops: Vec<IpAddr>,
    segments: Vec<Segment>,
    dark: Vec<u32>,
    /// Which segments are used is yet to be worked out again.
    is_outdated: bool,
    next_step: Option<Instant>,
}

/// A host to ask, and its MAC if that is known.
type Target = (IpAddr, Option<Mac>);

impl Detector {
    pub(super) fn set_links(&mut self, network: &Network, outbox: &mut Outbox, now: Instant) {
        let mut old = std::mem::take(&mut self.links.segments);
        for link in &network.links {
            let numbered =
                link.addresses.iter().filter(|own| link.subnets().any(|it| it == own.trunc()));
            self.links.segments.extend(numbered.map(|&own| {
                let known = old.iter().position(|it| (it.link, it.own) == (link.index, own));
                known.map_or_else(|| Segment::new(link.index, own), |at| old.swap_remove(at))
            }));
        }
        self.links.all.clone_from(&network.links);
        self.links.next_hops.clone_from(&network.next_hops);
        self.links.is_outdated = true;
        self.publish_links(outbox, now);
    }

    /// The groups or their placements have changed.
    pub(crate) fn review_links(&mut self) {
        self.links.is_outdated = true;
    }

    /// Checks the segments that are due. `announced` has each address that this node may hold, with
    /// the interfaces that its terms name.
    pub(crate) fn check_links<'a>(
        &mut self,
        announced: impl Iterator<Item = (IpAddr, &'a [String])>,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        // Steps have no timer: they are taken with a heartbeat, which saves a wake-up.
        if self.links.next_step.is_some_and(|due| now + STEP / 20 < due) {
            return;
        }
        self.links.next_step = Some(now + STEP);
        if std::mem::take(&mut self.links.is_outdated) {
            self.mark_used(announced);
        }
        for at in 0..self.links.segments.len() {
            let segment = &self.links.segments[at];
            let is_wanted = (segment.is_used || segment.is_dark)
                && self.peers_on(segment).any(|(_, peer, _)| !peer.health.is_down());
            let segment = &mut self.links.segments[at];
            if !is_wanted {
                segment.rest();
            } else if segment.step() {
                self.check(at, outbox, now);
            }
        }
        let is_dark = |link: &Link| self.links.is_dark(link);
        if self.links.all.iter().any(|it| is_dark(it) != self.links.dark.contains(&it.index)) {
            self.publish_links(outbox, now);
        }
    }

    /// A host has asked for one of the groups' addresses, and so can be asked in turn.
    pub(crate) fn note_client(&mut self, link: u32, address: IpAddr) {
        let segments = self.links.segments.iter_mut();
        for segment in segments.filter(|it| it.link == link && it.admits(address)) {
            segment.clients[0] = Some(address);
        }
    }

    /// `mac` is `None` if the question could not be sent.
    pub(super) fn take_link_answer(
        &mut self,
        link: u32,
        (address, mac): Target,
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let is_peer = self.peers.at(address).is_some();
        let segments = self.links.segments.iter_mut();
        for segment in segments.filter(|it| it.link == link && it.asked.contains(&address)) {
            let Some(mac) = mac else {
                segment.asked.retain(|&it| it != address);
                continue;
            };
            segment.take_answer(Partner { address, mac, is_peer }, now);
            for (peer, asker) in segment.inquirers.extract_if(.., |it| it.1 != address) {
                outbox.send(peer, Message::Hearing { asker, host: address });
            }
        }
    }

    /// A peer hears nobody from its address `asker`: tells it whom this node hears there (L2).
    pub(super) fn take_inquiry(
        &mut self,
        from: NodeId,
        (asker, client): (IpAddr, Option<IpAddr>),
        outbox: &mut Outbox,
        now: Instant,
    ) {
        let is_there = |it: &Segment| it.own.contains(&asker) && !it.is_dark;
        let Some(at) = self.links.segments.iter().position(is_there) else { return };
        let segment = &mut self.links.segments[at];
        segment.clients[1] = client.filter(|&it| segment.admits(it)).or(segment.clients[1]);
        if let Some((host, _)) = segment.heard.filter(|it| it.0 != asker && now < it.1 + STEP) {
            return outbox.send(from, Message::Hearing { asker, host });
        }
        segment.inquirers.retain(|&(peer, _)| peer != from);
        segment.inquirers.push((from, asker));
        if !segment.is_quiet() && segment.canvassed.is_none_or(|(last, _)| now >= last + STEP / 2) {
            self.canvass(at, Some(asker), outbox, now);
        }
    }

    /// A peer hears `host` on the subnet where this node is `own` (L3).
    pub(super) fn take_hearing(
        &mut self,
        from: NodeId,
        (own, host): (IpAddr, IpAddr),
        outbox: &mut Outbox,
    ) {
        let is_own = self.links.all.iter().flat_map(|it| &it.addresses).any(|it| it.addr() == host);
        for segment in self.links.segments.iter_mut().filter(|it| it.own.addr() == own) {
            if !is_own && segment.take_word(from, host) && !segment.asked.contains(&host) {
                ask(segment, (host, None), outbox);
            }
        }
    }

    /// L1 and L2.
    fn check(&mut self, at: usize, outbox: &mut Outbox, now: Instant) {
        let segment = &mut self.links.segments[at];
        segment.start_check();
        match segment.partner.filter(|_| !segment.is_failing()) {
            Some(Partner { address, mac, is_peer }) => {
                ask(segment, (address, Some(mac)), outbox);
                // A peer is the better partner, and one may have returned.
                if !is_peer && let Some((_, target)) = self.nearby(at).next() {
                    ask(&mut self.links.segments[at], target, outbox);
                }
            }
            None => self.canvass(at, None, outbox, now),
        }
        let segment = &self.links.segments[at];
        if segment.is_failing() {
            let inquiry =
                Message::Inquiry { asker: segment.own.addr(), client: segment.clients[0] };
            let informant = segment.informant.map(|(peer, _)| peer);
            let others = self.nearby(at).map(|(peer, _)| peer).filter(|&it| Some(it) != informant);
            informant.into_iter().chain(others).take(2).for_each(|to| {
                outbox.send(to, inquiry.clone());
            });
        }
    }

    /// Asks a few hosts, and others the next time.
    fn canvass(&mut self, at: usize, but: Option<IpAddr>, outbox: &mut Outbox, now: Instant) {
        let segment = &self.links.segments[at];
        let turn = segment.canvassed.map_or(0, |(_, turn)| turn.wrapping_add(1));
        let routers = self.links.next_hops.iter().copied().filter(|it| segment.own.contains(it));
        let strangers = routers.take(1).chain(segment.clients.into_iter().flatten());
        let peers = self.nearby(at).map(|(_, target)| target).filter(|it| Some(it.0) != but);
        let mut others = Vec::from_iter(peers.take(2).chain(strangers.map(|it| (it, None))));
        let shift = turn.checked_rem(others.len()).unwrap_or(0);
        others.rotate_left(shift);
        let first = match segment.informant {
            Some((_, host)) => Some((host, None)),
            None => segment
                .partner
                .map(|it| (it.address, Some(it.mac).filter(|_| turn.is_multiple_of(2)))),
        };
        // Three a step stay within the ARP budget, but leave no room for a host that a peer names.
        let count = if segment.informant.is_some() { 2 } else { 3 };
        let (segment, mut targets) = (&mut self.links.segments[at], Vec::<Target>::new());
        segment.canvassed = Some((now, turn));
        for target in first.into_iter().chain(others).filter(|it| Some(it.0) != but) {
            if targets.len() < count && !targets.iter().any(|it| it.0 == target.0) {
                targets.push(target);
                ask(segment, target, outbox);
            }
        }
    }

    /// The peers on a segment that are up: the next on the ring, then the others in turn.
    fn nearby(&self, at: usize) -> impl Iterator<Item = (NodeId, Target)> + use<> {
        let segment = &self.links.segments[at];
        let up = self.peers_on(segment).filter(|(_, peer, _)| peer.is_up());
        let mut peers = Vec::from_iter(up.map(|(id, _, target)| (id, target)));
        if let [_, rest @ ..] = &mut peers[..] {
            // By a long stride, since nodes that fail together may be many.
            let turn = segment.canvassed.map_or(0, |(_, turn)| turn.wrapping_mul(STRIDE));
            rest.rotate_left(turn.checked_rem(rest.len()).unwrap_or(0));
        }
        peers.into_iter()
    }

    fn peers_on(&self, segment: &Segment) -> impl Iterator<Item = (NodeId, &Peer, Target)> {
        let subnet = segment.own.trunc();
        self.peers.after(self.me).filter_map(move |(id, peer)| {
            let (own, mac) = peer.links().iter().find_map(|link| {
                Some((link.addresses.iter().find(|it| it.trunc() == subnet)?.addr(), link.mac))
            })?;
            (self.prober.owner(&self.peers, own) == Some(id)).then_some((
                id,
                peer,
                (own, Some(mac)),
            ))
        })
    }

    /// An address that is answered on every link would not move for the loss of one.
    fn mark_used<'a>(&mut self, announced: impl Iterator<Item = (IpAddr, &'a [String])>) {
        let speakers = self.speakers_link();
        let Links { all, segments, .. } = &mut self.links;
        segments.iter_mut().for_each(|segment| segment.is_used = false);
        if segments.iter().all(|segment| Some(segment.link) == speakers) {
            return;
        }
        for (address, names) in announced {
            let is_chosen = |link: &&Link| !names.is_empty() || link.is_on_subnet_of(address);
            for link in links_for(all, names, address).filter(is_chosen) {
                let here = segments.iter_mut().filter(|it| it.link == link.index);
                let best = here.min_by_key(|it| {
                    (!it.own.contains(&address), it.own.addr().is_ipv4() != address.is_ipv4())
                });
                best.into_iter().for_each(|it| it.is_used = Some(it.link) != speakers);
            }
        }
    }

    /// Heartbeats check that one.
    fn speakers_link(&self) -> Option<u32> {
        let own = self.own_address()?;
        let has_it = |link: &&Link| link.addresses.iter().any(|it| it.addr() == own);
        self.links.all.iter().find(has_it).map(|link| link.index)
    }

    /// A dark link takes with it those that would answer in its place, whose replies it would carry.
    fn publish_links(&mut self, outbox: &mut Outbox, now: Instant) {
        let (speakers, all) = (self.speakers_link(), &self.links.all);
        let dark = Vec::from_iter(all.iter().filter(|link| self.links.is_dark(link)));
        let is_usable = |(at, link): &(usize, &Link)| {
            let hides_it = |it: &Link| self.links.is_dark(it) && it.shares_subnet_with(link);
            Some(link.index) == speakers || !all[..=*at].iter().any(hides_it)
        };
        let usable =
            Vec::from_iter(all.iter().enumerate().filter(is_usable).map(|it| it.1.clone()));
        let indices = Vec::from_iter(dark.iter().map(|link| link.index));
        if indices != self.links.dark {
            outbox.emit(Event::LinksChanged);
            self.links.dark = indices;
        }
        self.edit_profile(|profile| profile.links = usable, outbox, now);
    }
}

impl Links {
    fn is_dark(&self, link: &Link) -> bool {
        self.segments.iter().any(|segment| segment.link == link.index && segment.is_dark)
    }
}

fn ask(segment: &mut Segment, (address, mac): Target, outbox: &mut Outbox) {
    segment.asked.retain(|&it| it != address);
    segment.asked.push(address);
    if segment.asked.len() > MOST_ASKED {
        segment.asked.remove(0);
    }
    outbox.emit(Event::Probe(Probe::Link { address, link: segment.link, mac }));
}

/// Inquiries may make a segment ask for ever with no check of its own.
const MOST_ASKED: usize = 16;
const STRIDE: usize = 7919;
