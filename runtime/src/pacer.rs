//! Keeps reports out of the way of real work.
//!
//! When thousands of Services change at once, the API server's time belongs to the writes that give
//! them addresses. Events and status objects then trickle, and catch up when the burst is over.

use std::time::{Duration, Instant};

/// Counts the arrivals of work, to tell a burst.
#[derive(Debug, Default)]
pub struct Pacer {
    /// When the current count began, and the arrivals since.
    window: Option<(Instant, u32)>,
    burst_until: Option<Instant>,
}

impl Pacer {
    /// Counts one.
    pub fn arrived(&mut self, now: Instant) {
        let (start, count) =
            self.window.filter(|&(start, _)| now < start + WINDOW).unwrap_or((now, 0));
        self.window = Some((start, count + 1));
        if count >= BURST_ARRIVALS {
            self.burst_until = Some(now + 2 * WINDOW);
        }
    }

    /// How long to wait after a write, with `backlog` more to do.
    pub fn pause(&self, now: Instant, backlog: usize) -> Duration {
        if backlog > BURST_ARRIVALS as usize && self.is_in_burst(now) {
            TRICKLE
        } else {
            Duration::ZERO
        }
    }

    pub(crate) fn is_in_burst(&self, now: Instant) -> bool {
        self.burst_until.is_some_and(|end| now < end)
    }
}

const WINDOW: Duration = Duration::from_secs(1);
const BURST_ARRIVALS: u32 = 15;
const TRICKLE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_trickle_only_while_a_burst_lasts() {
        let start = Instant::now();
        let mut pacer = Pacer::default();
        for tick in 0..100 {
            pacer.arrived(start + Duration::from_millis(200) * tick);
        }
        let burst = start + Duration::from_secs(20);
        assert_eq!(pacer.pause(burst, 100), Duration::ZERO);
        (0..100).for_each(|_| pacer.arrived(burst));
        assert_eq!(pacer.pause(burst, 100), TRICKLE);
        assert_eq!(pacer.pause(burst, 3), Duration::ZERO);
        assert_eq!(pacer.pause(burst + 2 * WINDOW, 100), Duration::ZERO);
    }
}
