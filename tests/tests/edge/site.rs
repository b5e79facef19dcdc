//! Edge hosts in the lab.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lodestone_tests::control_plane::bounding_set;
use lodestone_tests::{
    Daemon, Lab, Options, Output, Process, Shared, Signal, binary, eventually, repository,
    web_service,
};
use serde_json::{Value, json};

pub(crate) static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(1));
    lab.need(&["haproxy", "keepalived"]);
    let fetch = repository().join("tests/tests/edge/fetch-envoy");
    Output::of(Command::new(fetch).arg(lab.tools()), "").unwrap();
    let shipped = repository().join("manifests/edge");
    lab.kubectl(&["apply", "--filename", &shipped.join("rbac.yaml").to_string_lossy()]);
    let classes: Vec<_> = (1..=20).map(|number| format!("example.com/site-{number}")).collect();
    lab.apply(&write_status(&classes.join(", ")));
    let kubeconfig = Output::of(&mut lab.command("cp", shipped.join("kubeconfig")), "").unwrap();
    lab.write("edge.kubeconfig", &kubeconfig);
    lab.deploy_web();
    lab
});

/// One group of edge hosts, with a VRRP ID, addresses and usually a class of its own.
pub(crate) struct Site<'a> {
    pub(crate) lab: &'a Lab,
    number: u8,
    class: String,
    settings: Value,
}

impl<'a> Site<'a> {
    /// A site that writes its Services' status itself, unless `changes` say otherwise.
    pub(crate) fn new(lab: &'a Lab, number: u8, mode: &str, changes: &Value) -> Self {
        let mut settings = json!({
            "mode": mode,
            "interface": "eth0",
            "class": format!("example.com/site-{number}"),
            "writeStatus": true,
            "nodePorts": false,
            "addresses": [format!("198.18.{}.0/24", 16 + number), "2001:db8::1:0/112"],
            "kubeconfig": "edge.kubeconfig",
            "vrrp": {"id": number},
        });
        for (name, value) in changes.as_object().expect("settings") {
            settings[name] = value.clone();
        }
        let class = settings["class"].as_str().expect("a class").to_owned();
        Self { lab, number, class, settings }
    }

    /// A site that uses the shipped TLS template.
    pub(crate) fn with_tls(lab: &'a Lab, number: u8, mode: &str) -> Self {
        let folder = tls_folder(lab, number);
        fs::remove_dir_all(&folder).ok();
        let template = shipped(&format!("{mode}-tls.j2"));
        let template = template.replace("/etc/lodestone/tls", &folder.to_string_lossy());
        let template = lab.write(&format!("tls{number}.j2"), &template);
        Self::new(lab, number, mode, &json!({mode: {"template": template}}))
    }

    pub(crate) fn ipv4(&self, index: u8) -> IpAddr {
        Ipv4Addr::new(198, 18, 16 + self.number, index).into()
    }

    pub(crate) fn ipv6(&self, index: u8) -> IpAddr {
        format!("2001:db8::1:{}{index:02}", self.number).parse().expect("an address")
    }

    /// Plugs in a host that has never run the agent.
    pub(crate) fn host(&self, index: u8) -> Host {
        let name = format!("edge{}{index}", self.number);
        self.lab.plug(&name, 100 + 5 * self.number + index);
        // A lab that is kept between runs still has the addresses of the last one.
        let flush = "ip address flush to 198.18.16.0/20; ip address flush to 2001:db8::1:0/112";
        self.lab
            .run(&name, &format!("{flush}; nft flush ruleset; sysctl -w net.ipv4.ip_forward=0"));
        let mut settings = self.settings.clone();
        let state = self.lab.folder().join(&name);
        fs::remove_dir_all(&state).ok();
        settings["stateDirectory"] = json!(state);
        Host { config: self.lab.write(&format!("{name}.yaml"), &settings.to_string()), name }
    }

    /// Starts a host's agent with no more capabilities than the systemd unit leaves it.
    pub(crate) fn start(&self, host: &Host) -> Agent<'a> {
        self.start_binary(host, binary())
    }

    pub(crate) fn start_binary(&self, host: &Host, binary: &str) -> Agent<'a> {
        let bounds = bounding_set(&shipped("lodestone-edge.service"));
        let command = ["setpriv", "--no-new-privs", &bounds, binary, "edge", "--config"];
        let daemon =
            self.lab.spawn(&host.name, &host.name, &[&command[..], &[&host.config]].concat());
        Agent { lab: self.lab, host: host.clone(), daemon }
    }

    /// Cuts a host off from the API server, until its table `outage` is deleted.
    pub(crate) fn cut_off_api(&self, host: &Host) {
        let rule = format!("ip daddr {} reject", self.lab.ipv4("cp"));
        let chain = format!("chain out {{ type filter hook output priority 0; {rule}; }}");
        self.lab.run(&host.name, &format!("nft 'table ip outage {{ {chain}; }}'"));
    }

    /// Applies a Service of this site's class for the web backend. An empty address asks for none.
    pub(crate) fn apply(&self, name: &str, address: impl ToString, changes: Value) {
        let mut service = web_service(&self.name(name), changes);
        if service["spec"]["type"] == "LoadBalancer" {
            service["spec"]["loadBalancerClass"] = json!(self.class);
            service["spec"]["loadBalancerIP"] = json!(address.to_string());
        } else {
            service["metadata"]["annotations"]["external-lb/ip-address"] =
                json!(address.to_string());
        }
        self.lab.apply_json(service).expect("apply a Service");
    }

    pub(crate) fn delete(&self, name: &str) {
        self.lab.delete("Service", "default", &self.name(name));
    }

    pub(crate) fn name(&self, name: &str) -> String {
        format!("site{}-{name}", self.number)
    }

    pub(crate) fn service(&self, name: &str) -> Result<Value> {
        self.lab.get("Service", "default", &self.name(name))
    }

    /// The edge's condition on a Service.
    pub(crate) fn condition(&self, name: &str) -> Result<Value> {
        let service = self.service(name)?;
        let mut conditions = service["status"]["conditions"].as_array().into_iter().flatten();
        conditions
            .find(|it| it["type"] == "lodestone.io/EdgeReady")
            .cloned()
            .context("no condition")
    }

    /// Waits until a Service's condition has this reason, and returns its message.
    #[track_caller]
    pub(crate) fn await_reason(&self, name: &str, reason: &str) -> String {
        eventually(&format!("{name} is {reason}"), || {
            let condition = self.condition(name)?;
            ensure!(condition["reason"] == reason, "{condition}");
            Ok(condition["message"].as_str().context("no message")?.to_owned())
        })
    }

    #[track_caller]
    pub(crate) fn await_page(&self, address: IpAddr) {
        eventually(&format!("{address} serves the page"), || self.lab.fetch("client", address));
    }

    /// Makes a certificate for `shop.example`, which only root can read, as `NAMESPACE/NAME`.
    pub(crate) fn certificate(&self, name: &str) -> PathBuf {
        let path = tls_folder(self.lab, self.number).join(name).with_extension("pem");
        let script = format!(
            "umask 077; file={}; mkdir -p ${{file%/*}}
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $file.key0 \
               -subj /CN=shop.example -addext subjectAltName=DNS:shop.example -out $file.ca
             cat $file.ca $file.key0 >$file",
            path.display()
        );
        self.lab.run("client", &script);
        path
    }

    /// Waits until `address` serves the page under the latest [`Self::certificate`] of this name.
    #[track_caller]
    pub(crate) fn await_tls(&self, address: IpAddr, name: &str) {
        let curl = format!(
            "curl -fsS --max-time 10 --cacert {}/{name}.pem.ca --resolve shop.example:443:{address} https://shop.example/",
            tls_folder(self.lab, self.number).display()
        );
        let page = eventually("TLS works", || self.lab.try_run("client", &curl).result());
        assert!(page.starts_with("n1 "), "{page}");
    }

    /// Waits until `host` alone answers for `address`.
    #[track_caller]
    pub(crate) fn await_owner(&self, address: IpAddr, host: &str) {
        eventually(&format!("{host} has {address}"), || {
            let owner = self.lab.owner(address)?;
            ensure!(owner == host, "{owner} has it");
            Ok(())
        });
    }

    /// The agents of a pair of hosts, the one that has `address` first.
    pub(crate) fn by_role(&self, mut agents: [Agent<'a>; 2], address: IpAddr) -> [Agent<'a>; 2] {
        let owner = eventually("one host has the address", || self.lab.owner(address));
        agents.sort_by_key(|agent| agent.host.name != owner);
        agents
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        for service in self.lab.list("Service", "default", "").unwrap_or_default() {
            let name = service["metadata"]["name"].as_str().unwrap_or_default();
            if name.starts_with(&self.name("")) {
                self.lab.try_delete("Service", "default", name).ok();
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) name: String,
    /// The path of its configuration file.
    pub(crate) config: String,
}

pub(crate) struct Agent<'a> {
    lab: &'a Lab,
    pub(crate) host: Host,
    pub(crate) daemon: Daemon<'a>,
}

impl Agent<'_> {
    /// One sample, named without `lodestone_edge_`.
    pub(crate) fn metric(&self, series: &str) -> Result<u64> {
        let page = self.lab.http_get(&self.host.name, (Ipv4Addr::LOCALHOST, 7474), "/metrics")?;
        ensure!(page.ends_with("# EOF\n"), "not OpenMetrics: {page}");
        let prefix = format!("lodestone_edge_{series} ");
        let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
        Ok(value.with_context(|| format!("no {series} in {page}"))?.parse()?)
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, series: &str, wanted: impl Fn(u64) -> bool) {
        eventually(&format!("{series} on {}", self.host.name), || {
            let value = self.metric(series)?;
            ensure!(wanted(value), "it is {value}");
            Ok(())
        });
    }

    #[track_caller]
    pub(crate) fn await_valid(&self, count: u64) {
        self.await_metric(r#"services{state="valid"}"#, |valid| valid == count);
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || {
            ensure!(self.daemon.log().contains(text));
            Ok(())
        });
    }

    /// Has it reload `program`, as `systemctl reload` would.
    pub(crate) fn reload(&self, program: &str) {
        let series = format!(r#"reloads_total{{program="{program}"}}"#);
        let before = self.metric(&series).unwrap();
        self.daemon.process().signal(Signal::SIGHUP);
        self.await_metric(&series, |count| count > before);
    }

    /// The running child whose executable is `program`.
    pub(crate) fn child(&self, program: &str) -> Process {
        let runs = |child: &Process| {
            fs::read_link(format!("/proc/{}/exe", child.0)).is_ok_and(|path| {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(program))
            })
        };
        eventually(program, || {
            self.daemon.process().children().into_iter().find(runs).context("none")
        })
    }

    /// Stops it as systemd would.
    pub(crate) fn stop(self) {
        self.daemon.process().signal(Signal::SIGTERM);
        assert_eq!(eventually("the agent ends", || self.daemon.exit_code()), 0);
    }
}

/// A file of `manifests/edge`.
pub(crate) fn shipped(name: &str) -> String {
    fs::read_to_string(repository().join("manifests/edge").join(name)).expect("a shipped file")
}

/// The shipped grant for `writeStatus`, with these classes.
pub(crate) fn write_status(classes: &str) -> String {
    shipped("write-status.yaml").replace("[lodestone.io/edge]", &format!("[{classes}]"))
}

fn tls_folder(lab: &Lab, number: u8) -> PathBuf {
    lab.folder().join(format!("tls{number}"))
}

/// A flow from the client to a UDP port.
pub(crate) fn flow(lab: &Lab, address: IpAddr, port: u16) -> UdpSocket {
    let any = if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let socket = lab.on("client", || UdpSocket::bind(any)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    socket.connect((address, port)).unwrap();
    socket
}

#[track_caller]
pub(crate) fn await_echo(flow: &UdpSocket) {
    eventually("UDP is echoed", || {
        flow.send(b"ping")?;
        ensure!(flow.recv(&mut [0; 8])? == 4);
        Ok(())
    });
}

/// Changes that have a Service end TLS on port 443 under this certificate, beside port 80.
pub(crate) fn with_certificate(name: &str) -> Value {
    let ports =
        [80, 443].map(|it| json!({"name": format!("p{it}"), "port": it, "targetPort": 8080}));
    json!({"metadata": {"annotations": {"edge.lodestone.io/certificate": name}}, "spec": {"ports": ports}})
}

/// Changes that give a Service one port, which leads to the web page.
pub(crate) fn on_port(port: u16) -> Value {
    json!({"spec": {"ports": [{"port": port, "targetPort": 8080}]}})
}
