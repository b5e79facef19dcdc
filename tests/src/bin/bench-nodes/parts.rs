//! The parts of the benchmark.

use clap::{Parser, ValueEnum};
use lodestone_tests::bench::run_part;
use lodestone_tests::{Install, Lab, Options};
use serde_json::json;

use crate::{deaths, false_alarms};

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Each node is unplugged in turn
    Unplug,
    /// The node of the leading allocator is unplugged
    Leader,
    /// Every process dies on the node that holds the address
    Crash,
    /// Five minutes of load and loss, then a stalling switch
    FalseAlarms,
}

pub(crate) fn run() {
    let Arguments { parts } = Arguments::parse();
    let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
    let lab = Lab::start(Options::nodes(3));
    lab.install(&Install::default());
    lab.deploy_web();
    for &part in parts {
        lab.reset();
        lab.apply_layer2_pool("lan", &["198.18.16.1-198.18.16.9"]);
        lab.apply_web_service("site", json!({}));
        let address = lab.await_addresses("site", 1)[0];
        run_part(part, || match part {
            Part::Unplug => deaths::unplug(&lab, address),
            Part::Leader => deaths::leader(&lab, address),
            Part::Crash => deaths::crash(&lab, address),
            Part::FalseAlarms => false_alarms::run(&lab, address),
        });
    }
}
