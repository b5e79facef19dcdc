//! The flags of `lodestone control-plane`.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, value_parser};
use lodestone_process::{LogOptions, Url};

#[derive(Args, Clone, Debug)]
// clap leaves a struct's own group empty if it flattens another.
#[group(id = "control-plane", args = ["addresses", "key_file"])]
pub struct Options {
    /// The address to hold, which is unused and on a subnet of every member; once for each family
    #[arg(long = "address", value_name = "ADDRESS", required = true, value_parser = host)]
    addresses: Vec<IpAddr>,

    /// A file with any text of at least 32 characters, the same on every member
    #[arg(long, value_name = "FILE")]
    pub key_file: PathBuf,

    /// What shows that this node's API server works
    #[arg(long, value_name = "URL", default_value = HEALTH_URL)]
    pub(crate) health_url: Url,

    /// A member's own address, where multicast does not pass; may be repeated
    #[arg(long = "peer", value_name = "ADDRESS", value_parser = host, value_delimiter = ',')]
    pub(crate) peers: Vec<IpAddr>,

    /// The UDP port between the members, the same on each
    #[arg(long, default_value_t = PORT, value_parser = value_parser!(u16).range(1..))]
    pub(crate) port: u16,

    /// Serve the status and metrics to anyone on this TCP port; 0 turns it off [default: 7475, on
    /// 127.0.0.1 only]
    #[arg(long, value_name = "PORT")]
    pub(crate) http_port: Option<u16>,

    #[command(flatten)]
    pub(crate) log: LogOptions,
}

/// Flags that are each valid, and do not fit together.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Clash {
    #[error("--address names {0} and {1}: give at most one of each family")]
    Family(IpAddr, IpAddr),
    #[error("--peer {0} is an --address too: list the members' own addresses")]
    Peer(IpAddr),
}

impl Options {
    /// IPv4 comes first. The first address names the cluster, and the members meet on its subnet.
    pub fn addresses(&self) -> Result<Vec<IpAddr>, Clash> {
        let mut addresses = self.addresses.clone();
        addresses.sort();
        addresses.dedup();
        if let Some(pair) = addresses.windows(2).find(|it| it[0].is_ipv4() == it[1].is_ipv4()) {
            return Err(Clash::Family(pair[0], pair[1]));
        }
        match self.peers.iter().find(|peer| addresses.contains(peer)) {
            Some(&peer) => Err(Clash::Peer(peer)),
            None => Ok(addresses),
        }
    }

    /// The flags that give these options again, less those that have their default.
    pub fn arguments(&self) -> Vec<String> {
        let health_url = Some(self.health_url.to_string()).filter(|url| url != HEALTH_URL);
        (self.addresses.iter().map(|address| format!("--address={address}")))
            .chain([format!("--key-file={}", self.key_file.display())])
            .chain(health_url.map(|url| format!("--health-url={url}")))
            .chain(self.peers.iter().map(|peer| format!("--peer={peer}")))
            .chain((self.port != PORT).then(|| format!("--port={}", self.port)))
            .chain(self.http_port.map(|port| format!("--http-port={port}")))
            .chain(self.log.arguments())
            .collect()
    }
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    let address = text.trim().parse::<IpAddr>().map_err(|_| match text.contains('/') {
        true => "leave out the prefix length",
        false => "write an IP address alone, such as 192.0.2.9 or 2001:db8::9",
    })?;
    let address = address.to_canonical();
    let is_special = match address {
        IpAddr::V4(address) => address.is_broadcast() || address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    match is_special || address.is_unspecified() || address.is_loopback() || address.is_multicast()
    {
        true => Err("choose an ordinary address of the nodes' subnet"),
        false => Ok(address),
    }
}

const HEALTH_URL: &str = "https://127.0.0.1:6443/readyz";
const PORT: u16 = 7947;
pub const HTTP_PORT: u16 = 7475;

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        options: Options,
    }

    fn parse(flags: &str) -> Result<Options, String> {
        let command = Command::try_parse_from(["lodestone"].into_iter().chain(flags.split(' ')));
        command.map(|it| it.options).map_err(|error| error.to_string())
    }

    #[test]
    fn every_flag_is_given_again() {
        let all = "--address=192.0.2.9 --address=2001:db8::9 --key-file=/k --health-url=http://a/b \
                   --peer=192.0.2.1 --port=1 --http-port=2 --log-level=debug --log-format=text";
        let flags = <Command as clap::CommandFactory>::command();
        assert!(flags.get_arguments().flat_map(|it| it.get_long()).all(|it| all.contains(it)));
        for flags in [all, "--address=192.0.2.9 --key-file=/k"] {
            assert_eq!(parse(flags).unwrap().arguments().join(" "), flags);
        }
    }

    #[test]
    fn the_order_of_the_addresses_does_not_matter_and_a_family_has_one() {
        let addresses = |flags| parse(&format!("--key-file=k {flags}")).unwrap().addresses();
        let [v4, other, v6] =
            ["192.0.2.9", "192.0.2.10", "2001:db8::9"].map(|it| it.parse().unwrap());
        assert_eq!(addresses("--address=2001:DB8::9 --address=192.0.2.9"), Ok(vec![v4, v6]));
        assert_eq!(
            addresses("--address=192.0.2.9 --address=192.0.2.10"),
            Err(Clash::Family(v4, other))
        );
        assert_eq!(
            addresses("--address=192.0.2.9 --peer=192.0.2.1,192.0.2.9"),
            Err(Clash::Peer(v4))
        );
    }

    #[test]
    fn a_bad_address_is_refused_with_its_fix() {
        for (address, fix) in [
            ("192.0.2.9/24", "prefix length"),
            ("192.0.2.9:6443", "IP address alone"),
            ("api.example.com", "IP address alone"),
            ("127.0.0.1", "ordinary address"),
            ("fe80::9", "ordinary address"),
        ] {
            let error = parse(&format!("--key-file=k --address={address}")).unwrap_err();
            assert!(error.contains(fix), "{error}");
        }
    }
}
