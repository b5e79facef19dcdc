//! What a speaker asks the allocator to write as a Service's condition `lodestone.io/Announced`.
//!
//! Each request names the version of the Service that was judged, so it lands at most once. One that
//! a dead node left behind therefore cannot undo a later one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{self, condition::ANNOUNCED};
use crate::{Condition, Key};

/// The most requests in one report. The others wait their turn in the speaker.
pub const MOST_REQUESTS: usize = 100;

/// A change to one Service's condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Request {
    /// The namespace of the Service.
    #[schemars(length(max = 63))]
    pub service_namespace: String,
    /// The name of the Service.
    #[schemars(length(max = 63))]
    pub service_name: String,
    /// The resourceVersion of the Service that was judged.
    #[schemars(length(max = 63))]
    pub service_version: Box<str>,
    /// Why no node announces the Service. Absent if the condition is to be removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence: Option<Silence>,
}

/// Why no node announces a Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Silence {
    /// The cause, as one word for programs.
    #[schemars(regex(pattern = "^[A-Za-z][A-Za-z0-9]{0,62}$"))]
    reason: String,
    /// The cause and its fix, for people.
    #[schemars(length(max = LONGEST_CAUSE))]
    cause: String,
}

impl Request {
    /// With no `silence`, it asks for the condition's removal.
    pub fn new(service: &Key, version: &str, silence: Option<Silence>) -> Self {
        Self {
            service_namespace: service.namespace().into(),
            service_name: service.name().into(),
            service_version: version.into(),
            silence,
        }
    }

    /// `None` unless a Service can have these names, which go into a URL.
    pub fn service(&self) -> Option<Key> {
        let parts = [&self.service_namespace, &self.service_name];
        parts.iter().all(|part| names::is_valid(part)).then(|| Key::new(parts[0], parts[1]))
    }
}

impl Silence {
    /// The cause is cut to what the CRD takes.
    pub fn new(reason: &str, cause: &str) -> Self {
        Self { reason: reason.into(), cause: cause.chars().take(LONGEST_CAUSE).collect() }
    }

    /// Any node can write the cause, and terminals show it, so only printable ASCII is kept.
    pub fn to_condition(&self, now: Timestamp) -> Condition {
        let printable = |it: char| if it == ' ' || it.is_ascii_graphic() { it } else { '?' };
        let cause: String = self.cause.chars().take(LONGEST_CAUSE).map(printable).collect();
        let message = format!("No node announces this Service: {cause}.");
        Condition::new(ANNOUNCED, false, &self.reason, message, now)
    }
}

const LONGEST_CAUSE: usize = 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_bounded_and_cannot_steer_a_terminal() {
        let message = |cause: &str| {
            let silence = Silence { reason: "NoSpeaker".into(), cause: cause.into() };
            silence.to_condition(Timestamp::UNIX_EPOCH).message
        };
        assert_eq!(message("a\x1b[2J\nb\u{202e}"), "No node announces this Service: a?[2J?b?.");
        assert!(message(&"é".repeat(10_000)).len() < 1100);
    }

    #[test]
    fn a_request_cannot_name_another_path() {
        let service = |namespace: &str, name: &str| {
            let (service_namespace, service_name) = (namespace.into(), name.into());
            Request { service_namespace, service_name, ..Request::default() }.service()
        };
        assert_eq!(service("shop", "web-1"), Some(Key::new("shop", "web-1")));
        for odd in ["", "..", "a/b", "a?watch=1", "a%2f"] {
            assert_eq!((service(odd, "web"), service("shop", odd)), (None, None), "{odd}");
        }
    }
}
