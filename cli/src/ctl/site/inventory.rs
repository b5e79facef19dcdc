//! What decides who gets which address. It can be read from a cluster that runs MetalLB.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Namespace, Service};
use lodestone_allocator::{ApiServerEntry, Observed, Snapshot};
use lodestone_crds::config::Subnets;
use lodestone_crds::kinds::{Body, Object};
use lodestone_crds::objects::{NodeFacts, ServiceObject, service_remains};
use lodestone_crds::service::Classes;
use lodestone_crds::{ConfigurationState, IPAddressPool, Kind, Objects, names};
use lodestone_runtime::Source;
use serde::de::IgnoredAny;

use crate::ctl::Flags;
use crate::ctl::connection::Connection;
use crate::ctl::output::some_of;

pub(in crate::ctl) struct Inventory {
    /// Whether the CRDs exist, ours or MetalLB's.
    pub installed: bool,
    pub install_namespace: String,
    pub classes: Classes,
    pub objects: Objects,
    /// Configuration in namespaces where nothing reads it.
    pub strays: Vec<Stray>,
    /// What Lodestone's daemons last reported.
    pub states: Vec<ConfigurationState>,
    pub services: Vec<Service>,
    pub namespaces: Vec<Namespace>,
    pub nodes: Vec<NodeFacts>,
    api_server: Vec<ApiServerEntry>,
}

pub(in crate::ctl) struct Stray {
    pub kind: Kind,
    pub name: String,
    pub problem: String,
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.kind, self.name, self.problem)
    }
}

/// The install namespace, and those of all installations.
pub(in crate::ctl) struct Installs {
    pub namespace: String,
    all: BTreeSet<String>,
}

impl Installs {
    pub(in crate::ctl) async fn find(connection: &Connection, flags: &Flags) -> Result<Self> {
        let everywhere = connection.list_if_allowed(Source::all::<ConfigurationState>()).await?;
        let installs = everywhere.iter().flatten();
        let installs: BTreeSet<String> = installs
            .filter_map(|state: &ConfigurationState| state.metadata.namespace.clone())
            .collect();
        Ok(Self { namespace: choose_install(flags, &installs)?, all: installs })
    }
}

impl Inventory {
    pub(in crate::ctl) async fn read(
        connection: &Connection,
        flags: &Flags,
        Installs { namespace, all: installs }: Installs,
    ) -> Result<Self> {
        let reader = Reader { connection, namespace: &namespace, installs: &installs };
        let mut strays = Vec::new();
        let objects = Objects {
            pools: reader.read(&mut strays).await?,
            l2_advertisements: reader.read(&mut strays).await?,
            bgp_advertisements: reader.read(&mut strays).await?,
            peers: reader.read(&mut strays).await?,
            bfd_profiles: reader.read(&mut strays).await?,
            communities: reader.read(&mut strays).await?,
        };
        let (pools, mut states, services, namespaces, nodes) = tokio::try_join!(
            connection
                .list_if_allowed::<IgnoredAny>(Source::namespaced::<IPAddressPool>(&namespace)),
            connection.list_if_served::<ConfigurationState>(
                Source::namespaced::<ConfigurationState>(&namespace)
            ),
            connection.list(Source::all::<Service>().salvaging(service_remains)),
            connection.list(Source::all::<Namespace>()),
            connection.list(Source::nodes()),
        )?;
        let mut api_server = Vec::new();
        for source in ApiServerEntry::sources() {
            api_server.extend(connection.list_if_allowed(source).await?.into_iter().flatten());
        }
        states.retain(|state| state.status.version.is_some());
        let reported = states.first().and_then(|state| state.status.load_balancer_class.as_deref());
        let mut classes = Classes::new(flags.lb_class.as_deref().or(reported));
        if let Some(edge) = states.iter().find_map(|state| state.status.edge_class.clone()) {
            classes.edge = edge;
        }
        Ok(Self {
            installed: pools.is_some(),
            classes,
            install_namespace: namespace,
            objects,
            strays,
            states,
            services: services.into_iter().map(|ServiceObject(service)| service).collect(),
            namespaces,
            nodes,
            api_server,
        })
    }

    pub(in crate::ctl) fn require_installed(&self) -> Result<()> {
        if !self.installed {
            bail!(
                "Lodestone is not installed, and nothing is running: the cluster has no metallb.io \
                 CRDs; install it, or check --context"
            );
        }
        Ok(())
    }

    pub(in crate::ctl) fn subnets(&self) -> Subnets {
        Subnets::of(self.states.iter().flat_map(|state| &state.status.network))
    }

    /// The allocator's view.
    pub(in crate::ctl) fn snapshot(&self) -> Snapshot {
        let Self { services, namespaces, nodes, states, api_server, .. } = self;
        let pools = &self.objects.pools;
        Snapshot::new(
            &self.classes,
            Observed { services, namespaces, nodes, states, api_server, pools },
        )
    }
}

fn choose_install(flags: &Flags, installs: &BTreeSet<String>) -> Result<String> {
    let named = flags.namespace.as_ref().filter(|namespace| installs.contains(*namespace));
    if let Some(namespace) = flags.install_namespace.as_ref().or(named) {
        return Ok(namespace.clone());
    }
    match installs.first() {
        Some(only) if installs.len() == 1 => Ok(only.clone()),
        Some(_) if !installs.contains(names::NAMESPACE) => {
            bail!("Lodestone runs in {}; choose one with --install-namespace", some_of(installs))
        }
        _ => Ok(names::NAMESPACE.into()),
    }
}

struct Reader<'a> {
    connection: &'a Connection,
    namespace: &'a str,
    installs: &'a BTreeSet<String>,
}

impl Reader<'_> {
    /// The objects of the install namespace. Strays are found only if the user may see them.
    async fn read<S: Body>(&self, strays: &mut Vec<Stray>) -> Result<Vec<Object<S>>> {
        let query = Source::all::<Object<S>>;
        let mut objects: Vec<Object<S>> = match self.connection.list_if_allowed(query()).await? {
            Some(everywhere) => everywhere,
            None => {
                self.connection
                    .list_if_served(Source::namespaced::<Object<S>>(self.namespace))
                    .await?
            }
        };
        objects.retain(|object| {
            let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
            if namespace != self.namespace && !self.installs.contains(namespace) {
                let problem = format!(
                    "is in the namespace {namespace}, where it is ignored; create it in {}",
                    self.namespace
                );
                strays.push(Stray { kind: S::KIND, name: object.name().into(), problem });
            }
            namespace == self.namespace
        });
        Ok(objects)
    }
}
