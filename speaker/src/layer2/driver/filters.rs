//! The links on which the kernel drops the requests of clients behind a router.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lodestone_crds::reports::layer2::ReversePath;
use lodestone_host::{Network, reverse_path};

#[derive(Default)]
pub(super) struct Filters {
    /// The IPv4 links by which the default route does not leave.
    side_links: Vec<String>,
    /// The kernel's count of drops, and when it last rose.
    drops: Option<(u64, Option<Instant>)>,
    found: BTreeMap<String, ReversePath>,
}

impl Filters {
    pub(super) fn handle_network(&mut self, network: &Network) {
        let side = network.links.iter().filter(|link| {
            !network.default_links.contains(&link.index)
                && link.subnets().any(|subnet| subnet.addr().is_ipv4())
        });
        self.side_links = side.map(|link| link.name.clone()).collect();
    }

    /// Reads the kernel's settings, which may change at any time. Returns whether that is news.
    pub(super) fn review(&mut self, now: Instant) -> bool {
        let strict =
            Vec::from_iter(self.side_links.iter().filter(|it| reverse_path::is_strict(it)));
        let count = strict.first().and_then(|_| reverse_path::drops());
        self.drops = count.map(|count| match self.drops {
            Some((known, _)) if count > known => (count, Some(now)),
            known => (count, known.and_then(|(_, rose)| rose)),
        });
        let has_dropped = matches!(self.drops, Some((_, Some(rose))) if now < rose + MEMORY);
        let found = strict.into_iter().map(|link| {
            let is_dropping = has_dropped && !reverse_path::follows_marks(link);
            (link.clone(), if is_dropping { ReversePath::Dropping } else { ReversePath::Strict })
        });
        std::mem::replace(&mut self.found, found.collect()) != self.found
    }

    pub(super) fn on(&self, link: &str) -> Option<ReversePath> {
        self.found.get(link).copied()
    }
}

const MEMORY: Duration = Duration::from_mins(10);
