//! The parts of the benchmark.

use clap::{Parser, ValueEnum};

use crate::{failover, outage, scale};

#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Part {
    /// The speakers are rolled out, by default and with graceful restart, before FRR and BIRD
    Rollout,
    /// Every process of a node dies under a BGPPeer with no options, before FRR and BIRD
    Crash,
    /// A rollout and the same crash with no host rules
    Bare,
    /// A node is unplugged under BFD, before FRR and BIRD
    Unplug,
    /// A speaker's memory with BFD and 100 Services
    Memory,
    /// A node is unplugged under a BGPPeer with no options, as clients see it
    Hold,
    /// The same with a default BFDProfile
    Bfd,
    /// Every process of a node dies under BFD and graceful restart, as clients see it
    Death,
    /// A speaker alone is killed under graceful restart
    Kill,
    /// From a change of endpoints to the UPDATE, with one Service
    Latency,
    /// 10,000 prefixes to a fresh session, beside BIRD
    Sessions,
    /// Latency, start and memory with 10,000 Services, once all have their status
    Scale,
}

pub(crate) fn run() {
    let Arguments { parts } = Arguments::parse();
    let parts = if parts.is_empty() { Part::value_variants() } else { &parts };
    if parts.iter().any(|part| {
        matches!(part, Part::Rollout | Part::Crash | Part::Bare | Part::Unplug | Part::Memory)
    }) {
        failover::run(parts);
    }
    if parts.iter().any(|part| matches!(part, Part::Hold | Part::Bfd | Part::Death | Part::Kill)) {
        outage::run(parts);
    }
    if parts.iter().any(|part| matches!(part, Part::Latency | Part::Sessions | Part::Scale)) {
        scale::run(parts);
    }
}
