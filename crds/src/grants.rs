//! Since when a Service has held each of its addresses, which says who is the oldest holder.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Condition;
use crate::names::condition;

/// The condition `Granted`. Without it, each address dates from the condition `Allocated`.
#[derive(Clone, Debug, PartialEq)]
pub struct Grants {
    pub grants: Vec<Grant>,
    /// Whether the Service was found to keep every rule of sharing with other namespaces. One that
    /// was inherited in breach of some may go on so.
    pub is_agreed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub address: IpAddr,
    pub since: Timestamp,
}

impl Grants {
    /// `None` unless the condition is as [`Self::to_condition`] writes it.
    pub fn read(stored: &Condition) -> Option<Self> {
        let grants = serde_json::from_str(&stored.message).ok()?;
        Some(Self { grants, is_agreed: stored.reason == AGREED })
    }

    /// When the Service got an address.
    pub fn since(&self, address: IpAddr) -> Option<Timestamp> {
        self.grants.iter().find(|grant| grant.address == address).map(|grant| grant.since)
    }

    pub fn to_condition(&self) -> Condition {
        let reason = if self.is_agreed { AGREED } else { "Granted" };
        let latest = self.grants.iter().map(|grant| grant.since).max().unwrap_or_default();
        Condition::new(condition::GRANTED, true, reason, json!(self.grants).to_string(), latest)
    }
}

const AGREED: &str = "Agreed";
