//! Members on hosts of their own, each beside a stand-in for its API server.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use lodestone_tests::control_plane::stacked;
use lodestone_tests::{Daemon, Lab, Options, eventually, holds_for, promptly};

/// A network with no Kubernetes. Its tests run side by side, so each has other clusters on its link.
static LAB: LazyLock<Lab> =
    LazyLock::new(|| Lab::start(Options { suffix: "-plain", ..stacked(0) }));

pub(crate) const KEY: &str = "any text of at least 32 characters\n";

pub(crate) struct Site {
    pub lab: &'static Lab,
    pub hosts: [String; 3],
    pub addresses: [IpAddr; 2],
    /// What each host's server answers with.
    statuses: [Arc<AtomicU16>; 3],
}

impl Site {
    /// Each test has another `number`, from 1 to 24, but not 10.
    pub(crate) fn new(number: u8) -> Self {
        let lab = &*LAB;
        let hosts = [1, 2, 3].map(|index| format!("m{number}{index}"));
        let statuses = [0, 1, 2].map(|index| {
            lab.plug(&hosts[index], 10 * number + index as u8 + 1);
            lab.serve_pages(&hosts[index])
        });
        let addresses = [format!("198.18.16.{number}"), format!("2001:db8::16:{number}")];
        Self { lab, hosts, addresses: addresses.map(|it| it.parse().unwrap()), statuses }
    }

    /// With both addresses.
    pub(crate) fn start(&self, host: &str) -> Daemon<'static> {
        self.start_with(host, &self.addresses, KEY, &[])
    }

    pub(crate) fn start_with(
        &self,
        host: &str,
        addresses: &[IpAddr],
        key: &str,
        more: &[&str],
    ) -> Daemon<'static> {
        let key = self.lab.write(&format!("{host}.key"), key);
        let addresses = Vec::from_iter(addresses.iter().map(|it| format!("--address={it}")));
        let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
        let flags = ["--key-file", &key, "--health-url=http://localhost/readyz"];
        self.lab.start_member(host, &[&addresses, &flags[..], more].concat())
    }

    pub(crate) fn start_all(&self) -> [Daemon<'static>; 3] {
        let members = self.hosts.each_ref().map(|host| self.start(host));
        self.await_health();
        members
    }

    #[track_caller]
    pub(crate) fn await_health(&self) {
        self.lab.await_healthy_members(&self.hosts);
    }

    pub(crate) fn index(&self, host: &str) -> usize {
        self.hosts.iter().position(|it| it == host).unwrap()
    }

    pub(crate) fn others(&self, host: &str) -> Vec<&str> {
        self.hosts.iter().map(String::as_str).filter(|&it| it != host).collect()
    }

    pub(crate) fn set_status(&self, host: &str, status: u16) {
        self.statuses[self.index(host)].store(status, Ordering::Relaxed);
    }

    /// The one of these hosts that has both addresses, and serves them to a client behind the router.
    pub(crate) fn server_among(&self, hosts: &[impl AsRef<str>]) -> Result<String> {
        let holder = self.lab.holder_among(hosts, self.addresses[0])?;
        for address in self.addresses {
            ensure!(self.lab.holder_among(hosts, address)? == holder);
            let page = self.lab.fetch("far", address)?;
            ensure!(page.node == holder, "{page:?} comes for {holder}");
        }
        Ok(holder)
    }

    #[track_caller]
    pub(crate) fn holder(&self) -> String {
        eventually("one member serves", || self.server_among(&self.hosts))
    }

    #[track_caller]
    pub(crate) fn successor(&self, old: &str) -> String {
        promptly("another member serves", || self.server_among(&self.others(old)))
    }

    #[track_caller]
    pub(crate) fn stays_with(&self, holder: &str) {
        assert_eq!(self.holder(), holder);
        holds_for(Duration::from_secs(4), "the address stays", || {
            ensure!(self.server_among(&self.hosts)? == holder);
            Ok(())
        });
    }

    /// A connection to each address, on which the client has no more to say.
    pub(crate) fn watch(&self, client: &str) -> [TcpStream; 2] {
        self.addresses.map(|address| {
            let mut stream = self.lab.on(client, || TcpStream::connect((address, 80)).unwrap());
            stream.write_all(b"GET /watch HTTP/1.0\r\n\r\n").unwrap();
            stream.read_exact(&mut [0]).unwrap();
            stream
        })
    }
}

#[track_caller]
pub(crate) fn await_log(member: &Daemon<'_>, words: &str) {
    eventually(&format!("the log says {words}"), || {
        ensure!(member.log().contains(words), "{}", member.log());
        Ok(())
    });
}
