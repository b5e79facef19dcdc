//! `lodestone control-plane`, and a control plane on the nodes that has no other address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::{Daemon, Lab, Options, Process, Signal, binary, eventually, eventually_within};

/// The address in the kubeconfig of a stacked lab.
pub const FRONT: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 16, 9));
/// The nodes that run etcd and an API server.
pub const SERVERS: [&str; 3] = ["n1", "n2", "n3"];

/// A lab whose nodes wait for a control plane at [`FRONT`].
pub fn stacked(nodes: u8) -> Options {
    Options { stacked: SERVERS.len() as u8, ..Options::nodes(nodes) }
}

impl Lab {
    /// Runs the shipped systemd unit's command on a host, with the capabilities that it leaves.
    pub fn start_member(&self, host: &str, flags: &[&str]) -> Daemon<'_> {
        let unit = include_str!("../../manifests/control-plane/lodestone-control-plane.service");
        let (bounds, start) = (bounding_set(unit), setting(unit, "ExecStart"));
        let command = ["setpriv", "--no-new-privs", &bounds, binary()].into_iter();
        let own = start.split(' ').skip(1).filter(|&word| word != "$FLAGS");
        let script = format!("echo {host} >/proc/sys/kernel/hostname; exec \"$@\"");
        let shell = ["sh", "-c", &script, "sh"].into_iter();
        let command = Vec::from_iter(shell.chain(command).chain(own).chain(flags.iter().copied()));
        self.spawn(&format!("member-{host}"), host, &command)
    }

    /// Serves the backend's page at a host's port 80, while the result lives. That is the status of
    /// `/readyz`. `/watch` sends one byte, and stays open.
    pub fn serve_pages(&self, host: &str) -> Arc<AtomicU16> {
        let listener = self.on(host, || TcpListener::bind("[::]:80").expect("listen"));
        let status = Arc::new(AtomicU16::new(200));
        let (host, shared) = (host.to_owned(), Arc::downgrade(&status));
        thread::spawn(move || serve(&listener, &host, &shared));
        status
    }

    /// What `lodestone control-plane status` says on a host.
    pub fn member_status(&self, host: &str) -> Result<Value> {
        let output = self.try_run(host, &format!("{} control-plane status -o json", binary()));
        ensure!(matches!(output.code, Some(0 | 1)), "{output:?}");
        Ok(serde_json::from_str(&output.stdout)?)
    }

    /// Waits until each host has a holder and no problem, and sees them all as healthy members.
    #[track_caller]
    pub fn await_healthy_members(&self, hosts: &[impl AsRef<str>]) {
        for host in hosts {
            eventually("every member is healthy", || {
                let status = self.member_status(host.as_ref())?;
                let members = status["members"].as_array().into_iter().flatten();
                let healthy = members.filter(|member| member["healthy"] == true).count();
                let is_well = status["holder"].is_string() && status["problems"][0].is_null();
                ensure!(healthy == hosts.len() && is_well, "{status}");
                Ok(())
            });
        }
    }

    /// Whether a host's kernel has the address.
    pub fn has_address(&self, host: &str, address: IpAddr) -> bool {
        self.on(host, || UdpSocket::bind((address, 0)).is_ok())
    }

    /// The one of these hosts that has the address, or an error if there is none or several.
    pub fn holder_among(&self, hosts: &[impl AsRef<str>], address: IpAddr) -> Result<String> {
        let hosts = hosts.iter().map(AsRef::as_ref);
        match Vec::from_iter(hosts.filter(|host| self.has_address(host, address)))[..] {
            [host] => Ok(host.into()),
            ref hosts => bail!("{hosts:?} have {address}"),
        }
    }

    /// Starts etcd, the API servers and the controllers. Something else must provide [`FRONT`].
    #[track_caller]
    pub fn start_stacked(&self, flags: &[&str]) {
        for node in SERVERS {
            self.script(&["start-stacked-etcd", node]);
            self.start_api_server(node, flags);
        }
        let await_kubectl = |what, arguments: &[&str]| {
            let run = || self.try_kubectl(arguments, "").result();
            eventually_within(Duration::from_secs(300), what, run);
        };
        await_kubectl("the API is ready", &["get", "--raw=/readyz", "--request-timeout=10s"]);
        self.script(&["start-controllers"]);
        await_kubectl("the controllers run", &["get", "serviceaccount", "default"]);
        for node in self.nodes() {
            await_kubectl("a node is ready", &["wait", "--for=condition=Ready", "node", &node]);
        }
    }

    /// Starts a node's API server afresh, and does not wait for it.
    pub fn start_api_server(&self, node: &str, flags: &[&str]) {
        self.script(&[&["start-stacked-apiserver", node], flags].concat());
    }

    /// The process of `apiserver` or `etcd` on a node.
    pub fn server_process(&self, program: &str, node: &str) -> Process {
        self.main_process(&format!("{program}-{node}"))
    }

    /// Freezes or thaws every member of etcd.
    pub fn signal_etcd(&self, signal: Signal) {
        SERVERS
            .map(|node| self.server_process("etcd", node))
            .into_iter()
            .for_each(|it| it.signal(signal));
    }
}

/// The argument by which `setpriv` limits capabilities as a systemd unit does.
pub fn bounding_set(unit: &str) -> String {
    let capabilities =
        setting(unit, "CapabilityBoundingSet").replace("CAP_", ",+").replace(' ', "");
    format!("--bounding-set=-all{}", capabilities.to_lowercase())
}

fn setting<'a>(unit: &'a str, name: &str) -> &'a str {
    unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).expect(name)
}

fn serve(listener: &TcpListener, host: &str, status: &Weak<AtomicU16>) {
    for mut stream in listener.incoming().flatten() {
        let Some(status) = status.upgrade().map(|it| it.load(Ordering::Relaxed)) else { return };
        let Ok(client) = stream.peer_addr() else { continue };
        let page = format!("{host} {}", client.ip().to_canonical());
        thread::spawn(move || {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
            match request.split(' ').nth(1) {
                Some("/readyz") => write!(stream, "HTTP/1.0 {status} Status\r\n\r\n"),
                Some("/watch") => stream.write_all(b".").and_then(|()| stream.read_exact(&mut [0])),
                _ => write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}"),
            }
        });
    }
}
