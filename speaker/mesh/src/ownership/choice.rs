//! To which node a group is offered, and whether that node agrees.

use std::cmp::Reverse;

use super::balance::STEADY;
use super::contest::Contest;
use super::view::View;
use crate::detector::peers::Peer;
use crate::packet::Purpose;
use crate::rank::Merit;
use crate::{NodeId, Standing};

/// What the holder of a group finds when it looks for a better node.
pub(super) enum Proposal {
    Offer(NodeId, Purpose),
    /// It may find one later, though nothing changes.
    NotYet,
    Stay,
}

impl View<'_> {
    /// The candidate that is to have a vacant group (O2). `former` has let it go, or is down.
    pub(super) fn heir(&self, contest: &Contest, former: Option<NodeId>) -> Option<NodeId> {
        let peers = self.takers(contest).chain(self.own_merit(contest).map(|it| (self.me(), it)));
        let ranked = peers.map(|(id, merit)| ((merit, Reverse(self.balance.load(id))), id));
        self.best(contest, ranked.filter(|&(_, id)| Some(id) != former))
    }

    /// The harmless move of a group that this node holds (M1 to M4).
    pub(super) fn proposal(&self, contest: &Contest) -> Proposal {
        let Some(mine) = self.own_merit(contest) else { return Proposal::Stay };
        let is_harmless = |id| self.balance.can_hand_over(id);
        let takers = self.takers(contest).filter(|&(id, merit)| {
            // Under failback, any but the very best would have to pass the group on.
            merit >= mine
                && merit.is_in_service()
                && (is_harmless(id) || self.balance.has_failback())
        });
        let takers = Vec::from_iter(takers);
        let is_willing = |id| self.balance.has_failback() || !self.offers.has_refused(id);
        let better = takers.iter().filter(|(_, merit)| *merit > mine);
        let better =
            better.map(|&(id, it)| ((it, is_willing(id), Reverse(self.balance.load(id))), id));
        let better = self.best(contest, better).filter(|&id| is_harmless(id));
        match better {
            Some(node) if !mine.uncordoned => Proposal::Offer(node, Purpose::Cordon),
            // A candidate may be recovering, or silent for a moment.
            None if !mine.uncordoned => Proposal::NotYet,
            _ if self.now < contest.last_change() + STEADY => Proposal::NotYet,
            Some(node) => Proposal::Offer(node, Purpose::Rank),
            None => self.evenness(contest, takers.iter().map(|&(id, _)| id)),
        }
    }

    /// M4.
    fn evenness(
        &self,
        contest: &Contest,
        equals: impl Iterator<Item = NodeId> + Clone,
    ) -> Proposal {
        let (load, is_stalled) = (self.balance.load(self.me()), self.balance.is_stalled(self.now));
        let mut loads = equals.map(|id| (self.balance.load(id), id));
        let is_willing = |id| !is_stalled || !self.offers.has_refused(id);
        let lighter = loads.clone().filter(|&(theirs, _)| theirs + 2 <= load);
        match self.best(contest, lighter.map(|(it, id)| ((is_willing(id), Reverse(it)), id))) {
            None => Proposal::Stay,
            // This node might otherwise give groups away, only to get others from a heavier one.
            Some(_) if !is_stalled && loads.any(|(theirs, _)| theirs > load) => Proposal::NotYet,
            Some(node) => Proposal::Offer(node, Purpose::Evenness { load }),
        }
    }

    /// The node that gets a group of this one's on request: the one named, or else the best (M5).
    pub(super) fn rebalanced_to(&self, contest: &Contest, named: Option<NodeId>) -> Option<NodeId> {
        // Each of a group's Services asks, and the first may have brought it here.
        let mine = self.own_merit(contest).filter(|_| named != Some(self.me()))?;
        let mut rivals = self.rivals(contest, Peer::is_up);
        if let Some(named) = named.filter(|id| self.detector.peers().contains_key(id)) {
            return rivals.any(|((id, _), merit)| id == named && merit >= mine).then_some(named);
        }
        let standing = |id| {
            let is_holder = id == self.me();
            let load = self.balance.load(id).saturating_sub(is_holder.into());
            Standing { load, is_holder }.order()
        };
        let all = rivals.map(|((id, _), merit)| (id, merit)).chain([(self.me(), mine)]);
        let best = self.best(contest, all.map(|(id, merit)| ((merit, standing(id)), id)));
        best.filter(|&id| id != self.me())
    }

    /// Whether this node takes a group that its holder offers. Both must find the move right, so
    /// one with outdated inputs cannot pass a group to and fro (O3).
    pub(super) fn accepts(&self, contest: &Contest, holder: NodeId, purpose: Purpose) -> bool {
        let Some(mine) = self.own_merit(contest) else { return false };
        let is_harmless = contest.group().is_movable
            && self.balance.can_hand_over(holder)
            && mine.is_in_service();
        let is_due = is_harmless && self.balance.has_room(self.now);
        let theirs = || self.merit_of(contest, holder);
        match purpose {
            Purpose::Vacancy => false,
            Purpose::Rebalance => true,
            // This node may not have seen the cordon yet.
            Purpose::Cordon => is_harmless,
            Purpose::Rank => is_due && theirs().is_some_and(|theirs| theirs < mine),
            Purpose::Evenness { load } => {
                is_due && theirs() == Some(mine) && self.balance.load(self.me()) + 2 <= load
            }
        }
    }

    /// The other candidates that can be expected to answer an offer.
    fn takers<'a>(&'a self, contest: &'a Contest) -> impl Iterator<Item = (NodeId, Merit)> {
        // The proxy of a node that is not ready may know only outdated endpoints.
        let is_ready = |peer: &Peer| {
            let has_recovered = self.now >= peer.since() + self.timing.recovery;
            peer.is_up() && peer.member().ready && peer.takes_offers() && has_recovered
        };
        let rivals = self.rivals(contest, is_ready).map(|((id, _), merit)| (id, merit));
        rivals.filter(|&(id, _)| !self.detector.is_silent(id, self.now))
    }

    /// The node with the greatest key. Only those that tie for it are hashed.
    fn best<K: Ord>(
        &self,
        contest: &Contest,
        nodes: impl Iterator<Item = (K, NodeId)>,
    ) -> Option<NodeId> {
        let nodes = Vec::from_iter(nodes);
        let greatest = nodes.iter().map(|(key, _)| key).max()?;
        let tied = nodes.iter().filter(|(key, _)| key == greatest).map(|&(_, id)| id);
        tied.max_by_key(|&id| contest.group().tie_break(self.name_of(id)))
    }
}
