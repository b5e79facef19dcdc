//! Which nodes are back ends.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use lodestone_crds::objects::NodeFacts;
use lodestone_crds::{Family, Key};
use serde::{Deserialize, Serialize};

use crate::service::is_plain_word;
use crate::settings::Settings;

/// What matters of a Node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    /// Internal addresses first.
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) ready: bool,
    pub(crate) excluded: bool,
}

impl Node {
    pub(crate) fn trim(facts: NodeFacts, settings: &Settings) -> Self {
        Self {
            ready: facts.ready && !facts.network_unavailable,
            excluded: facts.is_excluded(settings.ignore_exclude_lb),
            addresses: facts.addresses,
        }
    }
}

/// A node as templates see it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
}

/// The back ends of each family, by name.
pub(crate) fn backends(nodes: &BTreeMap<Key, Node>) -> BTreeMap<Family, Vec<Backend>> {
    let eligible =
        || nodes.iter().filter(|(key, node)| !node.excluded && is_plain_word(key.name()));
    // When no node is ready, the likely fault is the control plane's; health checks then decide.
    let any_ready = eligible().any(|(_, node)| node.ready);
    let of_family = |family| {
        let mut seen = HashSet::new();
        eligible()
            .filter(|(_, node)| node.ready || !any_ready)
            .filter_map(|(key, node)| {
                let &address = node.addresses.iter().find(|&&ip| Family::of(ip) == family)?;
                // A replaced machine can leave its address on two Nodes, which keepalived refuses.
                seen.insert(address).then(|| Backend { name: key.name().to_owned(), address })
            })
            .collect()
    };
    Family::ALL.map(|family| (family, of_family(family))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(states: &[(bool, bool)]) -> Vec<String> {
        let nodes = states.iter().zip(1..).map(|(&(ready, excluded), number)| {
            let addresses = vec![IpAddr::from([198, 51, 100, number])];
            (Key::new("", &format!("n{number}")), Node { addresses, ready, excluded })
        });
        backends(&nodes.collect())[&Family::V4].iter().map(|node| node.name.clone()).collect()
    }

    #[test]
    fn only_ready_nodes_without_the_label_are_back_ends() {
        assert_eq!(chosen(&[(true, false), (false, false), (true, true)]), ["n1"]);
    }

    #[test]
    fn health_checks_decide_when_no_node_is_ready() {
        assert_eq!(chosen(&[(false, false), (false, false), (true, true)]), ["n1", "n2"]);
    }
}
