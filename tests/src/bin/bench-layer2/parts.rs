//! The parts of the benchmark, and the lab that each needs.

use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use lodestone_tests::bench::run_part;
use lodestone_tests::{Install, Lab, Options};

use crate::site::Site;
use crate::{failover, ring, second_link, steady};

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// How many speakers run in `large-ring`
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u8).range(5..=150))]
    speakers: u8,
    /// How many run in `ring`, and beside `large-ring`
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u8).range(5..=150))]
    fewer_speakers: u8,
    /// The failure timeout in `large-ring`, in milliseconds
    #[arg(long, default_value_t = 1000)]
    timeout: u64,
    /// How many addresses move in `thousand`
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1500))]
    addresses: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// Plain processes: the CPU of an idle speaker with four neighbours
    RingIdle,
    /// Plain processes: the holder is unplugged among 3 speakers
    SmallRing,
    /// Plain processes: the same among 30
    Ring,
    /// Plain processes: the same among 100, with false verdicts and packet rates
    LargeRing,
    /// Writes and CPU while nothing happens
    Idle,
    /// The holder is unplugged, beside keepalived
    Unplug,
    /// The holder's second link is black-holed, with the carrier up
    BlackHole,
    /// Speakers are rolled out, frozen and killed
    Restarts,
    /// A node is drained, and failed nodes return
    Return,
    /// ARP requests for other addresses
    Flood,
    /// A stalling switch, then five minutes of load and loss
    Stress,
    /// The holder is unplugged at the fast setting, beside keepalived
    Fast,
    /// The holder of 1,000 addresses is unplugged
    Thousand,
    /// The holder is unplugged while the API server is down
    NoApi,
}

type OnHosts<'a> = Box<dyn Fn(&Lab) + 'a>;
type OnNodes<'a> = Box<dyn Fn(&Site<'_>) + 'a>;

pub(crate) fn run() {
    let Arguments { parts, speakers, fewer_speakers, timeout, addresses } = Arguments::parse();
    let is_chosen = |part: &Part| parts.is_empty() || parts.contains(part);

    let timeout = Duration::from_millis(timeout);
    let mut on_hosts: Vec<(Part, OnHosts<'_>)> = vec![
        (Part::RingIdle, Box::new(ring::idle)),
        (Part::SmallRing, Box::new(|lab| ring::default_settings(lab, 3))),
        (Part::Ring, Box::new(|lab| ring::default_settings(lab, fewer_speakers))),
        (Part::LargeRing, Box::new(|lab| ring::large(lab, [fewer_speakers, speakers], timeout))),
    ];
    on_hosts.retain(|(part, _)| is_chosen(part));
    if !on_hosts.is_empty() {
        let lab = ring::start_lab();
        on_hosts.iter().for_each(|(part, measure)| run_part(part, || measure(&lab)));
    }

    let mut on_nodes: Vec<(Part, OnNodes<'_>)> = vec![
        (Part::Idle, Box::new(steady::idle)),
        (Part::Unplug, Box::new(failover::default_settings)),
        (Part::BlackHole, Box::new(|site| second_link::black_holed(site.lab))),
        (Part::Restarts, Box::new(steady::restarts)),
        (Part::Return, Box::new(failover::drain_and_return)),
        (Part::Flood, Box::new(steady::flood)),
        (Part::Stress, Box::new(steady::stress)),
        (Part::Fast, Box::new(failover::fast_setting)),
        (Part::Thousand, Box::new(|site| failover::many_addresses(site, addresses))),
        (Part::NoApi, Box::new(failover::without_api)),
    ];
    on_nodes.retain(|(part, _)| is_chosen(part));
    if !on_nodes.is_empty() {
        let lab = Lab::start(Options::nodes(3));
        lab.reset();
        lab.install(&Install::default());
        lab.deploy_web();
        lab.apply_layer2_pool("lan", &["198.18.16.0/21", "2001:db8::1:0/112"]);
        let site = Site::new(&lab, "site", &["198.18.23.200", "2001:db8::1:ffff"]);
        on_nodes.iter().for_each(|(part, measure)| run_part(part, || measure(&site)));
    }
}
