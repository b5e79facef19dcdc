//! The measurements with LoadBalancer Services.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::{Duration, Instant};

use lodestone_tests::bench::{Row, median, seconds};
use lodestone_tests::{Install, Lab, NAMESPACE, Options};
use serde_json::{Value, json};

use crate::daemons::{COMPONENTS, Running};
use crate::load::{self, SERVICES, SLICES};
use crate::{churn, sharing};

pub(crate) fn run(most: usize) {
    assert!((1000..=12_000).contains(&most), "the lab has room for 1,000 to 12,000 Services");
    sharing::run(most);
    let lab = &Lab::start(Options { kube_proxy: false, ..Options::nodes(1) });
    lab.install(&Install { no_controller: true, no_speaker: true, ..Install::default() });
    lab.apply_configuration("L2Advertisement", "all", json!({}));
    lab.apply_pool("lan", &[POOL]);
    let mut daemons = COMPONENTS.map(|component| Running::start(lab, component));
    let alone = one_more(lab);
    create(lab, 0..100);
    load::await_quiet(lab);
    memory(&daemons, "100 Services", 15.0);

    let mut times = Vec::new();
    for numbers in [100..most / 10, most / 10..most] {
        daemons.into_iter().for_each(Running::stop);
        let count = numbers.end;
        lab.delete("IPAddressPool", NAMESPACE, "lan");
        create(lab, numbers);
        let time;
        (daemons, time) = serve_waiting(lab, count);
        times.push(time);
    }
    let [growth, api] = [0, 1].map(|side| times[1][side].div_duration_f64(times[0][side]));
    Row {
        measure: &format!("Time to serve {most} Services, against {}", most / 10),
        lodestone: &format!("{growth:.1} x"),
        baseline: &format!("API server {api:.1} x"),
        target: "at most 10 x",
        met: growth <= 10.0,
    }
    .print();
    memory(&daemons, &format!("{most} Services"), 60.0);
    ratio(&format!("One more Service among {most}"), one_more(lab), "empty cluster", alone, 1.5);

    load::await_quiet(lab);
    let daemons = restart(lab, daemons, most);
    memory(&daemons, &format!("{most} Services, after a restart"), 60.0);
    churn::run(lab, &daemons, most);
}

fn name(number: usize) -> String {
    format!("site-{number:05}")
}

fn create(lab: &Lab, numbers: Range<usize>) {
    eprintln!("creating Services {numbers:?}");
    lab.with_client(async |client| {
        load::create(&client, SLICES, numbers.clone(), |number| load::slice(&name(number))).await;
        load::create(&client, SERVICES, numbers, |number| load::service(&name(number))).await;
    });
}

/// Starts with no daemons and no pool, and ends with every Service served and announced. Returns
/// the allocator's time and the API server's. A machine's speed drifts, so each is a median.
fn serve_waiting(lab: &Lab, count: usize) -> ([Running<'_>; 2], [Duration; 2]) {
    let (mut daemons, first) = serve_once(lab, count);
    let mut tries = vec![first];
    while tries.len() < TRIES {
        let [allocator, speaker] = daemons;
        drop(speaker);
        allocator.stop();
        lab.delete("IPAddressPool", NAMESPACE, "lan");
        let times;
        (daemons, times) = serve_once(lab, count);
        tries.push(times);
    }
    let [time, baseline] =
        [0, 1].map(|side| median(&Vec::from_iter(tries.iter().map(|it| it[side]))));
    let limit = if count >= 10_000 { 1.1 } else { 1.5 };
    ratio(&format!("{count} waiting Services served"), time, "API server", baseline, limit);
    eprintln!("events and status objects took {} more", seconds(load::await_quiet(lab)));
    let announced = lab.with_client(async |client| load::versions(&client, &reports()).await.len());
    assert_eq!(announced, count, "the speaker announces every Service");
    (daemons, [time, baseline])
}

fn serve_once(lab: &Lab, count: usize) -> ([Running<'_>; 2], [Duration; 2]) {
    let write_all = |awaited: usize, patch: fn(usize) -> Value| {
        lab.with_client(async |client| {
            let patches = (0..count).map(|n| (format!("{}/status", name(n)), patch(n)));
            let writes = load::patch(&client, SERVICES, patches);
            load::time_until(&client, awaited, ASSIGNED, writes).await
        })
    };
    let undo = |_| json!({"metadata": {"annotations": null}, "status": {"loadBalancer": null, "conditions": null}});
    write_all(0, undo);
    // The daemons start on a server that has been idle, so this must too.
    load::await_quiet(lab);
    eprintln!("timing the API server's own status writes");
    let baseline = write_all(count, assignment);
    eprintln!("they took {}; undoing them", seconds(baseline));
    write_all(0, undo);
    eprintln!("starting the daemons with no pool");
    let daemons = COMPONENTS.map(|component| Running::start(lab, component));
    load::await_quiet(lab);

    eprintln!("creating the pool");
    let cpu_times = || daemons.each_ref().map(|daemon| daemon.process.cpu_time());
    let before = cpu_times();
    let time = lab.with_client(async |client| {
        let pools = format!("/apis/metallb.io/v1beta1/namespaces/{NAMESPACE}/ipaddresspools");
        let pool = |_| {
            json!({
                "apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool",
                "metadata": {"name": "lan"}, "spec": {"addresses": [POOL]},
            })
        };
        load::time_until(&client, count, ASSIGNED, load::create(&client, &pools, 0..1, pool)).await
    });
    let [allocator, speaker] = [0, 1].map(|it| seconds(cpu_times()[it] - before[it]));
    eprintln!("the daemons took {}, with {allocator} and {speaker} of CPU", seconds(time));
    (daemons, [time, baseline])
}

/// What the allocator writes to a Service, with an address that is not in the pool.
fn assignment(number: usize) -> Value {
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 128, 0).to_bits() + number as u32);
    let condition = json!({
        "type": "lodestone.io/Allocated", "status": "True", "reason": "Allocated",
        "message": format!("Assigned {address} from pool \"lan\"."),
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    json!({
        "metadata": {"annotations": {"metallb.io/ip-allocated-from-pool": "lan", "lodestone.io/addresses": address}},
        "status": {"loadBalancer": {"ingress": [{"ip": address}]}, "conditions": [condition]},
    })
}

/// The median time from asking for a Service to seeing its address.
fn one_more(lab: &Lab) -> Duration {
    let sample = |number| {
        let name = format!("extra-{number}");
        let times = lab.with_client(async |client| {
            let mut creation = Duration::ZERO;
            let create = async {
                let start = Instant::now();
                load::create(&client, SERVICES, 0..1, |_| load::service(&name)).await;
                creation = start.elapsed();
            };
            (load::time_until(&client, 1, ASSIGNED, create).await, creation)
        });
        lab.delete("Service", "default", &name);
        std::thread::sleep(Duration::from_millis(200));
        times
    };
    let (totals, creations): (Vec<_>, Vec<_>) = (0..41).map(sample).unzip();
    eprintln!("one more Service: its creation alone takes {}", seconds(median(&creations)));
    median(&totals)
}

fn restart<'a>(lab: &'a Lab, daemons: [Running<'a>; 2], count: usize) -> [Running<'a>; 2] {
    let list = |path: &str| {
        let start = Instant::now();
        (lab.with_client(async |client| load::versions(&client, path).await), start.elapsed())
    };
    let slices = list(SLICES).1;
    let [allocator, speaker] = daemons;
    let restart = |component, old: Running, end: fn(Running), also: Duration| {
        let ((services, listing), statuses) = (list(SERVICES), list(&reports()).0);
        end(old);
        let new = Running::start(lab, component);
        load::await_quiet(lab);
        let rewritten = services.difference(&list(SERVICES).0).count()
            + statuses.difference(&list(&reports()).0).count();
        let limit = match component {
            "speaker" => (listing + also).mul_f64(1.5),
            _ => Duration::from_secs(5),
        };
        Row {
            measure: &format!("Restart of the {component} with {count} Services"),
            lodestone: &format!("{}, {rewritten} objects rewritten", seconds(new.start_up)),
            baseline: &format!("listing {}", seconds(listing + also)),
            target: &format!("ready within {}, none rewritten", seconds(limit)),
            met: new.start_up <= limit && rewritten == 0,
        }
        .print();
        new
    };
    // Outside a Pod, SIGTERM would tell the speaker that its node is leaving.
    [
        restart("allocator", allocator, |old| old.stop(), Duration::ZERO),
        restart("speaker", speaker, |old| drop(old), slices),
    ]
}

fn memory(daemons: &[Running; 2], load: &str, limit: f64) {
    for (component, Running { process, .. }) in COMPONENTS.iter().zip(daemons) {
        let (now, peak) = (process.resident_mib(), process.peak_resident_mib());
        Row {
            measure: &format!("Memory of the {component} with {load}"),
            lodestone: &format!("{now:.1} MiB, peak {peak:.1} MiB"),
            baseline: "",
            target: &format!("at most {limit} MiB"),
            met: peak <= limit,
        }
        .print();
    }
}

fn ratio(measure: &str, time: Duration, against: &str, baseline: Duration, limit: f64) {
    let ratio = time.div_duration_f64(baseline);
    Row {
        measure,
        lodestone: &format!("{} ({ratio:.2} x)", seconds(time)),
        baseline: &format!("{against} {}", seconds(baseline)),
        target: &format!("at most {limit} x"),
        met: ratio <= limit,
    }
    .print();
}

fn reports() -> String {
    format!("/apis/metallb.io/v1beta1/namespaces/{NAMESPACE}/servicel2statuses")
}

const TRIES: usize = 3;
const POOL: &str = "198.18.16.0-198.18.63.254";
const ASSIGNED: &str = r#""ingress":[{"ip":"#;
