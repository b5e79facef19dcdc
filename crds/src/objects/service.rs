//! The one reader of Services.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Service, ServiceSpec, ServiceStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// A Service, less the metadata that nothing here uses. Its managed fields name only the managers
/// of `status.loadBalancer.ingress`. The rest of them is most of a Service's text.
#[derive(Debug, Deserialize)]
#[serde(from = "Object")]
pub struct ServiceObject(pub Service);

/// The JSON of a Service that cannot be read, cut down to its addresses and given a class that
/// nobody serves. It then holds them as another load balancer's Service would.
pub fn service_remains(text: &str) -> Option<String> {
    let remains: super::Slim<IgnoredAny, Value> = serde_json::from_str(text).ok()?;
    let super::Meta { namespace, name, uid, resource_version, .. } = remains.metadata;
    let ingress = remains.status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    let ingress: Value = ingress.map(|entry| json!({"ip": entry["ip"].as_str()})).collect();
    let service = json!({
        "metadata": {"namespace": namespace, "name": name, "uid": uid, "resourceVersion": resource_version},
        "spec": {"type": "LoadBalancer", "loadBalancerClass": "lodestone.io/unreadable"},
        "status": {"loadBalancer": {"ingress": ingress}},
    });
    Some(service.to_string())
}

impl From<Object> for ServiceObject {
    fn from(Object { metadata, spec, status }: Object) -> Self {
        let managers = metadata.managed_fields.into_iter().filter_map(|entry| {
            entry.fields_v1?.status?.load_balancer?.ingress?;
            Some(ManagedFieldsEntry { manager: entry.manager, ..ManagedFieldsEntry::default() })
        });
        let metadata = ObjectMeta {
            managed_fields: Some(managers.collect()),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            finalizers: metadata.finalizers,
            labels: metadata.labels,
            annotations: metadata.annotations,
            ..ObjectMeta::default()
        };
        Self(Service { metadata, spec, status })
    }
}

#[derive(Deserialize)]
struct Object {
    metadata: ServiceMeta,
    spec: Option<ServiceSpec>,
    status: Option<ServiceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceMeta {
    namespace: Option<String>,
    name: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    finalizers: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    managed_fields: Vec<Manager>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manager {
    manager: Option<String>,
    fields_v1: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "f:status")]
    status: Option<StatusFields>,
}

#[derive(Deserialize)]
struct StatusFields {
    #[serde(rename = "f:loadBalancer")]
    load_balancer: Option<BalancerFields>,
}

#[derive(Deserialize)]
struct BalancerFields {
    #[serde(rename = "f:ingress")]
    ingress: Option<IgnoredAny>,
}
