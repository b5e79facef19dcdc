//! Between the election's claims and ServiceL2Status.

use std::net::IpAddr;

use lodestone_crds::Key;
use lodestone_crds::reports::layer2::{self, Announcement, status_name};
use lodestone_mesh::{Cause, Claim, Input, Motive, NodeId};

pub(in crate::layer2) fn name_for(service: &Key) -> String {
    status_name(service.namespace(), service.name())
}

/// The Service that a status of this name is about. MetalLB's have random names.
pub(in crate::layer2) fn service_for(name: &str) -> Option<Key> {
    let (namespace, name) = name.strip_prefix("l2-")?.split_once('.')?;
    Some(Key::new(namespace, name))
}

/// The claims that a status records on these addresses. One with no term counts as term 0.
pub(in crate::layer2) fn claims(status: &Announcement, addresses: &[IpAddr]) -> Vec<Input> {
    let cause = CAUSES.iter().find(|(_, reported)| *reported == status.cause);
    let claim = Claim {
        term: status.term,
        provisional: status.provisional.unwrap_or(0),
        holder: NodeId::of(&status.node),
        released: false,
        previous: status.previous_node.as_deref().map(NodeId::of),
        cause: cause.map_or(Cause::Elected, |&(cause, _)| cause),
    };
    let claimed = addresses.iter().filter(|_| !status.node.is_empty());
    claimed.map(|&address| Input::Claim(address, claim)).collect()
}

pub(super) fn reported(cause: Cause) -> layer2::Cause {
    CAUSES.iter().find(|(own, _)| *own == cause).map_or_else(Default::default, |&(_, it)| it)
}

pub(super) fn reported_motive(motive: Motive) -> layer2::Motive {
    match motive {
        Motive::Cordon => layer2::Motive::Cordon,
        Motive::Evenness => layer2::Motive::Evenness,
    }
}

const CAUSES: [(Cause, layer2::Cause); 8] = [
    (Cause::Elected, layer2::Cause::Elected),
    (Cause::NodeDown, layer2::Cause::NodeDown),
    (Cause::NodeLeft, layer2::Cause::NodeLeft),
    (Cause::NodeIneligible, layer2::Cause::NodeIneligible),
    (Cause::InterfaceLost, layer2::Cause::InterfaceLost),
    (Cause::Preferred, layer2::Cause::Preferred),
    (Cause::Rebalanced, layer2::Cause::Rebalanced),
    (Cause::PartitionHealed, layer2::Cause::PartitionHealed),
];
