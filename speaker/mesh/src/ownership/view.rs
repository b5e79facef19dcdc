//! What this node knows of a group's candidates at one moment.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac, links_for};

use super::balance::Balance;
use super::contest::Contest;
use super::offers::Offers;
use crate::detector::Detector;
use crate::detector::peers::Peer;
use crate::packet::Phase;
use crate::rank::Merit;
use crate::timer::Timing;
use crate::{Candidate, Claim, Health, NodeId, Process, Stranded, Terms};

pub(super) struct View<'a> {
    pub detector: &'a Detector,
    pub balance: &'a Balance,
    pub offers: &'a Offers,
    pub timing: Timing,
    /// This node cannot carry traffic.
    pub is_unable: bool,
    /// It is in step with the others, and so may take and release.
    pub may_act: bool,
    /// A former holder has had time to override this node's provisional claims.
    pub may_confirm: bool,
    pub now: Instant,
}

/// The part of a view that stays the same for a turn of decisions.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub detector: &'a Detector,
    pub may_act: bool,
    pub may_confirm: bool,
    pub now: Instant,
}

impl Moment<'_> {
    pub(super) fn is_cordoned(&self) -> bool {
        self.detector.own().is_some_and(|own| own.cordoned)
    }
}

impl View<'_> {
    pub(super) fn me(&self) -> NodeId {
        self.detector.me()
    }

    pub(super) fn name_of(&self, node: NodeId) -> &str {
        self.detector.peers().get(&node).map_or(self.own_name(), |peer| &peer.member().name)
    }

    /// `None` if the peer is no candidate.
    pub(super) fn merit_of(&self, contest: &Contest, node: NodeId) -> Option<Merit> {
        let terms = contest.group().terms(contest.placement(), node)?;
        contest.group().merit(terms, self.detector.peers().get(&node)?.candidate())
    }

    /// `None` if this node is no candidate.
    pub(super) fn own_merit(&self, contest: &Contest) -> Option<Merit> {
        let (own, profile) = (self.detector.own()?, self.detector.profile());
        let (name, links, fit, cordoned) = (&*own.name, &*profile.links, profile.fit, own.cordoned);
        contest.group().merit(self.own_terms(contest)?, Candidate { name, links, fit, cordoned })
    }

    /// If not, the groups that are held here are decided again when [`Self::may_confirm`] holds.
    pub(super) fn has_recovered(&self, peer: &Peer) -> bool {
        self.may_confirm || self.now >= peer.since() + self.timing.recovery
    }

    /// The other candidates, among the peers that pass a test.
    pub(super) fn rivals<'a>(
        &'a self,
        contest: &'a Contest,
        counts: impl Fn(&Peer) -> bool + 'a,
    ) -> impl Iterator<Item = ((NodeId, &'a Peer), Merit)> {
        self.allowed_peers(contest).filter(move |(_, peer, _)| counts(peer)).filter_map(
            |(id, peer, terms)| Some(((id, peer), contest.group().merit(terms, peer.candidate())?)),
        )
    }

    /// Those of them that outrank this node.
    pub(super) fn ahead<'a>(
        &'a self,
        contest: &'a Contest,
        mine: Merit,
        counts: impl Fn(&Peer) -> bool + 'a,
    ) -> impl Iterator<Item = NodeId> {
        let (group, own_tie) = (contest.group(), contest.group().tie_break(self.own_name()));
        self.rivals(contest, counts).filter_map(move |((id, peer), merit)| {
            let wins_tie = || group.tie_break(&peer.member().name) > own_tie;
            (merit > mine || merit == mine && wins_tie()).then_some(id)
        })
    }

    /// How long this node leaves a vacant group to better candidates (G3).
    pub(super) fn queue_time(
        &self,
        contest: &Contest,
        mine: Merit,
        old: Option<Claim>,
        vacant_since: Instant,
    ) -> Duration {
        // One that fell silent with the holder may only be out of this node's reach.
        let counts = |peer: &Peer| {
            let has_failed = peer.health().is_down() && peer.phase() == Some(Phase::Serving);
            peer.is_up() || has_failed && peer.since() + self.timing.late > vacant_since
        };
        let former = old.and_then(Claim::former);
        let ahead = self.ahead(contest, mine, counts);
        let places = ahead.filter(|&id| former != Some(id));

        // Speakers that cannot be heard get time to claim through the store. For a group that nobody
        // ever held, so do those that are still starting: else the first to start would take all.
        let is_starting = |peer: &Peer| {
            let is_due = peer.member().process != Process::Absent;
            peer.health() == Health::Away && peer.phase().map_or(is_due, |it| it == Phase::Joining)
        };
        let rank = |terms: &Terms, name| (terms.score, contest.group().tie_break(name));
        let unheard = self.allowed_peers(contest).filter(|(_, peer, terms)| {
            (peer.is_unheard(self.now) || old.is_none() && is_starting(peer))
                && Some(rank(terms, &peer.member().name))
                    > self.own_terms(contest).map(|terms| rank(terms, self.own_name()))
        });
        self.timing.timeout * places.take(LONGEST_QUEUE).count() as u32
            + GRACE * unheard.take(2).count() as u32
    }

    /// Why nobody can hold the group, if so. This node is no candidate.
    pub(super) fn stranded(&self, contest: &Contest) -> Option<Stranded> {
        let mut allowed = self.allowed_peers(contest).map(|(_, peer, _)| peer);
        let may_return =
            |peer: &Peer| peer.health() == Health::Away && peer.member().process != Process::Absent;
        if self.rivals(contest, Peer::is_up).next().is_some() || allowed.any(may_return) {
            return None;
        }
        let has_speaker = self.own_terms(contest).is_some()
            || self.allowed_peers(contest).any(|(_, peer, _)| peer.is_up());
        Some(if has_speaker { Stranded::NoInterface } else { Stranded::NoSpeaker })
    }

    /// The links on which this node would hold an address, and the MAC of the first.
    pub(super) fn own_links(
        &self,
        contest: &Contest,
        address: IpAddr,
    ) -> Option<(Box<[u32]>, Mac)> {
        let names = &self.own_terms(contest)?.interfaces;
        let links = links_for(&self.detector.profile().links, names, address);
        let mac = links.clone().next()?.mac;
        Some((links.map(|link| link.index).collect(), mac))
    }

    /// On each of the holder's links, the first few speakers after it on the ring stand in. So does
    /// the first that could take the group, should their answers not get through (G5).
    pub(super) fn stand_in_links(
        &self,
        contest: &Contest,
        address: IpAddr,
        holder: NodeId,
    ) -> Option<Box<[(u32, Mac)]>> {
        let (me, peers) = (self.detector.me(), self.detector.peers());
        let terms_of = |id| contest.group().terms(contest.placement(), id);
        // Off the speakers' link, it would not learn of the next move (A3).
        let terms = terms_of(holder).filter(|_| !self.detector.is_detached())?;
        let distance = |id: NodeId| id.0.wrapping_sub(holder.0);
        let stand_in = |theirs: &Link| {
            let adjoins = |link: &Link| link.adjoins(theirs);
            let own = self.detector.profile().links.iter().find(|link| adjoins(link))?;
            let before_me = peers.after(holder).take_while(|it| distance(it.0) < distance(me));
            let able = before_me.filter(|(_, it)| it.is_up() && it.links().iter().any(adjoins));
            let (mut is_first_heir, mut place) = (terms_of(me).is_some(), 0);
            for (id, _) in able {
                (is_first_heir, place) = (is_first_heir && terms_of(id).is_none(), place + 1);
                if place >= STAND_INS && !is_first_heir {
                    return None;
                }
            }
            Some((own.index, theirs.mac))
        };
        let theirs = links_for(peers.get(&holder)?.links(), &terms.interfaces, address);
        let links = Box::from_iter(theirs.filter_map(stand_in));
        (!links.is_empty()).then_some(links)
    }

    fn own_name(&self) -> &str {
        self.detector.own().map_or("", |own| &own.name)
    }

    fn own_terms<'a>(&self, contest: &'a Contest) -> Option<&'a Terms> {
        contest.group().terms(contest.placement(), self.detector.me())
    }

    fn allowed_peers<'a>(
        &'a self,
        contest: &'a Contest,
    ) -> impl Iterator<Item = (NodeId, &'a Peer, &'a Terms)> {
        let allowed = contest.group().allowed(contest.placement());
        allowed.filter_map(|(id, terms)| Some((id, self.detector.peers().get(&id)?, terms)))
    }
}

/// Time for another speaker to see a change in its inputs and act on it.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// Candidates further back than this all wait equally long, which saves ranking them.
const LONGEST_QUEUE: usize = 4;
const STAND_INS: usize = 3;
