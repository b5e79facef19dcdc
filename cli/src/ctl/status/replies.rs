//! What keeps replies from the gateways that the configuration names.

use crate::ctl::output::some_of;
use crate::ctl::site::{Site, group};

pub(super) fn problems(site: &Site) -> Vec<String> {
    let config = site.cluster.config();
    if !config.routes_replies() {
        return Vec::new();
    }
    let off_link = config.off_link(&site.inventory.subnets());
    let mut problems = Vec::from_iter(off_link.iter().map(ToString::to_string));
    let troubled = site.daemons.running().filter_map(|(node, state)| {
        let report = &state.host_rules;
        let off =
            report.off.as_ref().map(|why| format!("ignores gateways and routeReplies: it {why}"));
        Some((off.or_else(|| report.replies.clone())?, node))
    });
    for (trouble, nodes) in group(troubled) {
        problems.push(format!("The speaker of {} {trouble}", some_of(nodes)));
    }
    problems
}
