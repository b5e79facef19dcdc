//! Holds `status` and `explain` against what clients see.

use std::fmt::{self, Display};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::world::ANCHORS;
use crate::{Lab, holds_for};

/// How long a Service may be unreachable before both commands must say so.
const OUTAGE: Duration = Duration::from_secs(10);
/// How long all must have been well before both must be clean.
const CALM: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Examiner(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    in_outages: usize,
    in_calm: usize,
    misses: Vec<String>,
    false_alarms: Vec<String>,
}

impl Examiner {
    /// Tries the anchors while `work` runs, and asks the commands whenever one is out.
    pub(super) fn during<T>(&self, lab: &Lab, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            let _running = ANCHORS.map(|(pool, client, address)| {
                let (running, stopped) = mpsc::channel::<()>();
                scope.spawn(move || {
                    let (mut reached, pause) = (Instant::now(), Duration::from_millis(250));
                    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                        let verdict =
                            (reached.elapsed() >= OUTAGE).then(|| check_alarm(lab, pool.name));
                        // A verdict counts only if the outage has outlasted it.
                        if lab.fetch(client, address).is_ok() {
                            reached = Instant::now();
                        } else if let Some(verdict) = verdict {
                            let mut tally = self.tally();
                            tally.in_outages += 1;
                            tally.misses.extend(verdict.err().map(tell));
                        }
                    }
                });
                running
            });
            work()
        })
    }

    /// Call it with no fault in place, and no Service that waits.
    pub(super) fn in_calm(&self, lab: &Lab, services: &[String]) {
        holds_for(CALM, "the anchors are reachable", || {
            ANCHORS
                .iter()
                .try_for_each(|&(_, client, address)| lab.fetch(client, address).map(drop))
        });
        let explained = services.iter().map(|service| {
            let findings = lab.findings("cp", &[service])?;
            ensure!(findings.is_empty(), "explain {service}: {findings:?}");
            Ok(())
        });
        let verdict = lab.check_no_problems().and(explained.collect::<Result<()>>());
        let mut tally = self.tally();
        tally.in_calm += 1;
        tally.false_alarms.extend(verdict.err().map(tell));
    }

    /// How often the commands were asked during an outage.
    pub(super) fn outages_examined(&self) -> usize {
        self.tally().in_outages
    }

    pub(super) fn check(&self) -> Result<()> {
        let Tally { misses, false_alarms, .. } = &*self.tally();
        ensure!(misses.is_empty(), "an outage was missed: {misses:#?}");
        ensure!(false_alarms.is_empty(), "there was a false alarm: {false_alarms:#?}");
        Ok(())
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("no thread panics with the lock")
    }
}

impl Display for Examiner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { in_outages, in_calm, misses, false_alarms } = &*self.tally();
        write!(
            f,
            "diagnosis: {} misses in {in_outages} examinations of an outage, {} false alarms in {in_calm} of a calm",
            misses.len(),
            false_alarms.len()
        )
    }
}

/// The campaign goes on to count them, so each is printed as it is found.
fn tell(mistake: anyhow::Error) -> String {
    println!("the commands are wrong: {mistake:#}");
    format!("{mistake:#}")
}

fn check_alarm(lab: &Lab, service: &str) -> Result<()> {
    let (status, findings) = thread::scope(|scope| {
        let status = scope.spawn(|| lab.lodestone("cp", &["status", "--check"]));
        let findings = lab.findings("cp", &[service]);
        (status.join().expect("it runs"), findings)
    });
    ensure!(status.code != Some(0), "{service} is out, and status says {}", status.stdout);
    // With the API server away, that is the link to name.
    let is_link = |it: &&String| it.starts_with("error") || it.starts_with("unknown cluster");
    let findings = findings?;
    findings
        .iter()
        .find(is_link)
        .map(drop)
        .with_context(|| format!("{service} is out, and explain says {findings:?}"))
}
