//! The nodes that take part.

use std::net::IpAddr;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// A node, by the hash of its name. The order of these is the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub(crate) u64);

impl NodeId {
    pub fn of(name: &str) -> Self {
        let hash = digest(&SHA256, name.as_bytes());
        Self(hash.as_ref()[..8].iter().fold(0, |id, &byte| id << 8 | u64::from(byte)))
    }
}

/// A node, as whatever lists the members describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: Arc<str>,
    /// Where its speaker listens and its kernel is probed.
    pub address: Option<IpAddr>,
    /// The port at that address of whatever starts its speaker, and so outlives it.
    pub supervisor: Option<u16>,
    pub ready: bool,
    pub cordoned: bool,
    pub process: Process,
}

/// What a supervisor says of a node's speaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Process {
    /// It knows of none.
    #[default]
    Absent,
    Unready,
    Ready,
}

impl Member {
    /// Whether its speaker ought to be heard.
    pub(crate) fn is_expected(&self) -> bool {
        self.ready && self.process == Process::Ready
    }
}

/// One speaker's opinion of another node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Up,
    /// The speaker does not serve, but the kernel answers and so still forwards.
    Away,
    /// Both are silent, or the speaker left. Without a witness, it may be we who are cut off.
    Down {
        witnessed: bool,
    },
}

impl Health {
    pub(crate) const GONE: Self = Self::Down { witnessed: true };

    pub(crate) fn is_down(self) -> bool {
        matches!(self, Self::Down { .. })
    }
}
