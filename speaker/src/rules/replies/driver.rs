//! Keeps the kernel's marks, rules and routes as the ways need them.

use std::collections::BTreeSet;
use std::io;
use std::time::Instant;

use lodestone_host::nftables::{Family, check_access};
use lodestone_host::routing::{self, Route, Rule};
use lodestone_host::sysctl;
use tokio::sync::watch;
use tracing::{info, warn};

use super::marks::{Mask, Numbered};
use super::policy::{Owner, PROTOCOL, Policy};
use super::table::table;
use super::wanted::Wish;
use super::ways::{Site, Uplink, Way};
use crate::rules::Surroundings;
use crate::rules::keeper::Keeper;

/// It has nftables tables of its own, which exist only while there is a way. A kernel that refuses
/// them still hands connections over.
pub(in crate::rules) struct Replies {
    keeper: Keeper,
    mask: Mask,
    owner: Owner,
    wishes: Option<Vec<Wish>>,
    /// `None` until the last speaker's have been read.
    numbers: Option<Vec<Numbered>>,
    /// The links on which `src_valid_mark` was off.
    turned_on: BTreeSet<u32>,
    /// What the nftables tables were made from.
    marked: Option<Marking>,
    /// What was wanted when all else was last removed.
    swept: Option<Policy>,
    trouble: Option<String>,
}

#[derive(PartialEq)]
struct Marking {
    ways: Vec<(u32, Way)>,
    uplinks: Vec<Uplink>,
}

impl Replies {
    pub(in crate::rules) fn new(tables: &str, port: u16, mask: Mask, now: Instant) -> Self {
        Self {
            keeper: Keeper::new(format!("{tables}-replies"), now),
            mask,
            owner: Owner(port),
            wishes: None,
            numbers: None,
            turned_on: BTreeSet::new(),
            marked: None,
            swept: None,
            trouble: None,
        }
    }

    /// Returns whether that is news.
    pub(in crate::rules) fn want(&mut self, wishes: Vec<Wish>) -> bool {
        let is_news = self.wishes.as_ref() != Some(&wishes);
        self.wishes = Some(wishes);
        is_news
    }

    /// Puts all of it right, and returns what falls short, as words that continue the speaker's
    /// name. Until all is known, what the last speaker left stays.
    pub(in crate::rules) fn review(
        &mut self,
        surroundings: &watch::Receiver<Option<Surroundings>>,
        now: Instant,
    ) -> Option<String> {
        let is_asked = !self.wishes.as_ref()?.is_empty();
        if !is_asked && self.swept == Some(Policy::default()) {
            return None;
        }
        // The kernel can take long, and layer 2 must not wait for the channel's lock.
        let surroundings = surroundings.borrow().clone()?;
        let trouble = self.keep(&surroundings, now).unwrap_or_else(|error| {
            is_asked.then(|| format!(
                "cannot route replies, since the kernel refuses: {error}; check the gateways, and \
                 that it has policy routing, nft_ct and nft_fib_ipv4"
            ))
        });
        match &trouble {
            Some(new) if trouble != self.trouble => warn!("this speaker {new}"),
            _ => {}
        }
        self.trouble.clone_from(&trouble);
        trouble
    }

    /// Removes all that this installation has put there.
    pub(in crate::rules) fn remove(&mut self) -> io::Result<()> {
        check_access()?;
        self.keeper.delete().and(self.sweep(&Policy::default()))
    }

    fn keep(&mut self, surroundings: &Surroundings, now: Instant) -> io::Result<Option<String>> {
        if self.numbers.is_none() {
            let routes = all_routes()?;
            self.numbers = Some(self.owner.numbers(&routes));
            self.recall(&routes);
        }
        let (wishes, before) = (self.wishes.as_deref(), self.numbers.as_deref());
        let (wishes, before) = (wishes.unwrap_or_default(), before.unwrap_or_default());
        let (neighbors, rules) = (routing::neighbors()?, routing::rules()?);
        let site = Site { surroundings, neighbors: &neighbors };
        let foreign = rules.iter().filter(|rule| !self.owner.has_rule(rule, &rules));
        let foreign = Vec::from_iter(foreign.map(|rule| (rule.family, rule.mark)));
        let ways = site.ways(wishes);
        let count = ways.len();
        let ways = self.mask.number(ways, before, &foreign, self.owner.0);
        let mut policy = Policy::of(&ways, self.mask, self.owner, sysctl::has_strict_filter);
        self.numbers = Some(self.owner.numbers(&policy.routes));
        let trouble = if ways.len() < count {
            Some(TOO_MANY.into())
        } else {
            site.distant_peer(wishes).map(|peer| {
                format!(
                    "cannot route replies to BGPPeer {peer}, whose router is on none of its \
                     interfaces that are up and not excluded"
                )
            })
        };

        let mut off = Vec::new();
        for &link in &policy.links {
            off.extend((routing::src_valid_mark(link)? == Some(false)).then_some(link));
        }
        self.turned_on.extend(&off);
        let reminded = self.turned_on.iter().filter(|link| policy.links.contains(link));
        policy.routes.extend(reminded.map(|&link| self.owner.reminder(link)));

        // Each step is tried, since a route or a family that the kernel refuses must not stop the others.
        let added = add(&policy, &rules, &off);
        let uplinks = site.uplinks();
        let mut unknown = uplinks.iter().filter(|it| it.needs_resolving(&ways));
        let added = added.and(unknown.try_for_each(|it| routing::resolve(it.link, it.router)));
        let marked = self.mark(Marking { ways, uplinks }, now);
        if self.swept.as_ref() != Some(&policy) && (marked.is_ok() || policy.rules.is_empty()) {
            self.sweep(&policy)?;
            if !policy.rules.is_empty() {
                info!(gateways = count, "routing replies");
            }
            self.swept = Some(policy);
        }
        added.and(marked).map(|()| trouble)
    }

    fn mark(&mut self, marking: Marking, now: Instant) -> io::Result<()> {
        let (has_changed, mask) = (self.marked.take().as_ref() != Some(&marking), self.mask);
        let Marking { ways, uplinks } = &marking;
        if !ways.is_empty() {
            let tables = || Family::ALL.map(|family| table(family, ways, uplinks, mask)).into();
            self.keeper.keep(has_changed, tables, now)?;
        } else if has_changed {
            self.keeper.delete()?;
        }
        self.marked = Some(marking);
        Ok(())
    }

    /// Removes what is not in `policy`. This reads every route, so it waits for a change.
    fn sweep(&mut self, policy: &Policy) -> io::Result<()> {
        let rules = routing::rules()?;
        let own = rules.iter().filter(|rule| self.owner.has_rule(rule, &rules));
        own.filter(|rule| !policy.rules.contains(rule)).try_for_each(Rule::delete)?;
        let mut stale = all_routes()?;
        stale.retain(|route| self.owner.has_table(route.table) && !policy.routes.contains(route));
        self.recall(&stale);
        for &link in self.turned_on.iter().filter(|link| !policy.links.contains(link)) {
            routing::set_src_valid_mark(link, false)?;
        }
        self.turned_on.retain(|link| policy.links.contains(link));
        stale.iter().try_for_each(Route::delete)
    }

    fn recall(&mut self, routes: &[Route]) {
        let reminders = routes.iter().filter(|&it| *it == self.owner.reminder(it.link));
        self.turned_on.extend(reminders.map(|it| it.link));
    }
}

/// Adds what is lacking, given the kernel's `rules` and the links where `src_valid_mark` is `off`.
fn add(policy: &Policy, rules: &[Rule], off: &[u32]) -> io::Result<()> {
    let mut outcome = Ok(());
    for table in policy.routes.chunk_by(|a, b| (a.table, a.family()) == (b.table, b.family())) {
        let present = routing::routes(table[0].family(), PROTOCOL, Some(table[0].table))?;
        for route in table.iter().filter(|route| !present.contains(route)) {
            outcome = outcome.and(route.add());
        }
    }
    for &link in off {
        outcome = outcome.and(routing::set_src_valid_mark(link, true));
    }
    // A rule that came without the one before it would send requests back to the gateway.
    for family in Family::ALL {
        let mut lacking =
            policy.rules.iter().filter(|it| it.family == family && !rules.contains(it));
        outcome = outcome.and(lacking.try_for_each(Rule::add));
    }
    outcome
}

fn all_routes() -> io::Result<Vec<Route>> {
    let [v4, v6] = Family::ALL.map(|family| routing::routes(family, PROTOCOL, None));
    Ok([v4?, v6?].concat())
}

const TOO_MANY: &str =
    "has more gateways for replies than marks for them; widen --reply-mark-mask, or list fewer";
