//! What became of each object, and the status that says so.

use std::fmt;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::{Fault, OffLink};
use crate::kinds::{Envelope, Status, Usage};
use crate::{Condition, Kind, names};

/// What became of one object.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// The object's kind.
    pub kind: Kind,
    /// The object's name.
    pub name: String,
    /// The generation that was judged.
    pub generation: Option<i64>,
    /// Which of its specs is in the configuration.
    pub in_effect: InEffect,
    /// What is wrong with its current spec. A spec that was accepted, and has since come into
    /// conflict through a change of labels, has a fault and stays in effect.
    pub fault: Option<Fault>,
    /// A field of the spec in effect that loses to another object's.
    pub overridden: Option<Fault>,
    pub(super) accepted_spec: Option<Value>,
}

/// Which spec of an object is in the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InEffect {
    /// The one that it has now.
    Current,
    /// The one that its status records.
    LastAccepted,
    /// None: the object is set aside.
    Nothing,
}

impl Verdict {
    /// The fault and its consequence, or nothing.
    pub fn message(&self) -> String {
        let Some(fault) = &self.fault else { return String::new() };
        let consequence = match self.in_effect {
            InEffect::Current => "It was accepted earlier and stays in effect",
            InEffect::LastAccepted => "The last accepted spec stays in effect",
            InEffect::Nothing => "The object is ignored",
        };
        format!("{fault}. {consequence}.")
    }

    /// The status that the object should have. Only a pool has `usage`.
    pub(super) fn status<'a>(
        &self,
        previous: &Status,
        usage: Option<Usage>,
        off_link: impl Iterator<Item = &'a OffLink<'a>>,
        now: Timestamp,
    ) -> Status {
        let (type_, valid) = (names::condition::ACCEPTED, self.fault.is_none());
        let reason = self.fault.as_ref().map_or("Accepted", Fault::reason);
        let condition = |type_, holds, reason, message: String| Condition {
            observed_generation: self.generation,
            ..Condition::new(type_, holds, reason, message, now).since(&previous.conditions)
        };
        let mut conditions = vec![condition(type_, valid, reason, self.message())];
        let off_link = Vec::from_iter(off_link.map(|it| format!("{}.", it.fault)));
        if !off_link.is_empty() {
            let type_ = names::condition::GATEWAY_OFF_LINK;
            conditions.push(condition(type_, true, OffLink::REASON, off_link.join(" ")));
        }
        conditions.extend(self.overridden.as_ref().map(|fault| {
            condition(names::condition::OVERRIDDEN, true, fault.reason(), format!("{fault}."))
        }));
        Status { conditions, accepted_spec: self.accepted_spec.clone(), usage }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Some(_) => write!(f, "{} {}: {}", self.kind, self.name, self.message()),
            None => write!(f, "{} {}: accepted", self.kind, self.name),
        }
    }
}

/// A status that an object should have and does not.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    /// The object's kind.
    pub kind: Kind,
    /// The name, namespace, UID and resourceVersion of the object that was judged.
    pub metadata: ObjectMeta,
    /// The whole status.
    pub status: Status,
}

impl StatusUpdate {
    /// The object's name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The body for a forced server-side apply to the `status` subresource. A merge patch does
    /// not serve: it would blend the accepted spec with the one before.
    pub fn body(&self) -> Value {
        serde_json::json!(Envelope::new(self.kind, &self.metadata, None::<()>, Some(&self.status)))
    }
}
