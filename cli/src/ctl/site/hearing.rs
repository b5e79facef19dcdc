//! Why speakers do not hear each other. The firewall is blamed only when no other cause is found.

use std::collections::BTreeSet;

use super::{Absence, Site, group};
use crate::ctl::output::some_of;

/// A cause, and the nodes that suffer from it.
pub(in crate::ctl) struct Deafness<'a> {
    pub nodes: Vec<&'a str>,
    pub message: String,
}

pub(in crate::ctl) fn deafness(site: &Site) -> Vec<Deafness<'_>> {
    let daemons = &site.daemons;
    let reports =
        daemons.running().filter_map(|(node, state)| Some((node, state.layer2.as_ref()?)));
    let mut found = Vec::new();

    let nodes = site.cluster.nodes().iter();
    let nodes = nodes.filter(|(name, _)| daemons.speaker(name).err() != Some(&Absence::NoPod));
    let addresses = nodes.filter_map(|(name, node)| Some((node.addresses.first()?, &**name)));
    for (address, nodes) in group(addresses).into_iter().filter(|(_, nodes)| nodes.len() > 1) {
        let message = format!(
            "The nodes {} share the internal address {address}, so their speakers cannot reach each \
             other; give each kubelet its own --node-ip",
            some_of(&nodes)
        );
        found.push(Deafness { nodes, message });
    }
    let keyless = reports.clone().filter_map(|(node, it)| Some((it.missing_key.as_ref()?, node)));
    for (missing, nodes) in group(keyless) {
        found.push(Deafness { nodes, message: format!("The Secret {missing}") });
    }
    for (fault, nodes) in
        group(reports.clone().filter_map(|(node, it)| Some((it.fault.as_ref()?, node))))
    {
        found.push(Deafness {
            message: format!("The speaker of {} {fault}", some_of(&nodes)),
            nodes,
        });
    }

    let explained = BTreeSet::from_iter(found.iter().flat_map(|it| it.nodes.clone()));
    let is_unexplained = |node: &str| !explained.contains(node) && daemons.speaker(node).is_ok();
    for (node, report) in reports.filter(|(node, _)| is_unexplained(node)) {
        let unexplained =
            |nodes: &[String]| some_of(nodes.iter().filter(|other| is_unexplained(other)));
        let (severed, unheard) = (unexplained(&report.down), unexplained(&report.unheard));
        let severed = (!severed.is_empty()).then(|| {
            format!(
                "{node} gets no answer from {severed}, which runs; mend the network between them"
            )
        });
        let unheard = (!unheard.is_empty()).then(|| {
            format!(
                "{node} cannot hear the speakers of {unheard}, so failover is slower; open the \
                 speakers' UDP port (7946 by default) between the nodes"
            )
        });
        let messages = severed.into_iter().chain(unheard);
        found.extend(messages.map(|message| Deafness { nodes: vec![node], message }));
    }
    found
}
