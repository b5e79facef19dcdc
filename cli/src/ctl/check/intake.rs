//! Sorts the input into configuration, Services and the rest, and judges each object by itself.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Service};
use lodestone_crds::spelling::nearest;
use lodestone_crds::{Kind, Objects, names};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::finding::{Findings, Place};
use super::input::Document;
use super::shape;

/// The objects that would exist after the input is applied.
#[derive(Default)]
pub(super) struct Intake {
    pub(super) objects: Objects,
    /// Where the input defines each configuration object.
    pub(super) origins: BTreeMap<(Kind, String), Origin>,
    pub(super) services: Vec<(Place, Service)>,
    pub(super) namespaces: Vec<Namespace>,
    /// The Secrets of the install namespace, by name.
    pub(super) secrets: BTreeMap<String, Document>,
    /// How many objects are none of our business.
    pub(super) skipped: usize,
    schemas: BTreeMap<Kind, Value>,
}

pub(super) struct Origin {
    pub(super) place: Place,
    /// It does not fit the schema, so whatever else seems wrong may only follow from that.
    pub(super) misshapen: bool,
    spec: Value,
}

/// The namespaces that bear on an apply.
#[derive(Clone, Copy)]
pub(super) struct Namespaces<'a> {
    pub(super) install: &'a str,
    /// Where objects with no namespace go, if that is known.
    pub(super) default: Option<&'a str>,
}

impl Intake {
    /// Starts from the objects that already exist.
    pub(super) fn over(objects: Objects) -> Self {
        Self { objects, ..Self::default() }
    }

    /// The place to name for a configuration object.
    pub(super) fn place(&self, kind: Kind, name: &str) -> Place {
        let origin = self.origins.get(&(kind, name.into()));
        origin.map_or_else(|| Place::in_cluster(kind, name), |origin| origin.place.clone())
    }

    pub(super) fn add(&mut self, document: Document, namespaces: Namespaces, found: &mut Findings) {
        let (version, kind) = (document.text("/apiVersion"), document.text("/kind"));
        let name = document.text("/metadata/name");
        let group = version.split('/').next().unwrap_or_default();
        let ours = Kind::ALL.into_iter().find(|ours| ours.name() == kind);
        // Other projects have a BGPPeer too, so it takes a likely group to make a kind ours.
        let likely = group.is_empty()
            || nearest(group, [names::GROUP, "metallb.universe.tf", "v1beta1"]).is_some();
        let installed = ["", namespaces.install].contains(&document.text("/metadata/namespace"));
        match (ours, version, kind) {
            (
                Some(Kind::ServiceL2Status | Kind::ServiceBGPStatus | Kind::ConfigurationState),
                ..,
            ) => {
                self.skipped += 1;
            }
            (Some(kind), ..) if likely || version == "v1" => {
                self.add_configuration(kind, document, namespaces, found);
            }
            (None, ..) if group == names::GROUP => unknown_kind(&document, found),
            (_, "v1", "Service") => self.add_service(document, namespaces, found),
            (_, "v1", "Namespace") => {
                self.namespaces.extend(serde_json::from_value(document.value).ok())
            }
            (_, "v1", "Secret") if installed => {
                self.secrets.insert(name.into(), document);
            }
            (_, "v1", "ConfigMap") if name == "bgpextras" => {
                super::migration::frr_extras(&document.place, document.text("/data/extras"), found);
            }
            (_, "v1", "ConfigMap") if document.text("/data/config").contains("address-pools:") => {
                let message = "is MetalLB's format from before v0.13, which is not read; write an \
                               IPAddressPool and an advertisement";
                found.error(&document.place, "data.config", "Ignored", message);
            }
            (_, _, "FRRConfiguration") => {
                super::migration::frr_configuration(&document.place, found)
            }
            _ if document.is_in_folder && !is_manifest(&document.value) => self.skipped += 1,
            _ if version.is_empty() || kind.is_empty() => {
                let message = "is not a Kubernetes object; it needs an apiVersion and a kind";
                found.error(&document.place, "", "Invalid", message);
            }
            _ if version == "v1" && nearest(kind, ["Service"]).is_some() => {
                let message = format!("there is no kind {kind:?}; did you mean Service?");
                found.error(&document.place, "kind", "Invalid", message);
            }
            _ => self.skipped += 1,
        }
    }

    fn add_service(&mut self, document: Document, namespaces: Namespaces, found: &mut Findings) {
        match serde_path_to_error::deserialize::<_, Service>(&document.value) {
            Ok(mut service) => {
                let namespace = namespaces.default.unwrap_or("default");
                service.metadata.namespace.get_or_insert_with(|| namespace.into());
                self.services.push((document.place, service));
            }
            Err(error) => {
                let value =
                    error.path().iter().try_fold(&document.value, |value, part| match part {
                        Segment::Seq { index } => value.get(index),
                        Segment::Map { key } => value.get(key),
                        Segment::Enum { .. } | Segment::Unknown => None,
                    });
                let said = error.inner().to_string();
                let plain = value
                    .zip(expected_type(&said))
                    .and_then(|(it, wanted)| shape::wrong_type(it, wanted));
                found.error(
                    &document.place,
                    &error.path().to_string(),
                    "Invalid",
                    plain.unwrap_or(said),
                );
            }
        }
    }

    fn add_configuration(
        &mut self,
        kind: Kind,
        mut document: Document,
        namespaces: Namespaces,
        found: &mut Findings,
    ) {
        check_version(kind, &document, found);
        let schema = self.schemas.entry(kind).or_insert_with(|| shape::schema_of(kind));
        let misfits = shape::conform(&mut document.value, schema);
        for (field, message) in &misfits {
            found.error(&document.place, field, "Invalid", message);
        }
        let Some(name) = document.value["metadata"]["name"].as_str().map(String::from) else {
            return;
        };
        if !names::is_valid(&name) {
            let message =
                format!("{name:?} is not valid; use lower-case letters, digits, '-' and '.'");
            found.error(&document.place, "metadata.name", "Invalid", message);
        }
        if !is_in_install_namespace(&document, namespaces, found) {
            return;
        }
        let Document { place, value, .. } = document;
        let origin = Origin {
            place: place.clone(),
            misshapen: !misfits.is_empty(),
            spec: value["spec"].clone(),
        };
        if let Some(first) =
            self.origins.insert((kind, name), origin).filter(|first| first.spec != value["spec"])
        {
            let message =
                format!("replaces the object of this name at {}; rename one", first.place.source());
            found.error(&place, "metadata.name", "Duplicate", message);
        }
        if let Err(error) = self.objects.apply(value)
            && misfits.is_empty()
        {
            found.error(&place, "", "Invalid", error);
        }
    }
}

/// A folder also holds Helm's values, patches and the like. A manifest with one slip has the rest.
fn is_manifest(value: &Value) -> bool {
    let keys = value.as_object().into_iter().flat_map(|fields| fields.keys());
    keys.filter_map(|key| nearest(key, ["apiVersion", "kind", "metadata"])).count() >= 2
}

/// The schema's name for the type that serde says it expected.
fn expected_type(error: &str) -> Option<&'static str> {
    match error.strip_prefix("invalid type: ")?.rsplit_once(", expected ")?.1 {
        "i32" | "i64" => Some("integer"),
        "a string" => Some("string"),
        "a boolean" => Some("boolean"),
        "a sequence" => Some("array"),
        "a map" => Some("object"),
        _ => None,
    }
}

fn check_version(kind: Kind, document: &Document, found: &mut Findings) {
    let (version, wanted) = (document.text("/apiVersion"), kind.api_version());
    if kind == Kind::BGPPeer && version == "metallb.io/v1beta1" {
        let message = format!("{version} is deprecated for BGPPeer; use {wanted}");
        found.warn(&document.place, "apiVersion", "Deprecated", message);
    } else if version != wanted {
        let message = format!("{version:?} does not serve {kind}; use {wanted}");
        found.error(&document.place, "apiVersion", "Invalid", message);
    }
}

fn unknown_kind(document: &Document, found: &mut Findings) {
    let (kind, known) = (document.text("/kind"), Kind::ALL.map(Kind::name));
    let hint = match nearest(kind, known) {
        _ if kind == "AddressPool" => "write an IPAddressPool and an advertisement".into(),
        Some(near) => format!("did you mean {near}?"),
        None => format!("use one of {}", known[..6].join(", ")),
    };
    found.error(&document.place, "kind", "Invalid", format!("there is no kind {kind:?}; {hint}"));
}

fn is_in_install_namespace(
    document: &Document,
    namespaces: Namespaces,
    found: &mut Findings,
) -> bool {
    let Namespaces { install, default } = namespaces;
    let written = Some(document.text("/metadata/namespace")).filter(|name| !name.is_empty());
    match written.or(default) {
        Some(namespace) if namespace != install => {
            let message = format!(
                "configuration in {namespace:?} is ignored; use {install}, or pass \
                 --install-namespace if Lodestone runs elsewhere"
            );
            found.error(&document.place, "metadata.namespace", "WrongNamespace", message);
            return false;
        }
        Some(_) => {}
        None => {
            let message = format!("is not set; set it to {install}, or apply with -n {install}");
            found.warn(&document.place, "metadata.namespace", "NoNamespace", message);
        }
    }
    true
}
