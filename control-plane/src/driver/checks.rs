//! Fetches `--health-url` again and again.

use std::time::Instant;

use lodestone_process::{Url, get};
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use crate::health::{Failure, PATIENCE, PERIOD, judge};

/// When a check began, and its result.
type Check = (Instant, Result<(), Failure>);

/// The checks end when this is dropped.
pub(super) struct Checks(mpsc::Receiver<Check>);

impl Checks {
    pub(super) fn start(url: Url) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            while !sender.is_closed() {
                let began = Instant::now();
                let page = get(&url, PATIENCE).await.map_err(Failure::from);
                let _ = sender.send((began, page.and_then(|page| judge(page.status)))).await;
                sleep_until((began + PERIOD).into()).await;
            }
        });
        Self(receiver)
    }

    /// Cancel safe.
    pub(super) async fn next(&mut self) -> Check {
        self.0.recv().await.expect("the task runs while its receiver lives")
    }
}
