//! One speaker against a scripted router, which sees when each UPDATE arrives. There are no
//! nodes and no allocator: the benchmark writes the addresses and the endpoints itself.

use std::fmt::Write as _;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, Patch, PatchParams};
use lodestone_tests::bench::{Row, median, run_part};
use lodestone_tests::{Daemon, Install, Lab, Options, binary, eventually, eventually_within};
use serde_json::{Value, json};

use crate::parts::Part;
use crate::support::{Router, advertise, apply_peer, contains, equal};
use crate::wire::{keepalive, next, open};

pub(crate) fn run(parts: &[Part]) {
    let lab = Lab::start(Options { suffix: "-scale", ..Options::nodes(0) });
    lab.need(&["bird", "birdc"]);
    lab.install(&Install::default());
    lab.plug("n1", 11);
    lab.apply_json(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}}))
        .expect("create a Node");
    advertise(&lab, json!({}));
    apply_peer(&lab, "tor", "198.18.0.1", json!({"holdTime": "0s"}));
    let listener = lab.on("router", || TcpListener::bind("198.18.0.1:179")).expect("listen");
    let kubeconfig = format!("KUBECONFIG={}", lab.kubeconfig_for("speaker"));
    let command = ["env", &kubeconfig, binary(), "speaker", "--node-name=n1"];
    let start_speaker = || lab.spawn("speaker", "n1", &command);

    create_services(&lab, 0..1);
    if parts.contains(&Part::Latency) {
        let _speaker = start_speaker();
        run_part(Part::Latency, || endpoint_latency(&lab, &listener, 1));
    }
    if !parts.contains(&Part::Sessions) && !parts.contains(&Part::Scale) {
        return;
    }
    create_services(&lab, 1..COUNT);
    let speaker = start_speaker();
    if parts.contains(&Part::Sessions) {
        run_part(Part::Sessions, || fresh_sessions(&lab, &listener));
    }
    if parts.contains(&Part::Scale) {
        run_part(Part::Scale, || many_services(&lab, &listener, speaker, start_speaker));
    }
}

fn many_services<'a>(
    lab: &'a Lab,
    listener: &TcpListener,
    speaker: Daemon<'a>,
    start_speaker: impl Fn() -> Daemon<'a>,
) {
    let (session, _) = establish(accept(listener), COUNT);
    eventually_within(Duration::from_secs(1200), "the last status is written", || {
        sleep(Duration::from_secs(5));
        let path = "/apis/metallb.io/v1beta1/servicebgpstatuses?limit=1";
        let page: Value = serde_json::from_str(&lab.kubectl(&["get", "--raw", path]))?;
        equal(page["metadata"]["remainingItemCount"].as_u64(), Some(u64::from(COUNT) - 1))
    });
    drop(session);
    endpoint_latency(lab, listener, COUNT);
    let first_peak = speaker.process().peak_resident_mib();
    drop(speaker);

    let start = Instant::now();
    let speaker = start_speaker();
    let _session = establish(accept(listener), COUNT);
    let time = start.elapsed();
    Row {
        measure: "BGP: speaker started with 10,000 Services, until the router has every route",
        lodestone: &format!("{:.2} s", time.as_secs_f64()),
        baseline: "",
        target: "within 5 s",
        met: time <= Duration::from_secs(5),
    }
    .print();
    sleep(Duration::from_secs(10));
    let peak = speaker.process().peak_resident_mib().max(first_peak);
    Row {
        measure: "BGP: speaker's peak resident memory with 10,000 Services",
        lodestone: &format!("{peak:.1} MiB"),
        baseline: "",
        target: "at most 60 MiB",
        met: peak <= 60.0,
    }
    .print();
}

/// Times from just before the write of an EndpointSlice until the UPDATE has been read.
fn endpoint_latency(lab: &Lab, listener: &TcpListener, services: u32) {
    let (mut session, _) = establish(accept(listener), services);
    let (mut writes, mut updates) = (Vec::new(), Vec::new());
    for round in 0..40 {
        sleep(Duration::from_millis(100));
        let start = Instant::now();
        lab.patch(
            "EndpointSlice",
            "default",
            "s0",
            json!({"endpoints": endpoints(round % 2 == 1)}),
        );
        writes.push(start.elapsed());
        // The End-of-RIB may still be unread.
        while next(&mut session, 2) == [0; 4] {}
        updates.push(start.elapsed());
    }
    let among = if services == 1 { "" } else { ", among 10,000 Services" };
    Row {
        measure: &format!("BGP: endpoint ready or gone, to the UPDATE on the wire{among}"),
        lodestone: &format!("median {}", millis(median(&updates))),
        baseline: &format!("the API server's write alone {}", millis(median(&writes))),
        target: "median at most 20 ms",
        met: median(&updates) <= Duration::from_millis(20),
    }
    .print();
}

fn fresh_sessions(lab: &Lab, listener: &TcpListener) {
    let mut configuration = String::from(
        "router id 198.18.0.100; protocol device {}
         protocol bgp {
             local as 64512; neighbor 198.18.0.1 as 64500; passive; error wait time 0, 0;
             ipv4 { import none; export all; };
         }
         protocol static { ipv4;",
    );
    (0..COUNT)
        .try_for_each(|n| writeln!(configuration, "route {}/32 blackhole;", address(n)))
        .expect("format");
    let bird = Router::bird(lab, "client", &(configuration + "}"));
    eventually("BIRD has the routes", || {
        contains(&bird.ask("birdc show route count")?, &["10000 of 10000"])
    });

    let (mut ours, mut birds) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        ours.push(establish(accept(listener), COUNT).1);
        bird.shows("birdc show protocols", &["Passive"]);
        let stream = lab.on("router", || TcpStream::connect("198.18.0.100:179"));
        birds.push(establish(stream.expect("connect to BIRD"), COUNT).1);
    }
    Row {
        measure: "BGP: 10,000 prefixes to a fresh session",
        lodestone: &millis(median(&ours)),
        baseline: &format!("BIRD {}", millis(median(&birds))),
        target: "no slower than BIRD",
        met: median(&ours) <= median(&birds),
    }
    .print();
}

/// Accepts a connection, passing over those left by a speaker that has gone since.
fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        let (mut stream, _) = listener.accept().expect("accept");
        next(&mut stream, 1);
        stream.set_read_timeout(Some(Duration::from_millis(1))).expect("set a timeout");
        if stream.peek(&mut [0]).is_err() {
            return stream;
        }
    }
}

/// Answers the speaker's OPEN, and times from there until `count` host routes have come.
fn establish(mut stream: TcpStream, count: u32) -> (TcpStream, Duration) {
    stream.set_nodelay(true).expect("set TCP_NODELAY");
    stream.set_read_timeout(Some(Duration::from_secs(120))).expect("set a timeout");
    let start = Instant::now();
    stream.write_all(&[open(0), keepalive()].concat()).expect("send OPEN");
    // An idle BIRD sleeps for 3 s before its last UPDATE. KEEPALIVEs keep its event loop turning.
    let (done, waiting) = mpsc::channel::<()>();
    let mut nudged = stream.try_clone().expect("share the connection");
    let nudger = thread::spawn(move || {
        while waiting.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
            nudged.write_all(&keepalive()).expect("send KEEPALIVE");
        }
    });
    let mut received = 0;
    while received < count as usize {
        let body = next(&mut stream, 2);
        let attributes = usize::from(u16::from_be_bytes([body[2], body[3]]));
        received += (body.len() - 4 - attributes) / 5;
    }
    let time = start.elapsed();
    drop(done);
    nudger.join().expect("send KEEPALIVEs");
    (stream, time)
}

fn create_services(lab: &Lab, numbers: Range<u32>) {
    lab.with_client(async |client| {
        let services = Api::<Service>::namespaced(client.clone(), "default");
        let slices = Api::<EndpointSlice>::namespaced(client, "default");
        let parameters = PatchParams::apply("bench");
        let create = async |number: u32| {
            let name = format!("s{number}");
            let service = json!({
                "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
                "spec": {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]},
                "status": {"loadBalancer": {"ingress": [{"ip": address(number)}]}},
            });
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4", "endpoints": endpoints(true),
            });
            services.patch(&name, &parameters, &Patch::Apply(&service)).await?;
            services.patch_status(&name, &parameters, &Patch::Apply(&service)).await?;
            slices.patch(&name, &parameters, &Patch::Apply(&slice)).await
        };
        let created = stream::iter(numbers).map(create).buffer_unordered(8);
        created.try_for_each(async |_| Ok(())).await.expect("create a Service");
    });
}

fn endpoints(ready: bool) -> Value {
    json!([{"addresses": ["198.18.65.2"], "nodeName": "n1", "conditions": {"ready": ready}}])
}

fn address(number: u32) -> Ipv4Addr {
    (Ipv4Addr::new(198, 18, 128, 0).to_bits() + number).into()
}

fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

const COUNT: u32 = 10_000;
