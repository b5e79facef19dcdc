//! What a speaker publishes about its host rules.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the host rules of one node cannot do. It is empty when all of them work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    /// Why the node has no host rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off: Option<String>,
    /// Nodes from which an address cannot move here without breaking its connections. At most
    /// four are listed for each obstacle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub no_hand_over: Vec<Gap>,
    /// Why some replies do not leave by the gateway that the configuration names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<String>,
}

/// A node with which hand-over does not work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// The name of the node.
    pub node: String,
    /// What is in the way.
    pub obstacle: Obstacle,
}

/// Why packets cannot be passed on to a node.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Obstacle {
    /// The two nodes are on no subnet together.
    NoSharedLink,
    /// Their link has more nodes than one packet may be copied to.
    TooManyNodes,
    /// Its service proxy translates packets before netfilter sees them.
    EarlyProxy,
    /// It has no host rules, or the network drops what is passed on.
    #[serde(other)]
    NoAnswer,
}

/// Why a speaker has no host rules. Each message continues the speaker's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It may not write them.
    #[error(
        "has no host rules, since it lacks NET_ADMIN; the Helm value speaker.hostRules grants it"
    )]
    NoCapability,
    /// The kernel does not take them.
    #[error(
        "has no host rules, since the kernel refuses them: {0}; it needs nf_tables, with \
         nft_dup_ipv4, nft_dup_ipv6 and nfnetlink_log"
    )]
    Kernel(String),
}

impl NodeReport {
    /// The report of a node that has no rules.
    pub fn off(fault: &Fault) -> Self {
        Self { off: Some(fault.to_string()), ..Self::default() }
    }

    /// The report of a node that has them, and meets these obstacles.
    pub fn on<'a>(obstacles: impl Iterator<Item = (&'a str, Obstacle)>) -> Self {
        let mut gaps = Vec::<Gap>::new();
        for (node, obstacle) in obstacles {
            if gaps.iter().filter(|gap| gap.obstacle == obstacle).count() < 4 {
                gaps.push(Gap { node: node.into(), obstacle });
            }
        }
        Self { no_hand_over: gaps, ..Self::default() }
    }

    /// Whether there is nothing to say.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSharedLink => "they share no link",
            Self::TooManyNodes => "their link has more than 256 nodes",
            Self::EarlyProxy => "the service proxy translates packets before netfilter sees them",
            Self::NoAnswer => {
                "probes get no answer; a switch or a firewall may drop packets that have a \
                 client's address as their source"
            }
        })
    }
}
