//! The `metallb.io` API, and its compilation into one validated [`Config`]. Nothing here does I/O.
//!
//! - [`kinds`] are what users write, as loosely typed as the API server may hold them.
//! - [`config`] turns those into precise types, with a [`Verdict`] on each object.
//! - [`reports`] are what the daemons publish.
//! - [`objects`] reads Services, Nodes and the metadata of anything.
//! - [`service`] reads what a Service asks for, and [`ignored`] what it asks for in vain.
//! - [`schema`] generates the CustomResourceDefinitions.

pub mod address;
mod condition;
pub mod config;
mod grants;
pub mod ignored;
pub mod kinds;
pub mod names;
pub mod objects;
pub mod reports;
pub mod schema;
mod selector;
pub mod service;
pub mod spelling;

pub use address::{AddressRange, Family};
pub use condition::{Condition, ConditionStatus};
pub use config::{
    Bfd, BgpAdvert, CommunityValue, Config, Fault, InEffect, L2Advert, Objects, Peer, Pool, Verdict,
};
pub use grants::{Grant, Grants};
pub use kinds::{
    BFDProfile, BGPAdvertisement, BGPPeer, Community, IPAddressPool, Kind, L2Advertisement,
};
pub use objects::Key;
pub use reports::{ConfigurationState, ServiceBGPStatus, ServiceL2Status};
pub use selector::{LabelSelector, Labels, Requirement, Selector, Selectors};
