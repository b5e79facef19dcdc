//! Many speakers, as plain processes on hosts that are Nodes only in the API.

use std::fmt::Write as _;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::ensure;
use lodestone_tests::bench::{Row, busiest_percent, seconds};
use lodestone_tests::speakers::{self, ReadyPod};
use lodestone_tests::{Daemon, Install, Lab, Options, eventually};
use serde_json::json;

use crate::failover::print_outages;
use crate::site::Site;

const ADDRESSES: [&str; 2] = ["198.18.16.1", "2001:db8::1:1"];

pub(crate) fn start_lab() -> Lab {
    let lab = Lab::start(Options { suffix: "-ring", ..Options::nodes(0) });
    lab.install(&Install::default());
    // They have nothing to do here, and the speakers need the cores.
    lab.stop("controllers");
    lab.apply_layer2_pool("lan", &ADDRESSES);
    let spec = json!({"externalTrafficPolicy": "Local", "ipFamilyPolicy": "RequireDualStack"});
    lab.apply_web_service("site", json!({"spec": spec}));
    let ingress = ADDRESSES.map(|address| json!({"ip": address}));
    let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    lab.patch("Service", "default", "site", status);
    lab
}

pub(crate) fn idle(lab: &Lab) {
    let ring = Ring::start(lab, 5, &[]);
    sleep(ANNOUNCING);
    let processes = Vec::from_iter(ring.speakers.iter().map(Daemon::process));
    let percent = busiest_percent(&processes, Duration::from_secs(20));
    Row {
        measure: "Layer 2: the busiest of 5 idle speakers, each with four neighbours, for 20 s",
        lodestone: &format!("{percent:.2} % of a core"),
        baseline: "",
        target: "0.5 %",
        met: percent <= 0.5,
    }
    .print();
}

pub(crate) fn default_settings(lab: &Lab, count: u8) {
    let mut ring = Ring::start(lab, count, &[]);
    let outages = ring.outages(9, Duration::ZERO);
    let event = format!("owner unplugged among {count} plain speakers");
    print_outages(&event, &outages, "", "median 0.3 s", |median, _| {
        median <= Duration::from_millis(300)
    });
    ring.print_false_verdicts();
}

pub(crate) fn large(lab: &Lab, [fewer, count]: [u8; 2], timeout: Duration) {
    let flag = format!("--failure-timeout={}ms", timeout.as_millis());
    let baseline = Ring::start(lab, fewer, &[&flag]).packet_rate();
    let mut ring = Ring::start(lab, count, &[&flag]);
    let rate = ring.packet_rate();
    Row {
        measure: &format!("Layer 2: packets that each of {count} idle speakers sends, `{flag}`"),
        lodestone: &format!("{rate:.1} a second"),
        baseline: &format!("{fewer} speakers: {baseline:.1}"),
        target: "the same, within 5 %",
        met: rate <= baseline * 1.05,
    }
    .print();

    let outages = ring.outages(5, timeout);
    let event = format!("owner unplugged among {count} plain speakers, `{flag}`");
    let limit = timeout.mul_f64(1.2);
    print_outages(&event, &outages, "", &seconds(limit), |_, worst| worst <= limit);
    ring.print_false_verdicts();
}

/// Longer than the quick rounds of announcements take.
const ANNOUNCING: Duration = Duration::from_secs(6);

struct Ring<'a> {
    site: Site<'a>,
    nodes: Vec<String>,
    speakers: Vec<Daemon<'a>>,
    _pods: Vec<ReadyPod<'a>>,
    /// How much of each speaker's log has been searched for verdicts.
    searched: Vec<usize>,
    false_verdicts: usize,
}

impl<'a> Ring<'a> {
    /// Returns once every speaker has heard every other, and one serves the site.
    fn start(lab: &'a Lab, count: u8, flags: &[&str]) -> Self {
        let nodes = Vec::from_iter((1..=count).map(|number| format!("h{number}")));
        for (node, number) in nodes.iter().zip(101..) {
            add_host(lab, node, number);
        }
        pin_neighbours(lab, &nodes);
        speakers::set_nodes(lab, &Vec::from_iter(nodes.iter().map(String::as_str)));
        set_endpoints(lab, &nodes);
        let ring = Self {
            site: Site {
                lab,
                addresses: ADDRESSES.map(|text| text.parse().expect("valid")).into(),
            },
            _pods: nodes.iter().map(|node| speakers::ready_pod(lab, node)).collect(),
            speakers: nodes.iter().map(|node| speakers::spawn(lab, node, flags)).collect(),
            searched: vec![0; nodes.len()],
            false_verdicts: 0,
            nodes,
        };
        for (node, speaker) in ring.nodes.iter().zip(&ring.speakers) {
            speakers::await_ready(lab, node);
            eventually(&format!("{node} hears every speaker"), || {
                let heard = speaker.log().matches("hearing a speaker").count();
                ensure!(heard + 1 >= ring.nodes.len(), "it hears {heard}");
                Ok(())
            });
        }
        ring.site.owner();
        ring
    }

    /// Unplugs the owner so many times, with an extra `pause` after each return.
    fn outages(&mut self, trials: usize, pause: Duration) -> Vec<Vec<Duration>> {
        let mut outages = vec![Vec::new(); ADDRESSES.len()];
        for _ in 0..trials {
            self.count_false_verdicts(None);
            let owner = self.site.owner();
            let trial = self.site.outage(&owner);
            outages.iter_mut().zip(trial).for_each(|(list, outage)| list.push(outage));
            sleep(pause);
            self.count_false_verdicts(Some(&owner));
        }
        outages
    }

    /// Reads on in the logs, for verdicts on any node but the one that was unplugged.
    fn count_false_verdicts(&mut self, unplugged: Option<&str>) {
        let unplugged = unplugged.map(|node| format!(r#""node":"{node}""#));
        for ((node, speaker), searched) in
            self.nodes.iter().zip(&self.speakers).zip(&mut self.searched)
        {
            let log = speaker.log();
            let verdicts = log[*searched..].lines().filter(|line| line.contains("a node is down"));
            for line in verdicts {
                if unplugged.as_ref().is_none_or(|field| !line.contains(field)) {
                    eprintln!("{node}: {line}");
                    self.false_verdicts += 1;
                }
            }
            *searched = log.rfind('\n').unwrap_or(0);
        }
    }

    fn print_false_verdicts(&self) {
        Row {
            measure: "Layer 2: false verdicts in that run, from the speakers' start",
            lodestone: &self.false_verdicts.to_string(),
            baseline: "",
            target: "none",
            met: self.false_verdicts == 0,
        }
        .print();
    }

    /// The packets of any kind that a host sends in a second, on average.
    fn packet_rate(&self) -> f64 {
        let sent = || self.nodes.iter().map(|node| packets_sent(self.site.lab, node)).sum::<u64>();
        sleep(ANNOUNCING);
        let (start, before) = (Instant::now(), sent());
        sleep(Duration::from_secs(10));
        let (period, after) = (start.elapsed(), sent());
        (after - before) as f64 / period.as_secs_f64() / self.nodes.len() as f64
    }
}

/// Plugs in a host that serves the site, as a node's proxy would, but whose kernel does not answer
/// ARP or NDP for it.
fn add_host(lab: &Lab, host: &str, number: u8) {
    if lab.folder().join("hosts").join(host).exists() {
        return;
    }
    lab.plug(host, number);
    let [four, six] = ADDRESSES;
    lab.run(
        host,
        &format!(
            "sysctl -qw net.ipv4.conf.all.arp_ignore=1
             ip route add local {four} dev lo
             ip route add local {six} dev lo"
        ),
    );
    let (listener, host) =
        (lab.on(host, || TcpListener::bind("[::]:80")).expect("listen"), host.to_owned());
    thread::spawn(move || {
        while let Ok((mut stream, client)) = listener.accept() {
            let page = format!("HTTP/1.0 200 OK\r\n\r\n{host} {}", client.ip().to_canonical());
            // The host may be unplugged before the request comes.
            stream.set_read_timeout(Some(Duration::from_secs(1))).expect("set a timeout");
            stream.read(&mut [0; 512]).and_then(|_| stream.write_all(page.as_bytes())).ok();
        }
    });
}

/// All namespaces share one kernel's table of neighbours, which holds 1,024 by default. Permanent
/// entries do not count.
fn pin_neighbours(lab: &Lab, hosts: &[String]) {
    let mut batch = String::new();
    for host in hosts {
        let mac = lab.mac(host).map(|byte| format!("{byte:02x}")).join(":");
        writeln!(batch, "neighbour replace {} lladdr {mac} dev eth0", lab.ipv4(host))
            .expect("format");
    }
    let file = lab.write("neighbours", &batch);
    for host in hosts {
        lab.run(host, &format!("ip -batch {file}"));
    }
}

fn set_endpoints(lab: &Lab, nodes: &[String]) {
    for (family, address) in [("IPv4", "198.18.64."), ("IPv6", "2001:db8:a::")] {
        let endpoints = Vec::from_iter(nodes.iter().zip(1..).map(
            |(node, number)| json!({"addresses": [format!("{address}{number}")], "nodeName": node}),
        ));
        let name = format!("site-{}", family.to_lowercase());
        lab.apply_json(json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": "site"}},
            "addressType": family,
            "endpoints": endpoints,
        }))
        .expect("apply an EndpointSlice");
    }
}

fn packets_sent(lab: &Lab, host: &str) -> u64 {
    let table = lab.on(host, || fs::read_to_string("/proc/thread-self/net/dev")).expect("read");
    let counters = table.lines().find_map(|line| line.trim().strip_prefix("eth0:"));
    // Eight counters of what was received, then the bytes sent, then the packets.
    counters.and_then(|line| line.split_whitespace().nth(9)?.parse().ok()).expect("a counter")
}
