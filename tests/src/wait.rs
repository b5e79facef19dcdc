//! Waiting for outcomes.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

thread_local! {
    /// Set while [`holds_for`] runs its check, in which a retry would hide a passing fault.
    static IS_HOLDING: Cell<bool> = const { Cell::new(false) };
}

/// Retries `check` until it succeeds, and panics with its last error after a minute and a half.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Result<T>) -> T {
    eventually_within(Duration::from_secs(90), what, check)
}

/// [`eventually`] with the five seconds that a failover gets. That bears a loaded machine, and is far
/// less than a hold, or than Kubernetes takes to notice a dead node.
#[track_caller]
pub fn promptly<T>(what: &str, check: impl FnMut() -> Result<T>) -> T {
    eventually_within(Duration::from_secs(5), what, check)
}

/// [`eventually`] with another deadline.
#[track_caller]
pub fn eventually_within<T>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<T>,
) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(error) if IS_HOLDING.get() => panic!("it no longer held that {what}: {error:#}"),
            Err(error) if start.elapsed() > limit => {
                panic!("waited {limit:?} until {what}: {error:#}")
            }
            Err(_) => sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(1)),
            ),
        }
    }
}

/// Panics unless `check` succeeds every time that it is tried during `period`. Within it,
/// [`eventually`] and its like try only once.
#[track_caller]
pub fn holds_for<T>(period: Duration, what: &str, mut check: impl FnMut() -> Result<T>) {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= period;
        let was_holding = IS_HOLDING.replace(true);
        let outcome = check();
        IS_HOLDING.set(was_holding);
        if let Err(error) = outcome {
            panic!("after {:?} it no longer held that {what}: {error:#}", start.elapsed());
        }
        if last {
            return;
        }
        sleep(Duration::from_millis(200));
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    #[should_panic(expected = "it no longer held that the answer comes")]
    fn a_retry_cannot_hide_a_passing_fault_from_holds_for() {
        let mut answers = [None, Some(1)].into_iter();
        holds_for(Duration::ZERO, "all is well", || {
            Ok(eventually("the answer comes", || answers.next().flatten().context("none")))
        });
    }
}
