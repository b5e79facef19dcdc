//! The API server stores some things that Rust's types refuse. None may hide an object.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

/// Reads an object's JSON as `T`. If that fails, it is read again without its managed fields,
/// which anyone may nest without limit, and with the epoch for each time that is out of range.
pub fn read<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
        .or_else(|error| repaired(text).and_then(serde_json::from_value).map_err(|_| error))
}

fn repaired(text: &str) -> serde_json::Result<Value> {
    type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

    let mut fields: Fields<'_> = serde_json::from_str(text)?;
    let mut metadata: Fields<'_> =
        serde_json::from_str(fields.remove("metadata").map_or("{}", RawValue::get))?;
    metadata.remove("managedFields");
    let mut object = serde_json::to_value(fields)?;
    object["metadata"] = serde_json::to_value(metadata)?;
    replace_odd_times(&mut object);
    Ok(object)
}

fn replace_odd_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(replace_odd_times),
        Value::Object(fields) => {
            for (key, value) in fields {
                let is_time = key.ends_with("Time") || key.ends_with("Timestamp");
                let is_odd = value.as_str().is_some_and(|it| it.parse::<Timestamp>().is_err());
                if is_time && is_odd {
                    *value = Timestamp::UNIX_EPOCH.to_string().into();
                } else if !USERS_MAPS.contains(&key.as_str()) {
                    replace_odd_times(value);
                }
            }
        }
        _ => {}
    }
}

/// Users choose the keys of these, so one may look like a time's.
const USERS_MAPS: [&str; 5] = ["annotations", "data", "labels", "matchLabels", "selector"];

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;
    use crate::objects::{ServiceObject, service_remains};
    use crate::service::{Classes, assigned_addresses, is_load_balancer};

    fn service(pointer: &str, value: Value) -> String {
        let condition = json!({
            "type": "a", "status": "True", "reason": "A", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let mut service = json!({
            "metadata": {
                "name": "web", "labels": {"upTime": "high"}, "deletionTimestamp": null,
                "managedFields": [{"manager": "a", "time": "2026-01-01T00:00:00Z", "fieldsV1": {}}],
            },
            "spec": {"type": "LoadBalancer", "ports": []},
            "status": {"conditions": [condition], "loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
        });
        *service.pointer_mut(pointer).unwrap() = value;
        service.to_string()
    }

    #[test]
    fn nothing_that_the_api_server_stores_hides_a_service() {
        let deep = (0..300).fold(json!({}), |inner, _| json!({"f:a": inner}));
        for (pointer, value) in [
            ("/metadata/managedFields/0/time", json!("9999-12-31T00:00:00Z")),
            ("/metadata/managedFields/0/fieldsV1", deep),
            ("/metadata/deletionTimestamp", json!("9999-12-31T23:59:59Z")),
            ("/status/conditions/0/lastTransitionTime", json!("10000-01-01T00:59:59Z")),
        ] {
            let text = service(pointer, value);
            for found in [read::<Service>(&text).unwrap(), read::<ServiceObject>(&text).unwrap().0]
            {
                assert_eq!(assigned_addresses(&found).len(), 1, "{pointer}");
                assert_eq!(found.metadata.labels.unwrap()["upTime"], "high");
            }
        }
    }

    #[test]
    fn what_remains_of_an_unreadable_service_holds_its_addresses_and_is_not_ours() {
        let text = service("/spec/ports", json!("all"));
        assert!(read::<ServiceObject>(&text).is_err());
        let ServiceObject(remains) = read(&service_remains(&text).unwrap()).unwrap();
        assert_eq!(
            assigned_addresses(&remains),
            ["192.0.2.1".parse::<std::net::IpAddr>().unwrap()]
        );
        assert!(is_load_balancer(&remains) && Classes::default().handler(&remains).is_none());
    }
}
