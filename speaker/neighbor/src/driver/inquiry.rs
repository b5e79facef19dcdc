//! Asks a link who has an address, as a client would.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use lodestone_host::{Link, Mac};
use tokio::time::timeout;

use super::Driver;
use crate::packet;

/// Sends up to three questions for `address` alone, and returns the MACs that answer the first
/// that is answered. It needs NET_RAW.
pub async fn who_has(link: &Link, address: IpAddr) -> io::Result<BTreeSet<Mac>> {
    let question = packet::question(link, address, None)
        .ok_or_else(|| io::Error::other("the interface has no link-local address"))?;
    let (mut driver, mut macs) = (Driver::default(), BTreeSet::new());
    driver.open(link.index)?;
    for _ in 0..QUESTIONS {
        driver.send(link.index, &question)?;
        let listen = async {
            loop {
                poll_fn(|context| driver.poll_readable(context)).await;
                driver.receive(|_, frame| {
                    let answer = frame.assertion.filter(|it| frame.is_reply && it.0 == address);
                    macs.extend(answer.map(|(_, mac)| mac));
                });
                tokio::task::yield_now().await;
            }
        };
        let _: Result<(), _> = timeout(PATIENCE, listen).await;
        if !macs.is_empty() {
            break;
        }
    }
    Ok(macs)
}

const QUESTIONS: usize = 3;
const PATIENCE: Duration = Duration::from_millis(500);
