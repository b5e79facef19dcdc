//! Decides which node announces each address. Pure: events and the time go in, actions come out.
//!
//! Call any of the inputs, then [`Election::advance`], carry out the actions that it returns, and
//! call it again by [`Election::deadline`].

mod claims;
mod decide;
mod liveness;
mod message;
mod ownership;
mod peers;
mod rank;
#[cfg(test)]
mod simulation;
mod witness;

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use claims::Claim;
use liveness::Liveness;
pub(super) use message::{Health, Message, NodeId, Phase};
use ownership::Ownership;
#[cfg(test)]
pub(super) use ownership::Post;
pub use ownership::Stranded;
pub(super) use ownership::{Duty, Outcome};
pub(super) use peers::{Member, Pod};
pub(super) use rank::{Group, Placement};
pub use rank::{Terms, tie_break};

use super::link::{Link, Mac};

/// One speaker's part in the election.
pub(super) struct Election {
    timing: Timing,
    liveness: Liveness,
    ownership: Ownership,
    /// While this speaker may lack claims: when it stops waiting for a peer to confirm them.
    syncing_until: Option<Instant>,
    /// Since when the peers' digests have differed from this speaker's.
    differing_since: Option<Instant>,
    next_pull: Instant,
    announce_all_at: Option<Instant>,
    next_survey: Instant,
    survey: Survey,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    /// How long a node is silent before it is judged.
    pub failure_timeout: Duration,
    /// How long a node keeps its addresses with no speaker.
    pub hold_time: Duration,
}

/// What the driver is to do.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Send(NodeId, Message),
    /// Ask a node's kernel for a sign of life.
    Probe(IpAddr),
    ProbeGateway,
    ProbeApi,
    /// Start, change or stop answering for an address.
    Serve(IpAddr, Option<Duty>),
    /// Announce an owned address again, because caches may point elsewhere.
    Announce(IpAddr),
    /// What became of the group with this first address.
    Outcome(IpAddr, Outcome),
    /// A node's health changed; `first` if its speaker was never heard before.
    Judged {
        node: Arc<str>,
        health: Health,
        first: bool,
    },
    Survey(Survey),
}

/// An answer to a probe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reply {
    Kernel(IpAddr),
    /// With the index of its link.
    Gateway(u32),
    Api,
}

/// This speaker's place among the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Survey {
    /// It has learnt the claims, and answers for its addresses.
    pub joined: bool,
    /// It is the one that reports on Services that nobody announces.
    pub scribe: bool,
    /// Nodes whose speaker is ready, but cannot be heard.
    pub unheard: Vec<Arc<str>>,
}

impl Election {
    pub(super) fn new(me: NodeId, timing: Timing, failback: bool, now: Instant) -> Self {
        Self {
            timing,
            liveness: Liveness::new(me, timing, now),
            ownership: Ownership::new(timing, failback),
            syncing_until: Some(now + LONGEST_SYNC),
            differing_since: None,
            next_pull: now,
            announce_all_at: None,
            next_survey: now,
            survey: Survey::default(),
        }
    }

    /// Adds, changes or removes a node, this one included.
    pub(super) fn set_member(&mut self, id: NodeId, member: Option<Member>, now: Instant) {
        match id == self.liveness.me {
            true => self.ownership.set_own_member(member),
            false => self.liveness.set_member(id, member, now),
        }
    }

    /// Replaces or removes groups, each named by its first address. Returns whether the set of
    /// addresses may have changed.
    pub(super) fn set_groups(
        &mut self,
        groups: Vec<(IpAddr, Option<Group>)>,
        now: Instant,
    ) -> bool {
        self.ownership.set_groups(groups, self.liveness.me, now)
    }

    /// Gives the second placement to all groups that have the very first.
    pub(super) fn replace_placement(&mut self, placements: [Arc<Placement>; 2]) {
        self.ownership.replace_placement(placements);
    }

    /// The addresses of all groups.
    pub(super) fn addresses(&self) -> impl ExactSizeIterator<Item = IpAddr> {
        self.ownership.addresses()
    }

    pub(super) fn set_links(&mut self, links: Vec<Link>, now: Instant) {
        if links != self.liveness.profile.links {
            self.liveness.edit_profile(|profile| profile.links = links, now);
            self.ownership.reconsider_all();
        }
    }

    /// The node is fit to take traffic.
    pub(super) fn set_warm(&mut self, now: Instant) {
        self.liveness.edit_profile(|profile| profile.warm = true, now);
    }

    /// Hands the group over, if this node has it and is not first in rank.
    pub(super) fn rebalance(&mut self, group: IpAddr) {
        self.ownership.rebalance(group);
    }

    /// Takes a claim found in the API. That is all there is at a cold start, or behind a firewall.
    pub(super) fn learn_claim(&mut self, address: IpAddr, claim: Claim, now: Instant) {
        self.ownership.learn(address, claim, &mut self.liveness, now);
    }

    pub(super) fn probe_answered(&mut self, reply: Reply, now: Instant) {
        self.liveness.probe_answered(reply, now);
    }

    pub(super) fn receive(&mut self, from: NodeId, message: Message, now: Instant) {
        if self.liveness.peers.get(from).is_none() {
            return;
        }
        self.liveness.receive(from, &message, now);
        match message {
            Message::Beat { digest }
            | Message::Hello { digest, .. }
            | Message::Welcome { digest, .. } => {
                self.compare_claims(from, digest, now);
            }
            Message::Pull(buckets) => {
                let claims = self.ownership.claims.differing_from(&buckets);
                self.liveness
                    .actions
                    .extend(in_datagrams(&claims).map(|part| Action::Send(from, part)));
            }
            Message::Claims(claims) => {
                for (address, claim) in claims {
                    self.learn_claim(address, claim, now);
                }
            }
            Message::Ask(_) | Message::Vouch { .. } | Message::Verdict(..) => {}
        }
    }

    /// Tells the others that this speaker is `Restarting` or `Leaving`.
    pub(super) fn depart(&mut self, phase: Phase, now: Instant) {
        self.liveness.edit_profile(|profile| profile.phase = phase, now);
    }

    /// Whether a departing speaker has nothing left to wait for.
    pub(super) fn may_exit(&self) -> bool {
        let staying = self.liveness.profile.phase == Phase::Restarting;
        self.liveness.is_profile_known()
            && (staying || !self.ownership.awaits_successor(&self.liveness))
    }

    /// Announcements wait while this speaker may be wrong about what it owns.
    pub(super) fn may_announce(&self) -> bool {
        self.syncing_until.is_none() && self.liveness.profile.phase == Phase::Serving
    }

    /// Whether `mac` may belong to a successor whose claim cannot arrive.
    pub(super) fn may_be_successor(&self, mac: Mac, now: Instant) -> bool {
        self.liveness.is_deaf(now) && self.node_with(mac).is_some()
    }

    pub(super) fn address_of(&self, node: NodeId) -> Option<IpAddr> {
        self.liveness.peers.get(node)?.member.address
    }

    pub(super) fn node_at(&self, address: IpAddr) -> Option<&Arc<str>> {
        let mut members = self.liveness.peers.0.values().map(|peer| &peer.member);
        members.find(|member| member.address == Some(address)).map(|member| &member.name)
    }

    pub(super) fn node_with(&self, mac: Mac) -> Option<&Arc<str>> {
        let has_it = |peer: &&peers::Peer| {
            peer.profile.iter().flat_map(|profile| &profile.links).any(|link| link.mac == mac)
        };
        self.liveness.peers.0.values().find(has_it).map(|peer| &peer.member.name)
    }

    pub(super) fn deadline(&self, now: Instant) -> Instant {
        let deadline = self.liveness.deadline();
        self.ownership.deadline(now).map_or(deadline, |due| due.min(deadline))
    }

    pub(super) fn advance(&mut self, now: Instant) -> Vec<Action> {
        self.liveness.advance(now);
        let news = mem::take(&mut self.liveness.news);
        if news.lost_touch || self.liveness.is_unsure(now) {
            self.syncing_until = Some(now + LONGEST_SYNC);
        } else if self
            .syncing_until
            .is_some_and(|end| now >= end || self.liveness.peers.0.is_empty())
        {
            self.finish_sync(now);
        }
        if news.healed {
            // Not at once: first the claims from the other side have to arrive.
            self.announce_all_at.get_or_insert(now + self.timing.failure_timeout);
        }
        self.ownership.peers_changed(&news.changed, self.liveness.me);
        let may_act = self.may_announce();
        self.ownership.advance(&self.liveness, may_act, now);
        if self.announce_all_at.take_if(|time| may_act && *time <= now).is_some() {
            self.liveness.actions.extend(self.ownership.owned().map(Action::Announce));
        }

        if !self.ownership.made.is_empty() {
            self.liveness.ask_gateway(now);
        }
        for part in in_datagrams(&mem::take(&mut self.ownership.made)) {
            self.liveness.broadcast(part);
        }
        self.liveness.digest = self.ownership.claims.digest();
        if now >= self.next_survey {
            self.take_survey(now);
        }
        self.ownership.actions.append(&mut self.liveness.actions);
        mem::take(&mut self.ownership.actions)
    }

    /// Pulls claims when digests differ for longer than a broadcast takes to arrive.
    fn compare_claims(&mut self, from: NodeId, digest: u64, now: Instant) {
        let syncing = self.syncing_until.is_some();
        if digest == self.ownership.claims.digest() {
            let is_authority = self.liveness.peers.get(from).is_some_and(peers::Peer::is_up);
            if syncing && is_authority && !self.liveness.is_unsure(now) {
                self.finish_sync(now);
            }
            return;
        }
        let since =
            self.differing_since.filter(|&since| now - since < self.timing.failure_timeout * 2);
        let lasting =
            now - *self.differing_since.insert(since.unwrap_or(now)) >= self.timing.beats(0.5);
        if (syncing || lasting) && now >= self.next_pull {
            self.next_pull = now + self.timing.beats(if syncing { 1.0 } else { 4.0 });
            let pull = Message::Pull(self.ownership.claims.bucket_digests());
            self.liveness.actions.push(Action::Send(from, pull));
        }
    }

    fn finish_sync(&mut self, now: Instant) {
        self.syncing_until = None;
        if self.liveness.profile.phase == Phase::Joining {
            self.liveness.edit_profile(|profile| profile.phase = Phase::Serving, now);
            self.liveness.ask_gateway(now);
            self.next_survey = now;
        }
        self.ownership.reconsider_all();
    }

    fn take_survey(&mut self, now: Instant) {
        self.next_survey = now + SURVEY_INTERVAL;
        self.ownership.claims.expire_strays(now);
        let Liveness { me, peers, profile, .. } = &self.liveness;
        let is_writing =
            |peer: &peers::Peer| peer.is_up() || (!peer.health.is_down() && peer.runs_by_api());
        let unheard = peers.0.values().filter(|peer| peer.is_unheard(now));
        let survey = Survey {
            joined: profile.phase != Phase::Joining,
            scribe: self.may_announce() && !peers.0.range(..me).any(|(_, peer)| is_writing(peer)),
            unheard: unheard.map(|peer| peer.member.name.clone()).collect(),
        };
        if survey != self.survey {
            self.survey = survey.clone();
            self.liveness.actions.push(Action::Survey(survey));
        }
    }
}

impl Timing {
    /// So many intervals between heartbeats, of which a failure timeout has six.
    fn beats(self, count: f32) -> Duration {
        self.failure_timeout * (count * 2.0) as u32 / 12
    }

    /// A silence of everything that is too long to be chance, and too short to have been judged.
    fn silence(self) -> Duration {
        self.beats(3.5)
    }
}

fn in_datagrams(claims: &[(IpAddr, Claim)]) -> impl Iterator<Item = Message> {
    claims.chunks(CLAIMS_PER_DATAGRAM).map(|part| Message::Claims(part.into()))
}

/// With IPv6 addresses this still fits the 1,280 bytes that any link carries.
const CLAIMS_PER_DATAGRAM: usize = 26;
const LONGEST_SYNC: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
