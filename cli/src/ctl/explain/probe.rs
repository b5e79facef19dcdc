//! `--probe`: tries a Service's addresses from this host, as a client would.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures::{StreamExt, stream};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use lodestone_crds::Key;
use lodestone_crds::reports::layer2::Mac;
use lodestone_crds::service::source_ranges;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Chain;
use crate::ctl::output::some_of;
use crate::ctl::site::{Site, addresses, group};

/// What came of asking for an address by ARP or NDP.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux asks"))]
enum Neighbors {
    /// The address is on none of this host's subnets.
    Distant,
    Unasked(io::Error),
    Asked {
        interface: String,
        macs: BTreeSet<Mac>,
    },
}

/// What came of a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Connected,
    Unanswered,
    Failed(ErrorKind),
}

/// With no `site`, nothing is known of the nodes.
pub(super) async fn probe(service: &Service, site: Option<&Site>, chain: &mut Chain) {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let (tcp, other): (Vec<_>, Vec<_>) =
        ports.partition(|port| port.protocol.as_deref().is_none_or(|name| name == "TCP"));
    let tcp = Vec::from_iter(tcp.iter().filter_map(|port| u16::try_from(port.port).ok()));
    let (tried, untried) = tcp.split_at(tcp.len().min(MOST_PORTS));
    let addresses = addresses(service);
    if addresses.is_empty() {
        chain.unknown("probe", "Nothing was tried, since it has no address");
        return;
    }
    for address in addresses.into_iter().take(MOST_ADDRESSES) {
        let source = source_for(address).ok();
        if let Some(node) = site.zip(source).and_then(|(site, source)| site.node_with(source)) {
            let why = "whose proxy catches packets whether the address is announced or not";
            let text = format_args!("This host is the node {node}, {why}; probe from another host");
            chain.unknown("probe", text);
            return;
        }
        let neighbors = ask_link(address).await;
        let holder = site.and_then(|site| site.layer2.get(&Key::of(service)));
        let holder = holder.and_then(|claim| Some((claim.node.as_str(), site?.macs(&claim.node))));
        judge_link(address, &neighbors, holder, chain);
        let attempts =
            stream::iter(tried).map(async |&port| (connect((address, port).into()).await, port));
        for (outcome, ports) in group(attempts.buffered(CONCURRENT).collect::<Vec<_>>().await) {
            let target = format!("{address} port {}", some_of(ports));
            match implication(outcome, &neighbors, source.filter(|it| !is_admitted(service, *it))) {
                None => chain.ok("probe TCP", format_args!("Connected to {target}")),
                Some(why) => chain.fail("probe TCP", format_args!("{target} {why}")),
            };
        }
    }
    if !untried.is_empty() {
        chain.unknown("probe TCP", format_args!("Only the first {MOST_PORTS} ports were tried"));
    }
    if !other.is_empty() {
        let ports = some_of(other.iter().map(|port| port.port));
        chain.unknown(
            "probe",
            format_args!("Port {ports} was not tried, since only TCP has to answer"),
        );
    }
}

fn judge_link(
    address: IpAddr,
    neighbors: &Neighbors,
    holder: Option<(&str, Vec<Mac>)>,
    chain: &mut Chain,
) {
    let link = if address.is_ipv4() { "probe ARP" } else { "probe NDP" };
    let (interface, macs) = match neighbors {
        Neighbors::Distant => return,
        Neighbors::Unasked(error) => {
            let fix =
                if error.kind() == ErrorKind::PermissionDenied { "; run it as root" } else { "" };
            chain.unknown(link, format_args!("{address} was not asked for: {error}{fix}"));
            return;
        }
        Neighbors::Asked { interface, macs } => (interface, Vec::from_iter(macs)),
    };
    let holder = holder.filter(|(_, macs)| !macs.is_empty());
    match (&macs[..], holder) {
        ([], Some((node, _))) => chain.fail(link, format_args!(
            "Nobody answers for {address} on {interface}, though {node} is its holder; that node is \
             on another VLAN, or a switch or hypervisor between drops its answers"
        )),
        ([], None) => chain.fail(link, format_args!(
            "Nobody answers for {address} on {interface}; a client on its subnet reaches it only if \
             it is announced there by layer 2"
        )),
        ([mac], Some((node, own))) if own.contains(mac) => {
            chain.ok(link, format_args!("{node} ({mac}) answers for {address} on {interface}"))
        }
        ([mac], Some((node, _))) => chain.fail(link, format_args!(
            "{mac} answers for {address} on {interface}, and its holder {node} does not; another \
             host has the address, or answers by proxy"
        )),
        ([mac], None) => chain.ok(link, format_args!("{mac} answers for {address} on {interface}")),
        (several, _) => chain.fail(link, format_args!(
            "{} all answer for {address} on {interface}, so clients reach any of them; take the \
             address off the other hosts, or out of the pool",
            some_of(several)
        )),
    };
}

/// Continues the address and port of a connection that failed. `outsider` is this host's address,
/// if the Service does not admit it.
fn implication(
    outcome: Outcome,
    neighbors: &Neighbors,
    outsider: Option<IpAddr>,
) -> Option<String> {
    let is_answered = match neighbors {
        Neighbors::Asked { macs, .. } => Some(!macs.is_empty()),
        Neighbors::Distant | Neighbors::Unasked(_) => None,
    };
    Some(match (outcome, is_answered, outsider) {
        (Outcome::Connected, ..) => return None,
        (Outcome::Failed(ErrorKind::ConnectionRefused), ..) => {
            "refused the connection: a host is reached, but its proxy has no rule or no ready \
             endpoint for the port, or the Pod does not listen on the targetPort"
                .into()
        }
        (_, Some(false), _) => "cannot be reached, since nobody answers for the address".into(),
        (Outcome::Unanswered, _, Some(own)) => {
            format!("gave no answer: loadBalancerSourceRanges does not admit this host, {own}")
        }
        (Outcome::Unanswered, Some(true), _) => {
            "gave no answer, though a host is reached: the node's firewall, its proxy or a \
             NetworkPolicy drops the connection"
                .into()
        }
        (Outcome::Unanswered, None, _) => {
            "gave no answer: a router has no route to it, a firewall drops the connection, or the \
             replies take another way; see with tcpdump on the node whether it arrives"
                .into()
        }
        (Outcome::Failed(ErrorKind::NetworkUnreachable), ..) => {
            "cannot be reached: this host or a router on the way has no route to it".into()
        }
        (Outcome::Failed(ErrorKind::HostUnreachable), ..) => {
            "cannot be reached: nobody answers for it on the last link, or a firewall rejects it"
                .into()
        }
        (Outcome::Failed(kind), ..) => format!("cannot be tried from this host: {kind}"),
    })
}

async fn connect(target: SocketAddr) -> Outcome {
    match timeout(PATIENCE, TcpStream::connect(target)).await {
        Ok(Ok(_)) => Outcome::Connected,
        Ok(Err(error)) => Outcome::Failed(error.kind()),
        Err(_) => Outcome::Unanswered,
    }
}

/// Connecting a UDP socket chooses the route, and sends nothing.
fn source_for(address: IpAddr) -> io::Result<IpAddr> {
    let any = if address.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect((address, 9))?;
    Ok(socket.local_addr()?.ip())
}

fn is_admitted(service: &Service, client: IpAddr) -> bool {
    let mut ranges =
        source_ranges(service).filter_map(|text| text.parse::<IpNet>().ok()).peekable();
    ranges.peek().is_none() || ranges.any(|range| range.contains(&client))
}

#[cfg(target_os = "linux")]
async fn ask_link(address: IpAddr) -> Neighbors {
    use lodestone_host::{Exclusions, Network};

    let ask = async {
        // The cluster may well be behind a bridge of this host.
        let wanted = Exclusions::none().asking_for([], [address..=address]);
        let links = Network::watch(tokio::sync::watch::channel(wanted).1)?.borrow().links.clone();
        let Some(link) = links.into_iter().find(|link| link.is_on_subnet_of(address)) else {
            return Ok(Neighbors::Distant);
        };
        let macs = lodestone_neighbor::who_has(&link, address).await?;
        Ok(Neighbors::Asked {
            interface: link.name,
            macs: macs.iter().map(|it| Mac(it.0)).collect(),
        })
    };
    ask.await.unwrap_or_else(Neighbors::Unasked)
}

#[cfg(not(target_os = "linux"))]
async fn ask_link(_: IpAddr) -> Neighbors {
    Neighbors::Unasked(io::Error::other("that needs Linux"))
}

/// One of each family.
const MOST_ADDRESSES: usize = 2;
const MOST_PORTS: usize = 512;
const CONCURRENT: usize = 128;
/// Enough for a lost SYN to be repeated, and for the kernel to give up on ARP.
const PATIENCE: Duration = Duration::from_millis(3500);
