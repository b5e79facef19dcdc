//! Whether this node is heard on one subnet of one link (L1 to L4).

use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use lodestone_host::Mac;

use crate::NodeId;

pub(super) struct Segment {
    pub link: u32,
    /// This node's own address on it.
    pub own: IpNet,
    /// An address that this node may hold is announced there.
    pub is_used: bool,
    /// Others hear a host that this node cannot.
    pub is_dark: bool,
    /// The latest host that asked this node for an address, and the latest that asked a peer.
    pub clients: [Option<IpAddr>; 2],
    /// The host to ask while all is well.
    pub partner: Option<Partner>,
    /// The latest peer that heard a host, and that host.
    pub informant: Option<(NodeId, IpAddr)>,
    /// The peers that wait to be told of an answer, each with its address here.
    pub inquirers: Vec<(NodeId, IpAddr)>,
    /// The hosts whose answers count.
    pub asked: Vec<IpAddr>,
    /// When several hosts were last asked, and how often that was done.
    pub canvassed: Option<(Instant, usize)>,
    /// The latest host that answered, and when.
    pub heard: Option<(IpAddr, Instant)>,
    /// Steps since the latest check.
    steps: u8,
    /// The latest check has had no answer, and is yet to be counted.
    is_open: bool,
    /// A peer has heard a host since that check began.
    is_contradicted: bool,
    /// Checks in a row: with no answer, with none where a peer had one, and with one.
    misses: u8,
    strikes: u8,
    hits: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub address: IpAddr,
    pub mac: Mac,
    pub is_peer: bool,
}

impl Segment {
    pub(super) fn new(link: u32, own: IpNet) -> Self {
        Self {
            link,
            own,
            is_used: false,
            is_dark: false,
            clients: [None; 2],
            partner: None,
            informant: None,
            inquirers: Vec::new(),
            asked: Vec::new(),
            canvassed: None,
            heard: None,
            steps: u8::MAX,
            is_open: false,
            is_contradicted: false,
            misses: 0,
            strikes: 0,
            hits: 0,
        }
    }

    /// Whether another host here may have the address. NDP is often done from link-local ones.
    pub(super) fn admits(&self, address: IpAddr) -> bool {
        let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
        let is_near = self.own.contains(&address) || is_link_local && self.own.addr().is_ipv6();
        is_near && address != self.own.addr()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.misses > 0
    }

    /// Nobody has heard anybody for long, as on a link with isolated ports.
    pub(super) fn is_quiet(&self) -> bool {
        self.misses >= PATIENCE && self.strikes == 0
    }

    /// With no peer here there is nothing to compare, and no better holder.
    pub(super) fn rest(&mut self) {
        (self.is_dark, self.is_open, self.informant) = (false, false, None);
        (self.misses, self.strikes) = (0, 0);
    }

    /// Counts the latest check, and returns whether another is due.
    pub(super) fn step(&mut self) -> bool {
        if std::mem::take(&mut self.is_open) {
            (self.misses, self.hits) = (self.misses.saturating_add(1), 0);
            // A question that the ARP budget held back shows nothing.
            let was_asked = self.informant.is_some_and(|(_, host)| self.asked.contains(&host));
            self.strikes = match self.is_contradicted {
                true => self.strikes.saturating_add(was_asked.into()),
                false => 0,
            };
            self.is_dark |= self.strikes >= STRIKES;
        }
        let pause = match (self.is_failing(), self.is_dark) {
            (true, _) if self.is_quiet() => 8,
            (true, true) => 2,
            (true, false) | (false, true) => 1,
            (false, false) if self.partner.is_some_and(|it| !it.is_peer) => 4,
            (false, false) => 2,
        };
        self.steps = self.steps.saturating_add(1);
        self.steps >= pause
    }

    pub(super) fn start_check(&mut self) {
        (self.steps, self.is_open, self.is_contradicted) = (0, true, false);
        self.asked.clear();
    }

    pub(super) fn take_answer(&mut self, from: Partner, now: Instant) {
        if std::mem::take(&mut self.is_open) {
            self.hits = self.hits.saturating_add(1);
            self.is_dark &= self.hits < HITS;
            self.partner = None;
        }
        (self.misses, self.strikes, self.informant) = (0, 0, None);
        self.heard = Some((from.address, now));
        self.partner = self.partner.filter(|it| it.is_peer).or(Some(from));
    }

    /// Returns whether that says anything: this node has yet to hear a host itself.
    pub(super) fn take_word(&mut self, peer: NodeId, host: IpAddr) -> bool {
        let is_news = self.is_open && !self.is_contradicted && self.admits(host);
        if is_news {
            (self.informant, self.is_contradicted) = (Some((peer, host)), true);
        }
        is_news
    }
}

/// How long a check waits for its answer.
pub(super) const STEP: Duration = Duration::from_millis(500);
/// A stall of the switch can cause one as it begins, and one as it ends.
const STRIKES: u8 = 3;
const HITS: u8 = 6;
const PATIENCE: u8 = 8;
