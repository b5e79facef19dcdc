//! Who holds each address: a table that every speaker copies, in which the greater claim wins.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::NodeId;

/// Claims are ordered by their fields, in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    pub term: u64,
    /// How many claims without a witness followed the term's first.
    pub provisional: u32,
    pub holder: NodeId,
    /// The holder has let go, for `cause`.
    pub released: bool,
    pub previous: Option<NodeId>,
    pub cause: Cause,
}

/// Why an address came to its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Elected,
    NodeDown,
    NodeLeft,
    NodeIneligible,
    InterfaceLost,
    Preferred,
    Rebalanced,
    PartitionHealed,
}

impl Claim {
    /// The claim that follows `old`. Only a witnessed one raises the term, so whatever happens on
    /// the gateway's side of a partition outranks the other side (C1).
    pub(crate) fn succeed(
        old: Option<Self>,
        holder: NodeId,
        cause: Cause,
        witnessed: bool,
    ) -> Self {
        let (term, provisional) = old.map_or((0, 0), |old| (old.term, old.provisional));
        let (term, provisional) = match provisional.checked_add(1) {
            _ if witnessed => (term.saturating_add(1), 0),
            Some(count) => (term, count),
            // Only a forged count gets here, and it must be outbid like any other (C5).
            None => (term.saturating_add(1), 1),
        };
        let previous = old.map(|old| old.holder);
        Self {
            term,
            provisional,
            holder,
            released: false,
            previous: previous.filter(|&previous| previous != holder && cause != Cause::Elected),
            cause,
        }
    }

    /// The same holder's claim, for the same reason, made again above `greatest`.
    pub(crate) fn renew(self, greatest: Self, witnessed: bool) -> Self {
        let renewed = Self::succeed(Some(greatest), self.holder, self.cause, witnessed);
        Self { previous: self.previous, ..renewed }
    }

    /// The holder, unless it let go only because the address had left its group.
    pub(crate) fn former(self) -> Option<NodeId> {
        (!self.released || self.cause != Cause::Elected).then_some(self.holder)
    }

    pub(crate) fn is_firm(self) -> bool {
        self.provisional == 0 && !self.released
    }
}

pub(crate) struct Claims {
    /// The addresses of this speaker's groups.
    known: BTreeMap<IpAddr, Option<Claim>>,
    /// Claims on other addresses, and when they expire. A claim can outrun its group.
    strays: BTreeMap<IpAddr, (Claim, Instant)>,
    buckets: [u64; BUCKETS],
    next_bucket: usize,
}

impl Claims {
    pub(crate) fn new() -> Self {
        Self {
            known: BTreeMap::new(),
            strays: BTreeMap::new(),
            buckets: [0; BUCKETS],
            next_bucket: 0,
        }
    }

    pub(crate) fn get(&self, address: IpAddr) -> Option<Claim> {
        *self.known.get(&address)?
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (IpAddr, Claim)> {
        self.known.iter().filter_map(|(&address, &claim)| Some((address, claim?)))
    }

    /// Keeps `claim` if it is greater than the one held, and says whether it now counts.
    pub(crate) fn merge(&mut self, address: IpAddr, claim: Claim, now: Instant) -> bool {
        let Some(slot) = self.known.get_mut(&address) else {
            let greatest = self.strays.get(&address).map_or(claim, |stray| stray.0.max(claim));
            if self.strays.len() < MOST_STRAYS {
                self.strays.insert(address, (greatest, now + STRAY_LIFETIME));
            }
            return false;
        };
        if *slot >= Some(claim) {
            return false;
        }
        for toggled in slot.replace(claim).into_iter().chain([claim]) {
            self.buckets[bucket(address)] ^= fingerprint(address, toggled);
        }
        true
    }

    pub(crate) fn track(&mut self, address: IpAddr, now: Instant) {
        self.known.entry(address).or_default();
        if let Some((claim, _)) = self.strays.remove(&address) {
            self.merge(address, claim, now);
        }
    }

    pub(crate) fn forget(&mut self, address: IpAddr, now: Instant) {
        if let Some(claim) = self.known.remove(&address).flatten() {
            self.buckets[bucket(address)] ^= fingerprint(address, claim);
            self.merge(address, claim, now);
        }
    }

    pub(crate) fn expire_strays(&mut self, now: Instant) {
        self.strays.retain(|_, (_, expiry)| *expiry > now);
    }

    pub(crate) fn digest(&self) -> u64 {
        self.buckets.iter().fold(0, |all, bucket| all ^ bucket)
    }

    pub(crate) fn bucket_digests(&self) -> Vec<u64> {
        self.buckets.into()
    }

    /// The claims in buckets that differ from `theirs`. So as not to overrun the asker's socket,
    /// a large difference is returned a part at a time.
    pub(crate) fn differing_from(&mut self, theirs: &[u64]) -> Vec<(IpAddr, Claim)> {
        let bucket_size = self.known.len().div_ceil(BUCKETS).max(1);
        let mut chosen = [false; BUCKETS];
        let differing = (self.next_bucket..self.next_bucket + BUCKETS)
            .map(|index| index % BUCKETS)
            .filter(|&index| theirs.get(index) != Some(&self.buckets[index]));
        for index in differing.take(CLAIMS_PER_PULL.div_ceil(bucket_size)) {
            chosen[index] = true;
            self.next_bucket = index + 1;
        }
        self.iter().filter(|&(address, _)| chosen[bucket(address)]).collect()
    }
}

fn bucket(address: IpAddr) -> usize {
    (hash(address, []) % BUCKETS as u64) as usize
}

fn fingerprint(address: IpAddr, claim: Claim) -> u64 {
    hash(address, [claim.term, claim.provisional.into(), claim.holder.0, claim.released.into()])
}

/// Folds with SplitMix64's finaliser. Digests are compared between releases, so this is frozen.
fn hash<const N: usize>(address: IpAddr, words: [u64; N]) -> u64 {
    let bits = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    [(bits >> 64) as u64, bits as u64].into_iter().chain(words).fold(1, |state, word| {
        let mixed = state ^ word;
        let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    })
}

const BUCKETS: usize = 64;
const CLAIMS_PER_PULL: usize = 1500;
const MOST_STRAYS: usize = 200_000;
const STRAY_LIFETIME: Duration = Duration::from_secs(120);
