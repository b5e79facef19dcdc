//! The routes meant for one router, and how they differ from what it was sent.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::BytesMut;
use ipnet::IpNet;

use crate::packet::UpdateWriter;
use crate::{Attributes, Family, RouteChange};

/// The Adj-RIB-Out of one family. Changes made while the router is not reading cancel out here,
/// so memory follows the number of routes and not the number of changes.
#[derive(Debug, Default)]
pub(crate) struct Rib {
    wanted: BTreeMap<IpNet, Arc<Attributes>>,
    /// What the router holds for each prefix where that is not what is wanted.
    outdated: BTreeMap<IpNet, Option<Arc<Attributes>>>,
    /// Whether all of `wanted` is to be sent, changed or not.
    resend: bool,
    /// How many routes the router holds, or none without a session that carries this family.
    announced: Option<usize>,
}

impl Rib {
    pub(crate) fn apply(&mut self, (prefix, new): RouteChange) {
        let old = match &new {
            Some(attributes) => self.wanted.insert(prefix, attributes.clone()),
            None => self.wanted.remove(&prefix),
        };
        match self.outdated.entry(prefix) {
            Entry::Occupied(held) if *held.get() == new => {
                held.remove();
            }
            Entry::Vacant(held) if old != new && self.announced.is_some() => {
                held.insert(old);
            }
            _ => {}
        }
    }

    /// Withdraws all that the router holds, and returns the number of UPDATEs.
    pub(crate) fn recall(&mut self, writer: &UpdateWriter, out: &mut BytesMut) -> u64 {
        if self.announced.is_none() {
            return 0;
        }
        let current = self.wanted.keys().filter(|prefix| !self.outdated.contains_key(prefix));
        let outdated =
            self.outdated.iter().filter_map(|(prefix, held)| held.as_ref().map(|_| prefix));
        let held: Vec<IpNet> = current.chain(outdated).copied().collect();
        self.forget_router();
        writer.withdraw(&held, out)
    }

    /// Starts from a router that holds nothing.
    pub(crate) fn forget_router(&mut self) {
        self.outdated.clear();
        self.announced = None;
    }

    pub(crate) fn resend(&mut self) {
        self.resend = true;
    }

    pub(crate) fn wanted(&self) -> usize {
        self.wanted.len()
    }

    pub(crate) fn announced(&self) -> usize {
        self.announced.unwrap_or(0)
    }

    /// Writes the UPDATEs that bring the router up to date, and returns their number.
    pub(crate) fn flush(&mut self, writer: &UpdateWriter, out: &mut BytesMut) -> u64 {
        let everything = std::mem::take(&mut self.resend) || self.announced.is_none();
        let outdated = std::mem::take(&mut self.outdated);
        self.announced = Some(self.wanted.len());

        let mut groups: BTreeMap<&Attributes, Vec<IpNet>> = BTreeMap::new();
        let mut withdrawn = Vec::new();
        for prefix in outdated.into_keys() {
            match self.wanted.get(&prefix) {
                Some(_) if everything => {}
                Some(attributes) => groups.entry(attributes).or_default().push(prefix),
                None => withdrawn.push(prefix),
            }
        }
        if everything {
            for (&prefix, attributes) in &self.wanted {
                groups.entry(attributes).or_default().push(prefix);
            }
        }
        // Announcements go first, so that an aggregate replacing host routes leaves no gap.
        let announcements: u64 = groups
            .iter()
            .map(|(attributes, prefixes)| writer.announce(attributes, prefixes, out))
            .sum();
        announcements + writer.withdraw(&withdrawn, out)
    }
}

/// One [`Rib`] for each family.
#[derive(Debug, Default)]
pub(crate) struct Ribs(pub(crate) [Rib; 2]);

impl Ribs {
    pub(crate) fn of(&mut self, family: Family) -> &mut Rib {
        &mut self.0[family as usize]
    }
}
