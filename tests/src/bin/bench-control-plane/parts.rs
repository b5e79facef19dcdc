//! The parts of the benchmark.

use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use lodestone_tests::bench::{Row, busiest_percent, median, run_part, seconds};
use lodestone_tests::control_plane::{SERVERS, stacked};
use lodestone_tests::{Lab, Probe, Signal, eventually};

use crate::keeper::Keeper;

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// The holder is unplugged
    Unplug,
    /// The holder's API server dies, stops being ready, or loses its etcd
    Server,
    /// Every member of etcd is frozen for a minute
    Etcd,
    /// Memory and CPU
    Cost,
    /// The holder's process is stopped cleanly
    Stop,
    /// The holder's process is killed
    Kill,
}

/// Lodestone, then keepalived.
struct Bench<'a> {
    lab: &'a Lab,
    keepers: [Keeper<'a>; 2],
}

/// With this, a server that is told to stop goes on serving, and says that it is not ready.
const SERVER_FLAGS: [&str; 1] = ["--shutdown-delay-duration=60s"];
/// How long a fault is given to have its effect.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn run() {
    let Arguments { parts } = Arguments::parse();
    let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
    let lab = &Lab::start(stacked(3));
    let _pages = SERVERS.map(|node| lab.serve_pages(node));
    let mut bench = Bench { lab, keepers: [Keeper::lodestone(lab), Keeper::keepalived(lab)] };
    lab.start_stacked(&SERVER_FLAGS);
    for &part in parts {
        run_part(part, || match part {
            Part::Unplug => bench.unplug(),
            Part::Server => bench.fail_servers(),
            Part::Etcd => bench.freeze_etcd(),
            Part::Cost => bench.cost(),
            Part::Stop => bench.stop(),
            Part::Kill => bench.kill(),
        });
    }
}

impl Bench<'_> {
    fn unplug(&mut self) {
        let lab = self.lab;
        self.compare("the holder is unplugged, outage", 9, Some(350), |keeper, holder| {
            let probe = until_moved(lab, keeper, holder, || lab.unplug(holder));
            lab.replug(holder);
            Some(probe?.1.longest_outage())
        });
    }

    fn fail_servers(&mut self) {
        let lab = self.lab;
        for (event, signal) in [("dies", Signal::SIGKILL), ("stops being ready", Signal::SIGTERM)] {
            let event = format!("the holder's API server {event}, until another node answers");
            self.compare(&event, 5, Some(3000), |keeper, holder| {
                let server = lab.server_process("apiserver", holder);
                let probe = until_moved(lab, keeper, holder, || server.signal(signal));
                lab.start_api_server(holder, &SERVER_FLAGS);
                Some(probe?.0)
            });
        }
        let event = "the holder's etcd alone is frozen, until another node answers";
        self.compare(event, 3, None, |keeper, holder| {
            let etcd = lab.server_process("etcd", holder);
            let probe = until_moved(lab, keeper, holder, || etcd.signal(Signal::SIGSTOP));
            etcd.signal(Signal::SIGCONT);
            Some(probe?.0)
        });
    }

    fn stop(&mut self) {
        let lab = self.lab;
        self.compare("the holder is stopped cleanly, outage", 9, Some(50), |keeper, holder| {
            let process = keeper.daemons[holder].process();
            let probe = until_moved(lab, keeper, holder, || process.signal(Signal::SIGTERM));
            eventually("it exits", || keeper.daemons[holder].exit_code());
            keeper.restart(holder);
            Some(probe?.1.longest_outage())
        });
    }

    fn kill(&mut self) {
        let (lab, mut outages) = (self.lab, Vec::new());
        let event =
            "the holder is killed and not restarted, until only another node has the address";
        self.compare(event, 5, Some(5000), |keeper, holder| {
            let (prober, start) = (lab.probe("client", keeper.address), Instant::now());
            keeper.kill(holder);
            let time = time_until(start, || keeper.holder().is_ok_and(|new| new != holder));
            sleep(Duration::from_millis(500));
            outages.push(prober.finish().longest_outage());
            keeper.restart(holder);
            time
        });
        let measure = "Control plane: the outage in that time";
        Row { measure, lodestone: &spread(&outages[..5]), baseline: "", target: "", met: true }
            .print();
    }

    fn freeze_etcd(&self) {
        self.keepers.iter().for_each(|keeper| drop(keeper.settle()));
        let probers = self.keepers.each_ref().map(|it| self.lab.probe("client", it.address));
        self.lab.signal_etcd(Signal::SIGSTOP);
        sleep(Duration::from_secs(60));
        self.lab.signal_etcd(Signal::SIGCONT);
        self.lab.await_healthy_members(&SERVERS);
        let [ours, theirs] = probers.map(|prober| prober.finish());
        for attempt in ours.attempts.iter().filter(|it| it.outcome.is_err()).take(5) {
            eprintln!(
                "bench: after {:?}, {:?}",
                attempt.started - ours.attempts[0].started,
                attempt.outcome
            );
        }
        let describe = |probe: &Probe| {
            let (moves, lost) = (probe.nodes().len() - 1, probe.lost());
            format!("{moves} moves, {lost} of {} connections lost", probe.attempts.len())
        };
        Row {
            measure: "Control plane: etcd is frozen for a minute, and thawed",
            lodestone: &describe(&ours),
            baseline: &format!("keepalived {}", describe(&theirs)),
            target: "none",
            met: ours.nodes().len() == 1 && ours.lost() == 0,
        }
        .print();
    }

    fn cost(&self) {
        self.keepers[0].settle();
        let [ours, theirs] = self
            .keepers
            .each_ref()
            .map(|keeper| Vec::from_iter(keeper.daemons.values().map(|daemon| daemon.process())));
        let memory = ours.iter().map(|it| it.resident_mib()).fold(0.0, f64::max);
        let both = theirs[0].children().into_iter().chain([theirs[0]]);
        Row {
            measure: "Control plane: resident memory of the largest member",
            lodestone: &format!("{memory:.1} MiB"),
            baseline: &format!(
                "keepalived {:.1} MiB",
                both.map(|it| it.resident_mib()).sum::<f64>()
            ),
            target: "8 MiB",
            met: memory <= 8.0,
        }
        .print();
        let lodestone =
            &format!("{:.2} % of a core", busiest_percent(&ours, Duration::from_secs(10)));
        let measure = "Control plane: CPU of the busiest member";
        Row { measure, lodestone, baseline: "", target: "", met: true }.print();
    }

    /// `trial` deals a fault to the holder, measures, and mends it. keepalived gets three.
    fn compare(
        &mut self,
        event: &str,
        trials: usize,
        target_ms: Option<u64>,
        mut trial: impl FnMut(&mut Keeper<'_>, &str) -> Option<Duration>,
    ) {
        let [ours, theirs] = [(0, trials), (1, 3)].map(|(index, trials)| {
            let keeper = &mut self.keepers[index];
            let times = (0..trials).map(|_| {
                let holder = keeper.settle();
                trial(keeper, &holder)
            });
            Vec::from_iter(times).into_iter().collect::<Option<Vec<_>>>()
        });
        let never = || format!("not within {PATIENCE:?}");
        let target = target_ms.map(Duration::from_millis);
        Row {
            measure: &format!("Control plane: {event}"),
            lodestone: &ours.as_deref().map_or_else(never, spread),
            baseline: &format!("keepalived {}", theirs.as_deref().map_or_else(never, spread)),
            target: &target.map(seconds).unwrap_or_default(),
            met: ours.is_some_and(|all| all.iter().all(|&time| target.is_none_or(|it| time <= it))),
        }
        .print();
    }
}

/// What a client sees of a fault, and how soon after it another node first answers.
fn until_moved(
    lab: &Lab,
    keeper: &Keeper<'_>,
    old: &str,
    fault: impl FnOnce(),
) -> Option<(Duration, Probe)> {
    let prober = lab.probe("client", keeper.address);
    sleep(Duration::from_millis(200));
    let start = Instant::now();
    fault();
    time_until(start, || {
        SERVERS.iter().any(|&it| it != old && lab.has_address(it, keeper.address))
    });
    sleep(Duration::from_secs(1));
    let probe = prober.finish();
    let answers =
        probe.attempts.iter().filter(|it| it.outcome.as_deref().is_ok_and(|node| node != old));
    Some((answers.map(|it| it.ended).min()?.saturating_duration_since(start), probe))
}

fn time_until(start: Instant, is_done: impl Fn() -> bool) -> Option<Duration> {
    while !is_done() {
        if start.elapsed() > PATIENCE {
            return None;
        }
        sleep(Duration::from_millis(20));
    }
    Some(start.elapsed())
}

fn spread(times: &[Duration]) -> String {
    let worst = times.iter().max().copied().unwrap_or_default();
    format!("median {}, worst of {} {}", seconds(median(times)), times.len(), seconds(worst))
}
