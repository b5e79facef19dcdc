//! Chooses, for each object, between its current spec, its last accepted spec and nothing.
//!
//! Every object starts with its current spec, so that edits which are only valid together, such
//! as two pools trading addresses, pass together. Then a changed spec yields to an accepted one,
//! a later kind to an earlier one, and a younger object to an older one.

use kube::core::ObjectMeta;
use serde_json::Value;

use super::conflict::{Admitted, Compiled};
use super::{Fault, InEffect, Verdict};
use crate::{Kind, Labels};

/// One spec of an object, with the form in which its status would record it.
pub(super) struct Version {
    pub(super) spec: Compiled,
    pub(super) record: Value,
}

/// An object, and the spec that it stands on so far.
pub(super) struct Contender<'a> {
    kind: Kind,
    metadata: &'a ObjectMeta,
    current: Option<Version>,
    /// The last accepted spec, where it differs from the current one.
    fallback: Option<Version>,
    /// Whether the current spec is the accepted one.
    unchanged: bool,
    in_effect: InEffect,
    fault: Option<Fault>,
}

impl<'a> Contender<'a> {
    pub(super) fn new(
        kind: Kind,
        metadata: &'a ObjectMeta,
        current: Result<Version, Fault>,
        accepted: Option<Version>,
    ) -> Self {
        let unchanged = matches!((&current, &accepted), (Ok(a), Some(b)) if a.record == b.record);
        let mut contender = Self {
            kind,
            metadata,
            current: None,
            fallback: accepted.filter(|_| !unchanged),
            unchanged,
            in_effect: InEffect::Current,
            fault: None,
        };
        match current {
            Ok(version) => contender.current = Some(version),
            Err(fault) => contender.retreat(fault),
        }
        contender
    }

    pub(super) fn name(&self) -> &'a str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The version in effect.
    pub(super) fn version(&self) -> Option<&Version> {
        match self.in_effect {
            InEffect::Current => self.current.as_ref(),
            InEffect::LastAccepted => self.fallback.as_ref(),
            InEffect::Nothing => None,
        }
    }

    pub(super) fn finish(self) -> (Option<Compiled>, Verdict) {
        let name = self.name().into();
        let version = match self.in_effect {
            InEffect::Current => self.current,
            InEffect::LastAccepted => self.fallback,
            InEffect::Nothing => None,
        };
        let (spec, accepted_spec) = version.map(|version| (version.spec, version.record)).unzip();
        let verdict = Verdict {
            kind: self.kind,
            name,
            generation: self.metadata.generation,
            in_effect: self.in_effect,
            fault: self.fault,
            overridden: None,
            accepted_spec,
        };
        (spec, verdict)
    }

    fn stands_on_accepted(&self) -> bool {
        self.unchanged || self.in_effect == InEffect::LastAccepted
    }

    fn retreat(&mut self, fault: Fault) {
        if self.in_effect == InEffect::Current {
            self.fault = Some(fault);
        }
        self.in_effect = match (self.in_effect, &self.fallback) {
            (InEffect::Current, Some(_)) => InEffect::LastAccepted,
            _ => InEffect::Nothing,
        };
    }

    /// Tests a spec. An accepted spec can only come to break a rule about routes
    /// through labels, and withdrawing it for that would be an outage: so it stays in effect.
    fn test(spec: &Compiled, accepted: bool, others: &Admitted) -> Result<(), Fault> {
        others.exclusive(spec)?;
        if accepted { Ok(()) } else { others.consistent(spec) }
    }
}

/// Moves contenders back until the specs in effect agree.
pub(super) fn settle(contenders: &mut [Contender], nodes: Option<&[&Labels]>) {
    while retreat_losers(contenders, nodes) {}
    while restore_losers(contenders, nodes) {}
}

/// Returns whether any contender lost. Once none does, the faults of those that stay are set.
fn retreat_losers(contenders: &mut [Contender], nodes: Option<&[&Labels]>) -> bool {
    contenders.sort_by_key(|one| {
        let created = one.metadata.creation_timestamp.as_ref();
        (!one.stands_on_accepted(), one.kind, created.is_none(), created, one.name())
    });
    let mut admitted = Admitted::new(nodes);
    let (mut losers, mut tolerated) = (Vec::new(), Vec::new());
    for (index, one) in contenders.iter().enumerate() {
        let Some(Version { spec, .. }) = one.version() else { continue };
        if let Err(fault) = Contender::test(spec, one.stands_on_accepted(), &admitted) {
            losers.push((index, fault));
            continue;
        }
        if one.unchanged {
            tolerated.push((index, admitted.consistent(spec).err()));
        }
        admitted.insert(one.name(), spec);
    }
    let any_lost = !losers.is_empty();
    for (index, fault) in losers {
        contenders[index].retreat(fault);
    }
    for (index, fault) in tolerated {
        contenders[index].fault = fault;
    }
    any_lost
}

/// Retries the current spec of each loser, since what it lost to may have lost in turn.
/// Returns whether any was restored.
fn restore_losers(contenders: &mut [Contender], nodes: Option<&[&Labels]>) -> bool {
    let mut restored = false;
    for index in 0..contenders.len() {
        let one = &contenders[index];
        let lost = one.current.as_ref().filter(|_| one.in_effect != InEffect::Current);
        let Some(Version { spec, .. }) = lost else { continue };
        let mut others = Admitted::new(nodes);
        for (_, other) in contenders.iter().enumerate().filter(|(other, _)| *other != index) {
            if let Some(version) = other.version() {
                others.insert(other.name(), &version.spec);
            }
        }
        let fault = Contender::test(spec, false, &others).err();
        if fault.is_none() {
            contenders[index].in_effect = InEffect::Current;
            restored = true;
        }
        contenders[index].fault = fault;
    }
    restored
}
