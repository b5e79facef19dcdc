//! What a Service has lost, and is to get back.
//!
//! It is stored in a condition, because the Service's owner can write any annotation and no status.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use lodestone_crds::Condition;
use lodestone_crds::names::condition;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The condition `Displaced`: addresses that the Service is to get back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Displacement {
    pub cause: Cause,
    /// When its addresses last changed.
    pub at: Timestamp,
    /// The dearest first.
    pub lost: Vec<Lost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lost {
    pub address: IpAddr,
    pub since: Timestamp,
    pub until: Timestamp,
    /// Its own address of the other family, which it is not to give up for this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beside: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    /// The configuration stopped allowing the addresses.
    PoolLost,
    /// It gave them up for another Service, and has had none since.
    Waiting,
    /// Only its annotations say that it had them, and no pool allows them yet.
    Restored,
}

impl Displacement {
    pub(crate) fn read(stored: &Condition) -> Option<Self> {
        Some(Self {
            cause: serde_json::from_value(json!(stored.reason)).ok()?,
            at: stored.last_transition_time,
            lost: serde_json::from_str(&stored.message).ok()?,
        })
    }

    pub(crate) fn to_condition(&self) -> Condition {
        let (reason, message) = (format!("{:?}", self.cause), json!(self.lost).to_string());
        Condition::new(condition::DISPLACED, true, &reason, message, self.at)
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.lost.iter().map(|lost| lost.address)
    }

    /// When a Service that has other addresses settles for those.
    pub(crate) fn end(&self) -> Timestamp {
        self.at.checked_add(RETURN_PERIOD).unwrap_or(self.at)
    }
}

/// As a condition's time is stored.
pub(crate) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Two pairs: what a Service had before a typo, and before a second one.
pub(crate) const MOST_REMEMBERED: usize = 4;
const RETURN_PERIOD: SignedDuration = SignedDuration::from_hours(1);
