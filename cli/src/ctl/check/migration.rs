//! What a MetalLB installation may rely on that has no effect here.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use lodestone_crds::Key;
use lodestone_runtime::Source;

use super::finding::{Findings, Place};
use crate::ctl::connection::Connection;
use crate::ctl::site::Inventory;

/// Finds the FRR configuration that users have written in a cluster.
pub(super) async fn frr(
    connection: &Connection,
    inventory: &Inventory,
    found: &mut Findings,
) -> Result<()> {
    let place = Place::in_cluster("ConfigMap", "bgpextras");
    let query = Source::namespaced::<ConfigMap>(&inventory.install_namespace)
        .fields("metadata.name=bgpextras");
    match connection.list_if_allowed::<ConfigMap>(query).await? {
        Some(maps) => {
            let extras = maps.iter().filter_map(|map| map.data.as_ref()?.get("extras"));
            extras.for_each(|text| frr_extras(&place, text, found));
        }
        None => found.warn(
            &place,
            "",
            "Forbidden",
            "was not checked, since you may not list ConfigMaps",
        ),
    }

    let kind = GroupVersionKind::gvk("frrk8s.metallb.io", "v1beta1", "FRRConfiguration");
    let query = Source::of(&ApiResource::from_gvk(&kind), None);
    let generated: Vec<_> =
        inventory.nodes.iter().map(|node| format!("metallb-{}", node.name)).collect();
    for object in connection.list_if_allowed::<DynamicObject>(query).await?.unwrap_or_default() {
        let key = Key::of(&object);
        if !generated.iter().any(|name| name == key.name()) {
            frr_configuration(&Place::in_cluster(&kind.kind, key), found);
        }
    }
    Ok(())
}

/// `text` is the `extras` key of the ConfigMap `bgpextras`.
pub(super) fn frr_extras(place: &Place, text: &str, found: &mut Findings) {
    if text.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with(['!', '#'])) {
        found.error(place, "data.extras", "Ignored", NO_FRR);
    }
}

pub(super) fn frr_configuration(place: &Place, found: &mut Findings) {
    found.error(place, "", "Ignored", NO_FRR);
}

const NO_FRR: &str = "Lodestone runs no FRR and ignores this; express it with BGPPeer and \
                      BGPAdvertisement, or move it to the router";
