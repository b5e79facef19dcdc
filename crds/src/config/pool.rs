//! A valid pool.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use kube::core::ObjectMeta;
use rangemap::RangeInclusiveSet;

use super::fault::{Fault, Problem, no_repeats};
use crate::address::{self, AddressRange, Family};
use crate::kinds::{IPAddressPoolSpec, ServiceAllocation, Usage};
use crate::names::annotation;
use crate::{Labels, Selectors};

/// A valid IPAddressPool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The object's name.
    pub name: String,
    /// The object's labels, by which advertisements select it.
    pub labels: Labels,
    /// Whether Services that ask for nothing may draw from it.
    pub auto_assign: bool,
    /// Whether IPv4 addresses that end in .0 or .255 are outside it.
    pub avoid_buggy_ips: bool,
    /// Who may use it, if it has a `serviceAllocation`.
    pub restriction: Option<Restriction>,
    /// What announces it in place of the speakers, if it is so marked.
    pub announced_by: Option<String>,
    entries: Vec<AddressRange>,
    written: Vec<String>,
    v4: RangeInclusiveSet<u128>,
    v6: RangeInclusiveSet<u128>,
}

/// Which Services may use a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restriction {
    /// The priority, if it is positive. Smaller goes first.
    pub priority: Option<u64>,
    /// Namespaces allowed by name.
    pub namespaces: BTreeSet<String>,
    /// Namespaces allowed by label.
    pub namespace_selectors: Selectors,
    /// Services allowed.
    pub service_selectors: Selectors,
}

impl Pool {
    pub(super) fn compile(metadata: &ObjectMeta, spec: &IPAddressPoolSpec) -> Result<Self, Fault> {
        if spec.addresses.is_empty() {
            return Err(Fault::new("spec.addresses", Problem::NoAddresses));
        }
        let mut entries: Vec<AddressRange> = Vec::with_capacity(spec.addresses.len());
        let (mut v4, mut v6) = (RangeInclusiveSet::new(), RangeInclusiveSet::new());
        for (index, text) in spec.addresses.iter().enumerate() {
            let fault = |problem| Fault::new(format!("spec.addresses[{index}]"), problem);
            let entry: AddressRange =
                text.parse().map_err(|error| fault(Problem::Spelling(text.clone(), error)))?;
            let numbers = if entry.family() == Family::V4 { &mut v4 } else { &mut v6 };
            if numbers.overlaps(&entry.numbers())
                && let Some(other) = entries.iter().position(|e| e.intersection(&entry).is_some())
            {
                return Err(fault(Problem::SelfOverlap(
                    text.clone(),
                    spec.addresses[other].clone(),
                )));
            }
            numbers.insert(entry.numbers());
            entries.push(entry);
        }
        let mark = metadata.annotations.as_ref().and_then(|all| all.get(annotation::ANNOUNCED_BY));
        Ok(Self {
            name: metadata.name.clone().unwrap_or_default(),
            labels: metadata.labels.clone().unwrap_or_default(),
            auto_assign: spec.auto_assign,
            avoid_buggy_ips: spec.avoid_buggy_ips,
            restriction: spec.service_allocation.as_ref().map(Restriction::compile).transpose()?,
            announced_by: mark.filter(|mark| !mark.trim().is_empty()).cloned(),
            entries,
            written: spec.addresses.clone(),
            v4,
            v6,
        })
    }

    /// The entries in the order written, with any buggy addresses still in them.
    pub fn entries(&self) -> &[AddressRange] {
        &self.entries
    }

    /// The addresses of a family as integers, in the order in which to hand them out.
    /// Under `avoid_buggy_ips` an IPv4 entry yields one range for each /24.
    pub fn ranges(&self, family: Family) -> impl Iterator<Item = RangeInclusive<u128>> {
        let split = self.avoid_buggy_ips && family == Family::V4;
        let entries = self.entries.iter().filter(move |entry| entry.family() == family);
        entries.flat_map(move |entry| {
            let (first, last) = entry.numbers().into_inner();
            let blocks = if split { first >> 8..=last >> 8 } else { 0..=0 };
            let part = move |block: u128| match split {
                true => first.max(block << 8 | 1)..=last.min(block << 8 | 254),
                false => first..=last,
            };
            blocks.map(part).filter(|range| !range.is_empty())
        })
    }

    /// Whether the address is one that the pool can hand out.
    pub fn contains(&self, address: IpAddr) -> bool {
        let buggy = matches!(address, IpAddr::V4(v4) if matches!(v4.octets()[3], 0 | 255));
        !(self.avoid_buggy_ips && buggy)
            && self.numbers(Family::of(address)).contains(&address::number(address))
    }

    /// Whether the address is an entry by itself, and so was chosen on purpose.
    pub fn lists_alone(&self, address: IpAddr) -> bool {
        self.entries.iter().any(|entry| entry.first() == address && entry.last() == address)
    }

    /// Whether the pool has an entry of the family.
    pub fn has(&self, family: Family) -> bool {
        !self.numbers(family).is_empty()
    }

    /// How many addresses of the family it can hand out, up to `i64::MAX`. An IPv6 pool as
    /// large as a /66 counts as that most.
    pub fn capacity(&self, family: Family) -> i64 {
        let sound_below = |end: u128| (end >> 8) * 254 + (end & 255).saturating_sub(1);
        let size = |range: &RangeInclusive<u128>| match family {
            Family::V4 if self.avoid_buggy_ips => {
                sound_below(range.end() + 1) - sound_below(*range.start())
            }
            _ => (range.end() - range.start()).saturating_add(1),
        };
        let total = self.numbers(family).iter().map(size).fold(0, u128::saturating_add);
        if total < 1 << 62 { total as i64 } else { i64::MAX }
    }

    /// The status counters, given how many distinct addresses of each family are held.
    pub fn usage(&self, assigned_ipv4: i64, assigned_ipv6: i64) -> Usage {
        Usage {
            assigned_ipv4,
            assigned_ipv6,
            available_ipv4: (self.capacity(Family::V4) - assigned_ipv4).max(0),
            available_ipv6: (self.capacity(Family::V6) - assigned_ipv6).max(0),
            ..Usage::default()
        }
    }

    /// Sorts pools into the order in which they are tried: restricted ones by priority, then
    /// unrestricted ones, and equals by name.
    pub fn rank(&self) -> (bool, u64, &str) {
        let priority = self.restriction.as_ref().and_then(|restriction| restriction.priority);
        (self.restriction.is_none(), priority.unwrap_or(u64::MAX), &self.name)
    }

    /// Whether Services of this namespace may use the pool.
    pub fn admits_namespace(&self, name: &str, labels: &Labels) -> bool {
        self.restriction.as_ref().is_none_or(|only| {
            only.namespaces.is_empty() && only.namespace_selectors.is_empty()
                || only.namespaces.contains(name)
                || only.namespace_selectors.any_matches(labels)
        })
    }

    /// Whether Services with these labels may use the pool.
    pub fn admits_service(&self, labels: &Labels) -> bool {
        self.restriction.as_ref().is_none_or(|only| only.service_selectors.matches(labels))
    }

    /// The route to send for one of the pool's addresses: its prefix of this length, made longer
    /// where that would attract traffic for addresses outside the pool.
    pub fn aggregate(&self, address: IpAddr, length: u8) -> IpNet {
        let family = Family::of(address);
        let inside = |block: &IpNet| {
            self.numbers(family).get(&address::number(address)).is_some_and(|range| {
                range.contains(&address::number(block.network()))
                    && range.contains(&address::number(block.broadcast()))
            })
        };
        let mut blocks = (length..family.bits()).flat_map(|length| IpNet::new(address, length));
        blocks.find(inside).map_or(address.into(), |block| block.trunc())
    }

    /// Each entry with its text as written.
    pub(super) fn written_entries(&self) -> impl Iterator<Item = (&AddressRange, &String)> {
        self.entries.iter().zip(&self.written)
    }

    fn numbers(&self, family: Family) -> &RangeInclusiveSet<u128> {
        match family {
            Family::V4 => &self.v4,
            Family::V6 => &self.v6,
        }
    }
}

impl Restriction {
    fn compile(spec: &ServiceAllocation) -> Result<Self, Fault> {
        no_repeats("spec.serviceAllocation.namespaces", &spec.namespaces)?;
        Ok(Self {
            priority: spec.priority.filter(|priority| *priority > 0).map(i64::unsigned_abs),
            namespaces: spec.namespaces.iter().cloned().collect(),
            namespace_selectors: Selectors::compile(
                "spec.serviceAllocation.namespaceSelectors",
                &spec.namespace_selectors,
            )?,
            service_selectors: Selectors::compile(
                "spec.serviceAllocation.serviceSelectors",
                &spec.service_selectors,
            )?,
        })
    }
}
