//! Planned moves in a settled cluster, which must break no open connection.

use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::world::{ANCHORS, LAN, ROUTED, SHARED};
use crate::{Lab, eventually};

#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    /// The holder of the layer 2 anchor is taken out of the advertisement, and put back.
    Deselect,
    Cordon,
    /// That node leaves the router's ECMP set, and joins it again.
    Withdraw,
}

impl Move {
    pub(super) const ALL: [Self; 3] = [Self::Deselect, Self::Cordon, Self::Withdraw];

    /// Returns how many of the connections that were open have broken.
    pub(super) fn make(self, lab: &Lab) -> usize {
        let [(_, _, lan), (_, _, routed)] = ANCHORS;
        let node = eventually("the anchor has a holder", || lab.owner(lan));
        let held = ANCHORS.map(|(_, client, address)| lab.hold_connections(client, address, 10));
        self.set(lab, &node, true);
        eventually("the traffic has left the node", || {
            let route = lab.run("router", &format!("ip route show {routed}"));
            match self {
                Self::Withdraw => ensure!(!route.contains(&format!("{} ", lab.ipv4(&node)))),
                Self::Deselect | Self::Cordon => ensure!(lab.owner(lan)? != node),
            }
            Ok(())
        });
        sleep(Duration::from_millis(500));
        self.set(lab, &node, false);
        sleep(Duration::from_millis(500));
        held.into_iter().map(|connections| connections.finish()).sum()
    }

    fn set(self, lab: &Lab, node: &str, is_out: bool) {
        let others =
            json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [node]});
        let selectors = Value::from_iter(is_out.then(|| json!({"matchExpressions": [others]})));
        let advertise = |kind, name, pools: &[&str]| {
            let spec = json!({"ipAddressPools": pools, "nodeSelectors": selectors});
            lab.apply_configuration(kind, name, spec);
        };
        match self {
            Self::Deselect => advertise("L2Advertisement", "lan", &[LAN.name, SHARED.name]),
            Self::Withdraw => advertise("BGPAdvertisement", "routed", &[ROUTED.name]),
            Self::Cordon => lab.patch("Node", "", node, json!({"spec": {"unschedulable": is_out}})),
        }
    }
}
