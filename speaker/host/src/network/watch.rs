//! Keeps a [`Network`] up to date.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::Network;
use super::inventory::Inventory;
use crate::Exclusions;
use crate::netlink::{Message, Subscription, Table, dump};

impl Network {
    /// Reads the network, and follows it and the exclusions until the receiver is dropped.
    ///
    /// That happens on a thread of its own, since a dump can wait long for the kernel's lock.
    pub fn watch(mut exclusions: watch::Receiver<Exclusions>) -> io::Result<watch::Receiver<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let start = {
            let _context = runtime.enter();
            Reader::open()
        };
        let start = start.and_then(|mut reader| {
            let network = reader.read(&exclusions.borrow_and_update().clone())?;
            Ok((reader, network))
        });
        let (reader, network) = match start {
            Ok(start) => start,
            Err(error) => {
                // Dropping a runtime blocks, which tokio forbids inside the caller's.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (sender, receiver) = watch::channel(network);
        let follow = move || runtime.block_on(reader.follow(exclusions, sender));
        std::thread::Builder::new().name("network".into()).spawn(follow)?;
        Ok(receiver)
    }
}

struct Reader {
    subscription: Subscription,
    /// None at first, and after notifications were lost.
    inventory: Option<Inventory>,
    /// How many links there was no room for.
    left_out: usize,
}

impl Reader {
    fn open() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE;
        Ok(Self { subscription: Subscription::open(groups)?, inventory: None, left_out: 0 })
    }

    async fn follow(
        mut self,
        mut exclusions: watch::Receiver<Exclusions>,
        sender: watch::Sender<Network>,
    ) {
        loop {
            tokio::select! {
                news = self.subscription.next() => {
                    if news.as_ref().is_ok_and(Vec::is_empty) {
                        continue;
                    }
                    self.note(news);
                }
                Ok(()) = exclusions.changed() => {}
                () = sleep(RETRY), if self.inventory.is_none() => {}
                () = sender.closed() => return,
            }
            let exclusions = exclusions.borrow_and_update().clone();
            match self.read(&exclusions) {
                Ok(new) => {
                    sender.send_if_modified(|known| std::mem::replace(known, new) != *known);
                }
                Err(error) => warn!("cannot read the network interfaces: {error}"),
            }
            sleep(SHORTEST_INTERVAL).await;
        }
    }

    fn note(&mut self, news: io::Result<Vec<Message>>) {
        match (news, &mut self.inventory) {
            (Ok(messages), Some(inventory)) => {
                messages.into_iter().for_each(|message| inventory.handle_message(message));
            }
            _ => self.inventory = None,
        }
    }

    fn read(&mut self, exclusions: &Exclusions) -> io::Result<Network> {
        let mut inventory = match self.inventory.take() {
            Some(inventory) => inventory,
            None => self.read_all()?,
        };
        if inventory.routes_are_stale() {
            inventory.set_routes(dump(Table::Routes)?);
        }
        let (network, left_out) = inventory.network(exclusions);
        self.inventory = Some(inventory);
        if std::mem::replace(&mut self.left_out, left_out.len()) == 0
            && let Some(first) = left_out.first()
        {
            warn!(
                "this node has too many interfaces, so {} of them do not answer, from {} on; list \
                 those that should in an L2Advertisement's `interfaces`, or exclude others",
                left_out.len(),
                first.name
            );
        }
        Ok(network)
    }

    /// What changes during the dumps is queued, and is applied after them.
    fn read_all(&mut self) -> io::Result<Inventory> {
        // Whatever is queued or lost by now, the dumps are newer.
        let _ = self.subscription.take();
        let mut inventory = Inventory::default();
        for table in [Table::Interfaces, Table::Addresses] {
            dump(table)?.into_iter().for_each(|message| inventory.handle_message(message));
        }
        inventory.set_routes(dump(Table::Routes)?);
        Ok(inventory)
    }
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);
