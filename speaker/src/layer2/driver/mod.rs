//! The thread that has the sockets and the clock, and joins the election to the responder.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

mod filters;
mod knocks;
mod node;
mod store;

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use lodestone_crds::reports;
use lodestone_crds::reports::layer2::{Conflict, Link};
use lodestone_host::Network;
use lodestone_mesh::{Input, NodeId, Outcome, Summary};
use lodestone_neighbor::Traffic;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tracing::info;

use self::node::Node;
pub(super) use self::store::Interfaces;
use self::store::{Setup, Store};
use super::Options;
use crate::announcer::Departure;
use crate::rules::Surroundings;

/// What the thread is told.
pub(super) enum Command {
    Input(Input),
    Key(Vec<u8>),
    Interfaces(Interfaces),
    ApiAnswered {
        is_working: bool,
    },
    /// The thread ends once the others know.
    Depart(Departure),
}

/// What the thread tells.
pub(crate) enum Report {
    Outcome(IpAddr, Outcome),
    Summary(Summary),
    Dead(Vec<Arc<str>>),
    /// Those that carry something, and the names of those that do not.
    Links(Vec<Link>, Vec<String>),
    Network(reports::Network),
    ConflictBegan(Conflict),
    ConflictEnded(IpAddr),
    /// Why the speakers' port cannot be bound, or `None` once it is.
    PortFault(Option<String>),
    ProbeApi,
}

/// The daemon's ends of the channels to the thread.
pub(super) struct Handle {
    /// The first batch with inputs must be complete: it replaces whatever was resumed.
    pub commands: mpsc::UnboundedSender<Vec<Command>>,
    /// It closes when the thread ends.
    pub reports: mpsc::UnboundedReceiver<io::Result<Vec<Report>>>,
}

/// `surroundings` follows the links and the peers, once the peers have had time to be heard.
pub(super) fn spawn(
    me: NodeId,
    options: Options,
    traffic: Traffic,
    surroundings: watch::Sender<Option<Surroundings>>,
) -> io::Result<Handle> {
    let (commands, inbox) = mpsc::unbounded_channel();
    let (outbox, reports) = mpsc::unbounded_channel();
    std::thread::Builder::new().name("layer2".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let run = run(me, options, traffic, surroundings, inbox, &outbox);
        let result = runtime.map(|runtime| (runtime.block_on(run), runtime.shutdown_background()));
        if let Err(error) | Ok((Err(error), ())) = result {
            // Nobody listens only when the daemon is ending.
            let _ = outbox.send(Err(error));
        }
    })?;
    Ok(Handle { commands, reports })
}

async fn run(
    me: NodeId,
    options: Options,
    traffic: Traffic,
    surroundings: watch::Sender<Option<Surroundings>>,
    mut inbox: mpsc::UnboundedReceiver<Vec<Command>>,
    outbox: &mpsc::UnboundedSender<io::Result<Vec<Report>>>,
) -> io::Result<()> {
    let saved = options.state_dir.as_deref().and_then(Store::load);
    let mut is_resumed = saved.is_some();
    let first = match saved {
        Some((Setup { key, interfaces }, inputs)) => {
            info!("resuming from the state that the last speaker on this node saved");
            let setup = key.map(Command::Key).into_iter().chain([Command::Interfaces(interfaces)]);
            setup.chain(inputs.into_iter().map(Command::Input)).collect()
        }
        None => match inbox.recv().await {
            Some(commands) => commands,
            None => return Ok(()),
        },
    };
    let interfaces = first.iter().rev().find_map(|command| match command {
        Command::Interfaces(interfaces) => Some(interfaces.to_exclusions()),
        _ => None,
    });
    let (exclusions, excluded) = watch::channel(interfaces.unwrap_or_default());
    let mut network = Network::watch(excluded)?;
    let mut node = Node::new(me, &options, traffic, exclusions, surroundings, Instant::now());
    node.handle_commands(first, Instant::now());
    let take_network = |node: &mut Node, network: Network| {
        let report =
            reports::Network::new(&network.next_hops, &network.subnets, &network.addresses);
        let _ = outbox.send(Ok(vec![Report::Network(report)]));
        node.handle_network(network, Instant::now());
    };
    take_network(&mut node, network.borrow_and_update().clone());

    if is_resumed {
        let _ = outbox.send(Ok(vec![Report::ProbeApi]));
    }

    let mut timer = std::pin::pin!(sleep_until(Instant::now().into()));
    while let Some(deadline) = node.advance(Instant::now()) {
        let reports = node.take_reports();
        if !reports.is_empty() {
            let _ = outbox.send(Ok(reports));
        }
        if timer.deadline() != deadline.into() || timer.is_elapsed() {
            timer.as_mut().reset(deadline.into());
        }
        tokio::select! {
            biased;
            commands = inbox.recv() => {
                let Some(mut commands) = commands else { break };
                if is_resumed && commands.iter().any(|it| matches!(it, Command::Input(_))) {
                    is_resumed = false;
                    node.forget_all_but(&commands, Instant::now());
                }
                // What was saved may be outdated, and the statuses will soon tell (C4).
                if is_resumed && commands.iter().any(|it| matches!(it, Command::ApiAnswered { is_working: true })) {
                    commands.push(Command::Input(Input::ReadingStore(true)));
                }
                node.handle_commands(commands, Instant::now());
            }
            Ok(()) = network.changed() => {
                take_network(&mut node, network.borrow_and_update().clone());
            }
            () = poll_fn(|context| node.poll_sockets(context)) => {}
            () = &mut timer => {}
            () = tokio::task::yield_now(), if deadline <= Instant::now() => {}
        }
        // A flood on one socket must not keep the runtime from noticing the others.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}
