//! The rows that `make bench` gathers into one table.

use std::fmt::Debug;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Process;

/// One measurement. A benchmark prints nothing else on standard output.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// What was measured.
    pub measure: &'a str,
    /// Our figure, with its unit.
    pub lodestone: &'a str,
    /// What it is compared with in the same run, such as `keepalived 0.155 s`, or nothing.
    pub baseline: &'a str,
    /// The target in words.
    pub target: &'a str,
    /// Whether the figure meets the target.
    pub met: bool,
}

impl Row<'_> {
    /// Prints the row as a line of a Markdown table.
    pub fn print(&self) {
        let Self { measure, lodestone, baseline, target, met } = self;
        println!(
            "| {measure} | {lodestone} | {baseline} | {target} | {} |",
            if *met { "yes" } else { "**no**" }
        );
    }
}

/// The middle sample, or the later of the two in the middle.
#[track_caller]
pub fn median(samples: &[Duration]) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}

/// A time as a row shows it.
pub fn seconds(time: Duration) -> String {
    format!("{:.3} s", time.as_secs_f64())
}

/// Runs one part of a benchmark, and says on standard error how long it took.
pub fn run_part(part: impl Debug, measure: impl FnOnce()) {
    let start = Instant::now();
    eprintln!("bench: starting {part:?}");
    measure();
    eprintln!("bench: {part:?} took {:.0?}", start.elapsed());
}

/// Waits for `period`, and returns the percentage of a core that the busiest process used.
#[track_caller]
pub fn busiest_percent(processes: &[Process], period: Duration) -> f64 {
    let before = Vec::from_iter(processes.iter().copied().map(run_time));
    sleep(period);
    let used = processes.iter().zip(before).map(|(&process, before)| run_time(process) - before);
    100.0 * used.max().expect("a process").div_duration_f64(period)
}

/// The scheduler's own count, in nanoseconds. The ticks of `stat` are too coarse for an idle daemon.
fn run_time(process: Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.0)).expect("a running process");
    let times = threads.flatten().filter_map(|thread| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    });
    times.map(Duration::from_nanos).sum()
}
