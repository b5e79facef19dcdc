//! The links on which the kernel drops the requests of clients behind a router.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lodestone_crds::reports::layer2::ReversePath;
use lodestone_host::{Network, sysctl};

#[derive(Default)]
pub(super) struct Filters {
    /// The IPv4 links by which the default route does not leave.
    side_links: Vec<String>,
    /// The kernel's count, and the last two times that it rose.
    drops: Option<u64>,
    rises: [Option<Instant>; 2],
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
            Vec::from_iter(self.side_links.iter().filter(|it| sysctl::has_strict_filter(it)));
        let count = strict.first().and_then(|_| sysctl::filter_drops());
        if std::mem::replace(&mut self.drops, count).zip(count).is_some_and(|(old, new)| new > old)
        {
            self.rises = [self.rises[1], Some(now)];
        }
        // The count is of all links. A client repeats its request, and a stray packet does not.
        let has_dropped = self.rises[0].is_some_and(|rose| now < rose + MEMORY);
        let found = strict.into_iter().map(|link| {
            let is_dropping = has_dropped && !sysctl::filter_follows_marks(link);
            (link.clone(), if is_dropping { ReversePath::Dropping } else { ReversePath::Strict })
        });
        std::mem::replace(&mut self.found, found.collect()) != self.found
    }

    pub(super) fn on(&self, link: &str) -> Option<ReversePath> {
        self.found.get(link).copied()
    }
}

const MEMORY: Duration = Duration::from_mins(1);
