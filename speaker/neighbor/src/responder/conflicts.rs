//! Other hosts that answer for this node's addresses (RFC 5227 section 2.4).

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lodestone_host::{Link, Mac};

#[derive(Default)]
pub(super) struct Conflicts {
    cases: BTreeMap<IpAddr, Case>,
    /// Hosts that answer for anything, and until when that is remembered.
    proxies: BTreeMap<Mac, Instant>,
}

struct Case {
    link: u32,
    mac: Mac,
    /// What it was asked for, to find out whether it answers for anything.
    decoy: Option<IpAddr>,
    last_seen: Instant,
    due: Instant,
    /// `None` until the conflict is certain.
    defended: Option<Instant>,
}

/// What to do about an address.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Begin(Mac),
    /// Announce it once.
    Defend,
    /// Ask for it again on this link.
    Check(u32),
    End,
}

impl Conflicts {
    /// Notes a claim, and returns a decoy to ask the claimant for. A node is never a proxy.
    pub(super) fn handle_claim(
        &mut self,
        (address, mac): (IpAddr, Mac),
        link: &Link,
        may_be_proxy: bool,
        now: Instant,
    ) -> Option<IpAddr> {
        if let Some(case) = self.cases.get_mut(&address) {
            case.last_seen = now;
            return None;
        }
        let is_proxy = may_be_proxy && self.proxies.get(&mac).is_some_and(|&end| now < end);
        if is_proxy || self.cases.len() >= MOST_CASES {
            return None;
        }
        // Nobody else has the link's own address. A proxy answers only for other links' subnets.
        let decoy = may_be_proxy.then(|| link.address_beside(address).unwrap_or(near(address)));
        // Not at once: it may be a rightful successor whose claim is still on its way.
        let (link, due) = (link.index, now + HANDOVER);
        self.cases.insert(address, Case { link, mac, decoy, last_seen: now, due, defended: None });
        decoy
    }

    pub(super) fn handle_reply(&mut self, (address, mac): (IpAddr, Mac), now: Instant) {
        let is_open = |case: &Case| case.mac == mac && case.defended.is_none();
        if self.cases.values().any(|case| is_open(case) && case.decoy == Some(address)) {
            self.cases.retain(|_, case| !is_open(case));
            self.proxies.retain(|_, end| *end > now);
            self.proxies.insert(mac, now + PROXY_MEMORY);
        }
    }

    /// Returns whether a conflict had begun.
    pub(super) fn forget(&mut self, address: IpAddr) -> bool {
        self.cases.remove(&address).is_some_and(|case| case.defended.is_some())
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.cases.values().map(|case| case.due).min()
    }

    /// The steps for one address whose time has come.
    pub(super) fn poll(&mut self, now: Instant) -> Option<(IpAddr, Vec<Step>)> {
        let (&address, case) = self.cases.iter_mut().find(|(_, case)| case.due <= now)?;
        case.due = now + CHECK_INTERVAL;
        let steps = match case.defended {
            None => vec![Step::Begin(case.mac), Step::Defend],
            Some(_) if now >= case.last_seen + CHECK_INTERVAL * 3 => vec![Step::End],
            Some(time) if now >= time + DEFENCE_INTERVAL && case.last_seen > time => {
                vec![Step::Defend, Step::Check(case.link)]
            }
            Some(_) => vec![Step::Check(case.link)],
        };
        if steps.contains(&Step::Defend) {
            case.defended = Some(now);
        } else if steps.contains(&Step::End) {
            self.cases.remove(&address);
        }
        Some((address, steps))
    }
}

fn near(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => std::net::Ipv4Addr::from_bits(address.to_bits() ^ 0x55).into(),
        IpAddr::V6(address) => std::net::Ipv6Addr::from_bits(address.to_bits() ^ 0x55).into(),
    }
}

/// How long a former holder may still be heard, and a successor's claim may take.
pub(super) const HANDOVER: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const DEFENCE_INTERVAL: Duration = Duration::from_secs(10);
const PROXY_MEMORY: Duration = Duration::from_secs(600);
const MOST_CASES: usize = 50;
