//! Tests an object against its CRD's schema as the API server would, but for the CEL rules, which
//! compilation covers.

use lodestone_crds::spelling::nearest;
use lodestone_crds::{Kind, schema};
use serde_json::{Map, Value, json};

/// A field, and what is wrong with it.
pub(super) type Misfit = (String, String);

/// The schema of a kind, with what the API server knows of `metadata` filled in.
pub(super) fn schema_of(kind: Kind) -> Value {
    let mut schema = schema::object(kind);
    let strings = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let mut metadata = json!({
        "name": {"type": "string"},
        "namespace": {"type": "string"},
        "labels": strings,
        "annotations": strings,
    });
    for field in SERVER_METADATA {
        metadata[field] = json!({});
    }
    schema["properties"]["metadata"] =
        json!({"type": "object", "properties": metadata, "required": ["name"]});
    schema["properties"]["status"] = json!({});
    schema["required"] = match kind {
        Kind::IPAddressPool => json!(["metadata", "spec"]),
        _ => json!(["metadata"]),
    };
    schema
}

/// Returns the misfits, and removes them and the nulls so that the rest can still be judged.
pub(super) fn conform(object: &mut Value, schema: &Value) -> Vec<Misfit> {
    let mut misfits = Vec::new();
    visit("", object, schema, &mut misfits);
    misfits
}

/// Returns whether to keep the value.
fn visit(path: &str, value: &mut Value, schema: &Value, misfits: &mut Vec<Misfit>) -> bool {
    // The schema leaves out what the API server sets itself, and an apply does not.
    let Some(wanted) = schema["type"].as_str() else { return false };
    if let Some(whole) = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0) {
        *value = json!(whole as i64);
    }
    if let Some(message) = wrong_type(value, wanted).or_else(|| out_of_bounds(value, schema)) {
        misfits.push((path.into(), message));
        return false;
    }
    match value {
        Value::Array(items) => {
            let mut indices = 0..;
            items.retain_mut(|item| {
                let path = format!("{path}[{}]", indices.next().unwrap_or_default());
                visit(&path, item, &schema["items"], misfits)
            });
        }
        Value::Object(fields) => visit_fields(path, fields, schema, misfits),
        _ => {}
    }
    true
}

fn visit_fields(
    path: &str,
    fields: &mut Map<String, Value>,
    schema: &Value,
    misfits: &mut Vec<Misfit>,
) {
    let path_of = |name: &str| format!("{path}.{name}").trim_start_matches('.').to_owned();
    let field_schema =
        |name: &str| schema["properties"].get(name).or(schema.get("additionalProperties"));
    let known =
        || schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        let misspelt =
            fields.keys().any(|typed| typed != name && nearest(typed, known()) == Some(name));
        if fields.get(name).is_none_or(Value::is_null) && !misspelt {
            misfits.push((path_of(name), "is required; add it".into()));
        }
    }
    fields.retain(|name, value| match field_schema(name) {
        Some(schema) => !value.is_null() && visit(&path_of(name), value, schema, misfits),
        None => {
            let parent = known()
                .find(|parent| schema["properties"][parent]["properties"].get(name).is_some());
            let hint = match (parent, nearest(name, known())) {
                (Some(parent), _) => format!("indent it under {parent}"),
                (None, Some(near)) => format!("did you mean {near}?"),
                (None, None) => {
                    format!("the fields here are {}", known().collect::<Vec<_>>().join(", "))
                }
            };
            misfits.push((path_of(name), format!("unknown field; {hint}")));
            false
        }
    });
}

/// The value is not quoted, since it may be a password.
pub(super) fn wrong_type(value: &Value, wanted: &str) -> Option<String> {
    let (actual, noun) = match value {
        Value::Null => ("null", "empty"),
        Value::Bool(_) => ("boolean", "a boolean"),
        Value::Number(number) if number.is_i64() => ("integer", "a number"),
        Value::Number(_) => ("number", "a fraction or a huge number"),
        Value::String(_) => ("string", "text"),
        Value::Array(_) => ("array", "a list"),
        Value::Object(_) => ("object", "a map"),
    };
    let fix = match (wanted, actual) {
        _ if wanted == actual => return None,
        ("string", "boolean" | "integer" | "number") => "text; put it in quotes",
        ("string", "object") => "text; put it in quotes if it ends in a colon",
        ("string", _) => "text",
        ("integer", _) => "a whole number, with no quotes or unit",
        ("boolean", _) => "true or false, with no quotes",
        ("array", _) => "a list; start each entry with \"- \"",
        _ => "a map of fields",
    };
    Some(format!("is {noun}, but must be {fix}"))
}

fn out_of_bounds(value: &Value, schema: &Value) -> Option<String> {
    let bound = |keyword: &str| schema[keyword].as_i64();
    if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
        let allowed: Vec<_> = allowed.iter().filter_map(Value::as_str).collect();
        return Some(format!("{value} is not valid; use one of {}", allowed.join(", ")));
    }
    match value {
        Value::Number(number) => {
            let (number, min, max) = (number.as_i64()?, bound("minimum")?, bound("maximum")?);
            let outside = !(min..=max).contains(&number);
            outside.then(|| format!("{number} is out of range; use {min} to {max}"))
        }
        Value::String(text) => bound("maxLength")
            .filter(|max| text.chars().count() as i64 > *max)
            .map(|max| format!("is longer than {max} characters; shorten it")),
        Value::Array(items) => bound("maxItems")
            .filter(|max| items.len() as i64 > *max)
            .map(|max| format!("has more than {max} entries; split the object in two")),
        _ => None,
    }
}

const SERVER_METADATA: [&str; 11] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];
