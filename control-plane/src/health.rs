//! Whether this node's API server can serve, by the checks of `--health-url`.
//!
//! A node stops being fit at its first failure, and becomes unable only later. It is fit again only
//! after a run of passes. So when a fault comes to all servers, or leaves them, no holder is unable
//! while another node still looks fit, or already does.

use std::time::{Duration, Instant};

use http::StatusCode;
use lodestone_mesh::Fitness;
use lodestone_process::GetError;

/// The time between the starts of two checks, unless the first takes longer.
pub(crate) const PERIOD: Duration = Duration::from_millis(500);
/// How long a check waits for its connection, and again for the answer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the answer is {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Get(#[from] GetError),
}

#[derive(Default)]
pub(crate) struct Health {
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Unchecked,
    Failing {
        latest: Failure,
        is_unable: bool,
        unable_at: Instant,
    },
    Recovering {
        until: Instant,
    },
    Fit,
}

/// A server that refuses anonymous requests shows by that refusal that it runs.
pub(crate) fn judge(status: StatusCode) -> Result<(), Failure> {
    match status.as_u16() {
        200..=399 | 401 | 403 => Ok(()),
        _ => Err(Failure::Status(status)),
    }
}

impl Health {
    pub(crate) fn handle_check(
        &mut self,
        began: Instant,
        result: Result<(), Failure>,
        now: Instant,
    ) {
        self.state = match (result, &self.state) {
            (Ok(()), State::Failing { is_unable: true, .. }) => {
                State::Recovering { until: now + RECOVERY }
            }
            (Ok(()), State::Failing { .. }) => State::Recovering { until: now + SHORT_RECOVERY },
            (Ok(()), &State::Recovering { until }) if now < until => return,
            (Ok(()), _) => State::Fit,
            (Err(latest), state) => {
                let mut unable_at = began + latest.tolerance();
                if let &State::Failing { unable_at: earlier, .. } = state {
                    unable_at = unable_at.min(earlier);
                }
                // A check that ends just short of the time must not cost another period.
                State::Failing { latest, is_unable: now + PERIOD / 4 >= unable_at, unable_at }
            }
        };
    }

    pub(crate) fn fitness(&self) -> Fitness {
        match self.state {
            State::Fit => Fitness::Fit,
            State::Failing { is_unable: true, .. } => Fitness::Unable,
            State::Unchecked | State::Failing { .. } | State::Recovering { .. } => Fitness::Unfit,
        }
    }

    /// The latest failure, once they have lasted.
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match &self.state {
            State::Failing { latest, is_unable: true, .. } => Some(latest),
            _ => None,
        }
    }
}

impl Failure {
    /// How long checks may go on failing after this one began.
    fn tolerance(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Get(GetError::Refused) => 1,
            Self::Get(GetError::Failed(_)) | Self::Status(_) => 2,
            // An API server asks etcd once a second, waits 2 s, and meanwhile repeats its last
            // answer. So another node may pass for more than 3 s after etcd has stopped.
            Self::Get(GetError::Slow) => 5,
        })
    }
}

const RECOVERY: Duration = Duration::from_secs(5);
/// After failures that did not last, such as those while etcd elects a leader.
const SHORT_RECOVERY: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a letter for each check, and gives one for the fitness after it.
    fn follow(checks: &str) -> String {
        let (mut health, mut began) = (Health::default(), Instant::now());
        let step = |check| {
            let (result, took) = match check {
                '.' => (judge(StatusCode::OK), Duration::ZERO),
                'a' => (judge(StatusCode::UNAUTHORIZED), Duration::ZERO),
                'e' => (judge(StatusCode::INTERNAL_SERVER_ERROR), Duration::ZERO),
                'r' => (Err(GetError::Refused.into()), Duration::ZERO),
                _ => (Err(GetError::Slow.into()), PATIENCE),
            };
            health.handle_check(began, result, began + took);
            began += took.max(PERIOD);
            match health.fitness() {
                Fitness::Fit => '+',
                Fitness::Unfit => '?',
                Fitness::Unable => '-',
            }
        };
        checks.chars().map(step).collect()
    }

    #[test]
    fn a_dead_server_is_given_up_soonest_and_a_slow_one_last() {
        assert_eq!(follow(".rrr"), "+??-");
        assert_eq!(follow(".eeeee"), "+????-");
        assert_eq!(follow(".sssss"), "+????-");
        assert_eq!(follow(".srrr"), "+???-");
    }

    #[test]
    fn one_pass_keeps_the_address_and_a_run_of_them_wins_it() {
        assert_eq!(follow(".s....."), "+?????+");
        assert_eq!(follow("eeee.eeee"), "?????????");
        assert_eq!(follow("rrr..........."), "??-??????????+");
    }

    #[test]
    fn a_server_that_refuses_anonymous_requests_lives() {
        assert_eq!(follow("aarrr"), "++??-");
        assert!(judge(StatusCode::FORBIDDEN).is_ok() && judge(StatusCode::NOT_FOUND).is_err());
    }
}
