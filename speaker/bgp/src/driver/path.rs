//! Asks the kernel how it would reach a router.

use std::net::{IpAddr, UdpSocket};

use ipnet::IpNet;
use lodestone_host::{Address, AddressWatch, addresses, interface_index};
use socket2::Type;

use super::{discovery, socket};
use crate::{Failure, Family, Path, Router, Settings};

pub(super) async fn find(settings: &Settings) -> Result<Path, Failure> {
    let (remote, link) = match &settings.router {
        Router::Address(address) => (*address, None),
        Router::Gateway(address, name) => (*address, Some(device_index(name)?)),
        Router::OnLink(name) => {
            let index = device_index(name)?;
            (discovery::find_router(name, index).await?.into(), Some(index))
        }
    };
    let scope = link.filter(|_| remote.is_ipv6() && !is_routable(remote)).unwrap_or(0);
    let local = local_address(settings, remote, scope)?;

    let mut addresses = addresses()?;
    addresses.retain(|address| scope == 0 || address.link == scope);
    let holder = addresses.iter().find(|address| address.net.addr() == local);
    let toward = holder.into_iter().chain(&addresses).find(|address| address.net.contains(&remote));
    let next_hops = next_hops(&addresses, local);
    Ok(Path {
        local,
        remote,
        interface: link.or(toward.or(holder).map(|address| address.link)).unwrap_or(0),
        adjacent: link.is_some() || toward.is_some(),
        ipv4: next_hops.iter().find_map(|&a| if let IpAddr::V4(a) = a { Some(a) } else { None }),
        ipv6: next_hops.iter().find_map(|&a| if let IpAddr::V6(a) = a { Some(a) } else { None }),
    })
}

/// Returns when a next hop of the path has gone, or a family that had none now has one.
pub(super) async fn renumbering(path: Path) -> std::io::Result<()> {
    let mut watch = AddressWatch::open()?;
    let holder = addresses()?.into_iter().find(|address| address.net.addr() == path.local);
    while !is_renumbered(&path) {
        watch.changed(holder.map_or(path.interface, |address| address.link)).await;
        // An address that is replaced goes before its successor comes.
        tokio::time::sleep(SETTLING).await;
    }
    Ok(())
}

fn is_renumbered(path: &Path) -> bool {
    let Ok(addresses) = addresses() else { return false };
    let present = next_hops(&addresses, path.local);
    let chosen = [path.ipv4.map(IpAddr::V4), path.ipv6.map(IpAddr::V6)];
    chosen.into_iter().zip(Family::ALL).any(|(chosen, family)| match chosen {
        Some(chosen) => !present.contains(&chosen),
        None => present.iter().any(|&address| Family::of(address) == family),
    })
}

/// `local`, then the other addresses of its interface, those likeliest to stay first.
fn next_hops(addresses: &[Address], local: IpAddr) -> Vec<IpAddr> {
    let holder = addresses.iter().find(|address| address.net.addr() == local);
    let (v4, v6): (Vec<IpNet>, Vec<IpNet>) = addresses
        .iter()
        .filter(|address| {
            holder.is_some_and(|it| it.link == address.link) && is_routable(address.net.addr())
        })
        .map(|address| address.net)
        .partition(|subnet| subnet.addr().is_ipv4());
    // Linux lists IPv6 addresses newest first, and a host-length one is often a floating address.
    let mut siblings: Vec<IpNet> = v4.into_iter().chain(v6.into_iter().rev()).collect();
    siblings.sort_by_key(|subnet| subnet.prefix_len() == subnet.max_prefix_len());
    [local].into_iter().chain(siblings.iter().map(IpNet::addr)).collect()
}

pub(super) fn device_index(name: &str) -> Result<u32, Failure> {
    interface_index(name).ok_or_else(|| Failure::DeviceMissing(name.to_owned()))
}

/// Connecting a UDP socket sends nothing, but picks the source address as TCP would.
fn local_address(settings: &Settings, remote: IpAddr, scope: u32) -> Result<IpAddr, Failure> {
    let remote = socket::scoped(remote, settings.port, scope);
    let probe = socket::open(settings, remote, Type::DGRAM)?;
    if let Some(source) = settings.source {
        let bound = probe.bind(&socket::scoped(source, 0, scope).into());
        bound.map_err(|_| Failure::SourceMissing(source))?;
    }
    probe.connect(&remote.into())?;
    Ok(UdpSocket::from(probe).local_addr()?.ip())
}

fn is_routable(address: IpAddr) -> bool {
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !link_local && !address.is_loopback()
}

const SETTLING: std::time::Duration = std::time::Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_address_with_a_subnet_is_the_other_family_s_next_hop() {
        let listed = [
            "192.0.2.11/24",
            "2001:db8::99/64",
            "2001:db8::11/64",
            "2001:db8::7/128",
            "fe80::1/64",
        ];
        let addresses = listed.map(|net| Address {
            link: 1,
            net: net.parse().unwrap(),
            tentative: false,
            lifetime: None,
        });
        let hops = next_hops(&addresses, [192, 0, 2, 11].into());
        assert_eq!(hops.iter().find(|hop| hop.is_ipv6()).unwrap().to_string(), "2001:db8::11");
    }
}
