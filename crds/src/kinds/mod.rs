//! The six kinds that users write.
//!
//! Their fields are as loose as anything the API server may have stored under an older schema
//! (any integer, any text), so that one bad object never breaks a list. The comments on the
//! fields are what `kubectl explain` shows.

mod advertisement;
mod peer;
mod pool;
mod status;

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::NamespaceResourceScope;
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use advertisement::{
    Alias, BGPAdvertisementSpec, CommunitySpec, L2AdvertisementSpec, PreferredNodes,
};
pub use peer::{BFDProfileSpec, BGPPeerSpec, FromNode, Password, SecretReference};
pub use pool::{IPAddressPoolSpec, ServiceAllocation};
pub use status::{Status, Usage, Withheld};

use crate::names::GROUP;
use crate::reports::Report;

/// Addresses to give to Services.
pub type IPAddressPool = Object<IPAddressPoolSpec>;
/// Announces pools by ARP and NDP.
pub type L2Advertisement = Object<L2AdvertisementSpec>;
/// Announces pools by BGP.
pub type BGPAdvertisement = Object<BGPAdvertisementSpec>;
/// A router to hold a BGP session with.
pub type BGPPeer = Object<BGPPeerSpec>;
/// BFD settings for peers to name.
pub type BFDProfile = Object<BFDProfileSpec>;
/// Names for BGP communities.
pub type Community = Object<CommunitySpec>;

/// One of the nine kinds of the API group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Kind {
    /// See [`IPAddressPool`].
    IPAddressPool,
    /// See [`BFDProfile`].
    BFDProfile,
    /// See [`Community`].
    Community,
    /// See [`BGPPeer`].
    BGPPeer,
    /// See [`L2Advertisement`].
    L2Advertisement,
    /// See [`BGPAdvertisement`].
    BGPAdvertisement,
    /// See [`crate::ServiceL2Status`].
    ServiceL2Status,
    /// See [`crate::ServiceBGPStatus`].
    ServiceBGPStatus,
    /// See [`crate::ConfigurationState`].
    ConfigurationState,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 9] = [
        Self::IPAddressPool,
        Self::BFDProfile,
        Self::Community,
        Self::BGPPeer,
        Self::L2Advertisement,
        Self::BGPAdvertisement,
        Self::ServiceL2Status,
        Self::ServiceBGPStatus,
        Self::ConfigurationState,
    ];

    /// The `kind` of its objects.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// Its name in URLs and RBAC rules.
    pub fn plural(self) -> &'static str {
        self.names().1
    }

    /// The name of its CustomResourceDefinition.
    pub fn crd_name(self) -> String {
        format!("{}.{GROUP}", self.plural())
    }

    /// The version that is stored.
    pub fn version(self) -> &'static str {
        if self == Self::BGPPeer { "v1beta2" } else { "v1beta1" }
    }

    /// The `apiVersion` of its objects.
    pub fn api_version(self) -> String {
        format!("{GROUP}/{}", self.version())
    }

    /// What a dynamically typed client needs to reach it.
    pub fn api_resource(self) -> ApiResource {
        let kind = GroupVersionKind::gvk(GROUP, self.version(), self.name());
        ApiResource::from_gvk_with_plural(&kind, self.plural())
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::IPAddressPool => ("IPAddressPool", "ipaddresspools"),
            Self::BFDProfile => ("BFDProfile", "bfdprofiles"),
            Self::Community => ("Community", "communities"),
            Self::BGPPeer => ("BGPPeer", "bgppeers"),
            Self::L2Advertisement => ("L2Advertisement", "l2advertisements"),
            Self::BGPAdvertisement => ("BGPAdvertisement", "bgpadvertisements"),
            Self::ServiceL2Status => ("ServiceL2Status", "servicel2statuses"),
            Self::ServiceBGPStatus => ("ServiceBGPStatus", "servicebgpstatuses"),
            Self::ConfigurationState => ("ConfigurationState", "configurationstates"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The part that gives an object its kind: a configuration's spec, or a report's status.
pub trait Body:
    Clone + fmt::Debug + Default + PartialEq + Serialize + DeserializeOwned + JsonSchema
{
    /// The kind of the object.
    const KIND: Kind;
}

/// A configuration object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, bound = "S: Body")]
pub struct Object<S> {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// What the user wrote. An object of metadata alone has the default.
    pub spec: S,
    /// What the allocator wrote.
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

impl<S: Body> Object<S> {
    /// The object's name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl<S: Body> Serialize for Object<S> {
    fn serialize<T: Serializer>(&self, serializer: T) -> Result<T::Ok, T::Error> {
        let status = Some(&self.status).filter(|status| **status != Status::default());
        Envelope::new(S::KIND, &self.metadata, Some(&self.spec), status).serialize(serializer)
    }
}

/// An object as it is sent.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope<'a, Spec, Status> {
    api_version: String,
    kind: Kind,
    metadata: &'a ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Spec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
}

impl<'a, Spec, Status> Envelope<'a, Spec, Status> {
    pub(crate) fn new(
        kind: Kind,
        metadata: &'a ObjectMeta,
        spec: Option<Spec>,
        status: Option<Status>,
    ) -> Self {
        Self { api_version: kind.api_version(), kind, metadata, spec, status }
    }
}

macro_rules! impl_resource {
    ($object:ident) => {
        impl<B: Body> kube::Resource for $object<B> {
            type DynamicType = ();
            type Scope = NamespaceResourceScope;

            fn kind(_: &()) -> Cow<'_, str> {
                B::KIND.name().into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                B::KIND.version().into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                B::KIND.plural().into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

impl_resource!(Object);
impl_resource!(Report);

/// Reads a status, taking one that another program or version wrote in another shape as empty.
pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(serde_json::from_value(value).unwrap_or_default())
}
