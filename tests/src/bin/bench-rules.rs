//! What the host rules cost a connection and a packet, and how soon a dead holder's clients know.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the lab needs Linux");
}

#[cfg(target_os = "linux")]
fn main() {
    linux::run();
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{Read, Write};
    use std::net::{IpAddr, Ipv4Addr, TcpStream, UdpSocket};
    use std::thread;
    use std::time::{Duration, Instant};

    use anyhow::ensure;
    use lodestone_tests::bench::{Row, median, run_part, seconds};
    use lodestone_tests::{Install, Lab, Options, eventually};
    use serde_json::json;

    /// The two sides of a comparison take turns this often, since the machine's speed drifts.
    const TURNS: usize = 101;

    pub(super) fn run() {
        let lab = Lab::start(Options::nodes(3));
        lab.reset();
        lab.install(&Install::default());
        lab.deploy_web();
        lab.apply_pool("lan", &["198.18.16.0/24"]);
        lab.apply_web_service("site", json!({"spec": {"externalTrafficPolicy": "Local"}}));
        let address = lab.await_addresses("site", 1)[0];
        move_to(&lab, address, "n1");
        // The speakers can probe each other only once there is a Service.
        for node in lab.nodes() {
            eventually("the node passes packets to both others", || {
                let chain =
                    lab.try_run(&node, "nft list chain ip lodestone copy-to-all").result()?;
                ensure!(chain.matches("dup to").count() == 2, "{chain}");
                Ok(())
            });
        }
        run_part("moves", || moves(&lab, address));
        run_part("throughput", || throughput(&lab, address));
        run_part("packets", || packets(&lab, address));
        run_part("resets", || resets(&lab, address));
    }

    fn move_to(lab: &Lab, address: IpAddr, node: &str) {
        let selectors = json!([{"matchLabels": {"kubernetes.io/hostname": node}}]);
        lab.apply_configuration("L2Advertisement", "lan", json!({"nodeSelectors": selectors}));
        eventually("the node serves the address, and has its rules", || {
            ensure!(lab.fetch("client", address)?.node == node);
            lab.try_run(node, &format!("nft get element ip lodestone addresses '{{ {address} }}'"))
                .result()
        });
    }

    fn moves(lab: &Lab, address: IpAddr) {
        let (prober, mut held) = (lab.probe("client", address), Vec::new());
        for node in ["n2", "n3", "n1"].repeat(3) {
            held.push(lab.hold_connections("client", address, 10));
            move_to(lab, address, node);
            thread::sleep(Duration::from_millis(500));
        }
        let probe = prober.finish();
        let broken: usize = held.into_iter().map(|connections| connections.finish()).sum();
        let (lost, opened) = (probe.lost(), probe.attempts.len());
        Row {
            measure: "Host rules: nine moves by an edit",
            lodestone: &format!("{broken} of 90 connections broken, {lost} of {opened} lost"),
            baseline: "",
            target: "none",
            met: broken + lost == 0,
        }
        .print();
    }

    /// The median times of two pieces of work, and the median of the first's over the second's.
    fn compare(mut work: impl FnMut(usize) -> Duration) -> ([Duration; 2], f64) {
        let (mut times, mut ratios) = ([Vec::new(), Vec::new()], Vec::new());
        for turn in 0..TURNS {
            [turn % 2, 1 - turn % 2].into_iter().for_each(|side| times[side].push(work(side)));
            ratios.push(times[0][turn].div_duration_f64(times[1][turn]));
        }
        ratios.sort_by(f64::total_cmp);
        (times.map(|times| median(&times)), ratios[TURNS / 2])
    }

    const MEGABYTES: usize = 32;

    /// How long the backend takes to echo [`MEGABYTES`].
    fn echo(mut stream: &TcpStream) -> Duration {
        let start = Instant::now();
        thread::scope(|scope| {
            let block = vec![0; 1_000_000];
            let mut reply = block.clone();
            scope.spawn(move || {
                (0..MEGABYTES).for_each(|_| stream.write_all(&block).expect("send"))
            });
            (0..MEGABYTES).for_each(|_| stream.read_exact(&mut reply).expect("receive"));
        });
        start.elapsed()
    }

    fn connect(lab: &Lab, address: IpAddr) -> TcpStream {
        let stream = lab.on("client", || TcpStream::connect((address, 7))).expect("connect");
        stream.set_read_timeout(Some(Duration::from_secs(20))).expect("set a timeout");
        stream
    }

    fn throughput(lab: &Lab, address: IpAddr) {
        let rate =
            |time: Duration| format!("{:.1} Gbit/s", MEGABYTES as f64 * 0.008 / time.as_secs_f64());
        let first = connect(lab, address);
        // A dormant table has no hooks.
        let set_rules = |are_on| {
            let flags = if are_on { "" } else { "flags dormant;" };
            lab.run("n1", &format!("nft 'add table ip lodestone {{ {flags} }}'"));
        };
        let ([without, with], kept) = compare(|side| {
            set_rules(side == 1);
            // The change of hooks disturbs the transfer that follows it.
            echo(&first);
            echo(&first)
        });
        set_rules(true);
        Row {
            measure: "Host rules: a connection that was never moved",
            lodestone: &format!("{} ({:.1} %)", rate(with), kept * 100.0),
            baseline: &format!("no rules: {}", rate(without)),
            target: "97 %",
            met: kept >= 0.97,
        }
        .print();

        move_to(lab, address, "n2");
        let streams = [connect(lab, address), first];
        let ([direct, moved], kept) = compare(|side| echo(&streams[side]));
        Row {
            measure: "Host rules: a moved connection",
            lodestone: &format!("{} ({:.1} %)", rate(moved), kept * 100.0),
            baseline: &format!("never moved: {}", rate(direct)),
            target: "",
            met: true,
        }
        .print();
    }

    /// A datagram for a closed port meets every rule that looks an address up. On a veth the sender
    /// does the receiver's work too. The further addresses go straight into the sets, since ten
    /// thousand Services would measure kube-proxy.
    fn packets(lab: &Lab, address: IpAddr) {
        const PACKETS: u32 = 5000;
        let sides = [("n2", 10_000), ("n3", 10)];
        for (node, count) in sides {
            let more =
                Vec::from_iter((1..count).map(|it| Ipv4Addr::from(0xc613_0000 + it).to_string()));
            let add = format!("add element ip lodestone addresses {{ {} }}\n", more.join(","));
            lab.run(node, &format!("nft --file {}", lab.write("addresses.nft", &add)));
        }
        let socket = lab.on("client", || UdpSocket::bind("0.0.0.0:0")).expect("bind");
        let ([many, few], ratio) = compare(|side| {
            let node = lab.ipv4(sides[side].0);
            lab.run("client", &format!("ip route replace {address} via {node}"));
            let start = Instant::now();
            for _ in 0..PACKETS {
                socket.send_to(b".", (address, 81)).expect("send");
            }
            start.elapsed() / PACKETS
        });
        lab.run("client", &format!("ip route delete {address}"));
        Row {
            measure: "Host rules: a packet that is looked up among 10,000 addresses",
            lodestone: &format!("{many:.2?} ({ratio:.2} x)"),
            baseline: &format!("among 10: {few:.2?}"),
            target: "no more, within 5 %",
            met: ratio <= 1.05,
        }
        .print();
    }

    fn resets(lab: &Lab, address: IpAddr) {
        lab.apply_configuration("L2Advertisement", "lan", json!({}));
        let mut times = Vec::new();
        for _ in 0..5 {
            let holder = eventually("the address is served", || lab.fetch("client", address)).node;
            let mut stream = connect(lab, address);
            lab.unplug(&holder);
            let start = Instant::now();
            let error = stream.write_all(b".").and_then(|()| stream.read_exact(&mut [0]));
            times.push(start.elapsed());
            assert_eq!(error.map_err(|it| it.kind()), Err(std::io::ErrorKind::ConnectionReset));
            lab.replug(&holder);
            thread::sleep(Duration::from_secs(4));
        }
        let worst = *times.iter().max().expect("a trial");
        Row {
            measure: "Host rules: a dead holder's client is reset, from its next packet",
            lodestone: &format!(
                "median {}, worst of 5 {}",
                seconds(median(&times)),
                seconds(worst)
            ),
            baseline: "",
            target: "5 s",
            met: worst <= Duration::from_secs(5),
        }
        .print();
    }
}
