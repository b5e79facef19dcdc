//! Turns Nodes and speakers' Pods into the election's members.

use std::collections::HashMap;
use std::net::IpAddr;

use lodestone_crds::Key;
use lodestone_mesh::{Input, Member, NodeId, Process};

use crate::cluster::{Cluster, NodeName};

pub(super) struct Roster {
    /// If the speakers listen on one address only: this node's, whose family they all use.
    bound_to: Option<IpAddr>,
    pods: HashMap<Key, (NodeName, Process)>,
}

impl Roster {
    pub(super) fn new(bound_to: Option<IpAddr>) -> Self {
        Self { bound_to: bound_to.filter(|it| !it.is_unspecified()), pods: HashMap::new() }
    }

    /// Replaces or removes a speaker's Pod, and returns its node.
    pub(super) fn set_pod(
        &mut self,
        key: Key,
        pod: Option<(NodeName, Process)>,
    ) -> Option<NodeName> {
        match pod {
            Some(pod) => Some(self.pods.entry(key).insert_entry(pod).get().0.clone()),
            None => self.pods.remove(&key).map(|(node, _)| node),
        }
    }

    /// What the election is to know of a node now.
    pub(super) fn member(&self, cluster: &Cluster, name: &NodeName) -> Input {
        let is_reachable =
            |it: &IpAddr| self.bound_to.is_none_or(|own| own.is_ipv4() == it.is_ipv4());
        let pods = self.pods.values().filter(|(node, _)| node == name);
        let member = cluster.nodes().get(name).map(|node| Member {
            name: name.clone(),
            address: node.addresses.iter().copied().find(is_reachable),
            supervisor: node.kubelet_port,
            ready: node.ready,
            cordoned: node.cordoned,
            process: pods.map(|&(_, process)| process).max().unwrap_or_default(),
        });
        Input::Member(NodeId::of(name), member)
    }
}

#[cfg(test)]
mod tests {
    use lodestone_crds::objects::NodeFacts;

    use super::*;
    use crate::testing::key;

    #[test]
    fn a_member_has_the_best_of_its_pods_and_an_address_of_the_speakers_family() {
        let (mut cluster, name) = (Cluster::default(), NodeName::from("a"));
        let addresses = ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap());
        cluster
            .set_node("a", Some(NodeFacts { addresses: addresses.into(), ..NodeFacts::default() }));
        let mut roster = Roster::new("2001:db8::2".parse().ok());
        let described = |roster: &Roster, cluster: &Cluster| match roster.member(cluster, &name) {
            Input::Member(_, member) => member.map(|member| (member.address, member.process)),
            other => panic!("{other:?}"),
        };
        roster.set_pod(key("old"), Some((name.clone(), Process::Unready)));
        roster.set_pod(key("new"), Some((name.clone(), Process::Ready)));
        assert_eq!(described(&roster, &cluster), Some((Some(addresses[1]), Process::Ready)));
        assert_eq!(roster.set_pod(key("new"), None), Some(name.clone()));
        assert_eq!(described(&roster, &cluster).unwrap().1, Process::Unready);
        cluster.set_node("a", None);
        assert_eq!(described(&roster, &cluster), None);
    }
}
