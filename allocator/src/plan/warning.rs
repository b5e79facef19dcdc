//! What is wrong with addresses that a Service has or names, and costs it none.

use std::fmt::{self, Display};
use std::net::IpAddr;

use lodestone_crds::Key;
use lodestone_crds::ignored::Ignored;

use super::occupants::Hold;
use super::{Clash, Other, Planner, Tenancy, Use};
use crate::dependencies::Dependency;
use crate::service::Service;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Warning {
    /// The cluster depends on an address that it holds.
    Dependency(IpAddr, Dependency),
    /// It already shares with a Service that it could not join today.
    Tolerated(Other, Clash),
    /// This Service lists an address that it holds. Whoever does that has no claim to privacy.
    Listed(IpAddr, Key),
    /// It names an address that another Service holds.
    Held(IpAddr, Other, Use),
    /// Its annotation names an address of a pool that does not admit it.
    NotAdmitted(IpAddr),
}

impl Planner {
    /// At most one for each reason, for a Service that is to have these addresses.
    pub(crate) fn warnings(&self, service: &Service, addresses: &[IpAddr]) -> Box<[Warning]> {
        let ledger = &self.ledger;
        let own = || addresses.iter().copied();
        let dependency = own().find_map(|it| Some(Warning::Dependency(it, ledger.dependency(it)?)));
        let tolerated = own().find_map(|address| {
            let tenant = self.tenant(service, address);
            let occupants = ledger.occupants(address);
            let (other, clash) =
                occupants.first_clash(&tenant, |it, _| it.hold == Hold::Rightful)?;
            Some(Warning::Tolerated(Other::new(other, &service.key), clash))
        });
        let listed = own().find_map(|address| {
            let (claimant, _) = ledger.claims(address).find(|(claimant, claim)| {
                claim.use_ == Use::ExternalIp
                    && **claimant != service.key
                    && !claim.is_partner_of(&service.tenancy)
            })?;
            Some(Warning::Listed(address, claimant.clone()))
        });
        let named = |wanted: Use| {
            let claimed = service.claims.iter().flat_map(|claims| &claims.addresses);
            let mut others =
                claimed.filter(|(it, use_)| **use_ == wanted && !addresses.contains(it));
            others.find_map(|(address, _)| self.warning_of_claim(&service.key, *address))
        };
        let external = listed.or_else(|| named(Use::ExternalIp));
        [dependency, tolerated, external, named(Use::NodePort)].into_iter().flatten().collect()
    }

    /// The requests of a Service that have no effect. An external IP works if a node has it, and
    /// has a warning of its own if a Service does.
    pub(crate) fn ignored<'a>(&self, service: &'a Service) -> impl Iterator<Item = &'a Ignored> {
        service.ignored.iter().filter(|ignored| match **ignored {
            Ignored::ExternalIp(address) => {
                self.ledger.dependency(address).is_none()
                    && self.ledger.occupants(address).all().is_empty()
            }
            _ => true,
        })
    }

    /// Whether it may share these addresses with every other namespace that holds them.
    pub(crate) fn is_agreed(&self, service: &Service, addresses: &[IpAddr]) -> bool {
        addresses.iter().all(|address| {
            let tenant = self.tenant(service, *address);
            let mut clashes = self.ledger.occupants(*address).clashes(&tenant);
            !clashes.any(|(other, _)| {
                other.hold == Hold::Rightful && !tenant.is_beside(other.service())
            })
        })
    }

    fn warning_of_claim(&self, service: &Key, address: IpAddr) -> Option<Warning> {
        let claim = self.ledger.claims.get(&address)?.get(service)?;
        let holder = self.ledger.occupants(address).holder().map(|holder| &holder.tenant);
        match holder.filter(|holder| holder.tenancy != Tenancy::Foreign) {
            Some(holder) if claim.is_partner_of(&holder.tenancy) => None,
            Some(holder) => {
                Some(Warning::Held(address, Other::new(&holder.service, service), claim.use_))
            }
            None => {
                let is_refused = !claim.is_admitted && self.config.pool_of(address).is_some();
                (is_refused && claim.use_ == Use::NodePort).then_some(Warning::NotAdmitted(address))
            }
        }
    }
}

impl Warning {
    /// Its word in the reason of the condition `AddressAtRisk`.
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Dependency(_, Dependency::Node) => "NodeAddress",
            Self::Dependency(..) => "ClusterAddress",
            Self::Tolerated(..) => "UnsafeSharing",
            Self::Listed(..) | Self::Held(.., Use::ExternalIp) => "ExternalIP",
            Self::Held(.., Use::NodePort) | Self::NotAdmitted(_) => "AnnotationIgnored",
        }
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dependency(address, Dependency::Node) => write!(
                f,
                "{address} is also a node's own address, so it cannot move to another node."
            ),
            Self::Dependency(address, dependency) => write!(
                f,
                "{address} is also {dependency}, so announcing it can cut off the cluster; request \
                 another address."
            ),
            Self::Tolerated(other, clash) => {
                write!(f, "The address is also used by {other}, {clash}.")
            }
            Self::Listed(address, other) => write!(
                f,
                "{address} is also in the spec.externalIPs of Service {other}, which can get its \
                 traffic; have it removed there."
            ),
            Self::Held(address, holder, Use::ExternalIp) => write!(
                f,
                "{address} in spec.externalIPs is held by {holder}, and either can get its traffic; \
                 remove it here."
            ),
            Self::Held(address, holder, Use::NodePort) => write!(
                f,
                "The annotation external-lb/ip-address does not reserve {address}, which is held \
                 by {holder}; name another address."
            ),
            Self::NotAdmitted(address) => write!(
                f,
                "The annotation external-lb/ip-address does not reserve {address}, whose pool does \
                 not admit the Service; see its serviceAllocation, or name another address."
            ),
        }
    }
}
