//! What the speakers' host rules cannot do, and why.

use std::collections::BTreeSet;

use crate::ctl::output::some_of;
use crate::ctl::site::{Site, group};

pub(super) fn host_rule_limits(site: &Site) -> Vec<String> {
    let reports = site.daemons.running().map(|(node, state)| (node, &state.host_rules));
    let off = reports.clone().filter_map(|(node, report)| Some((report.off.as_ref()?, node)));
    let mut limits = Vec::from_iter(group(off).into_iter().map(|(why, nodes)| {
        format!("The speaker of {} {why}. There, a move breaks connections.", some_of(nodes))
    }));
    // A node whose speaker is absent or has no rules answers nobody, which is said already.
    let has_rules = |node| site.daemons.speaker(node).is_ok_and(|it| it.host_rules.off.is_none());
    let pairs = reports.flat_map(|(node, report)| {
        let gaps = report.no_hand_over.iter().filter(|gap| has_rules(&gap.node));
        gaps.flat_map(move |gap| [(gap.obstacle, node), (gap.obstacle, &*gap.node)])
    });
    limits.extend(group(BTreeSet::from_iter(pairs)).into_iter().map(|(obstacle, nodes)| {
        format!("Hand-over fails between some of {}: {obstacle}.", some_of(nodes))
    }));
    limits
}
