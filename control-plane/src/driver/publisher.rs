//! Shows a member's status: in the log as it changes, at `/status`, and as metrics.

use std::future::ready;
use std::net::Ipv4Addr;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use lodestone_process::Metrics;
use lodestone_process::server::{Pages, everywhere, exchange, listen};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::HTTP_PORT;
use crate::status::{Problem, Reason, State, Status};

type Gauges = Family<[(&'static str, String); 1], Gauge>;

pub(super) struct Publisher {
    status: watch::Sender<Status>,
    holder: Gauges,
    takeovers: Counter,
    members: Gauge,
    healthy_members: Gauge,
    problems: Gauges,
}

impl Publisher {
    pub(super) async fn start(port: Option<u16>) -> Self {
        let metrics = Metrics::default();
        let gauge = |name, help| metrics.register(name, help, Gauge::default());
        let gauges = |name, help| metrics.register(name, help, Gauges::default());
        let (status, receiver) = watch::channel(Status::default());
        let publisher = Self {
            status,
            holder: gauges("lodestone_control_plane_holder", "1 while this node holds the address"),
            takeovers: metrics.register(
                "lodestone_control_plane_takeovers",
                "Times that this node has become the holder",
                Counter::default(),
            ),
            members: gauge("lodestone_control_plane_members", "Members that are up"),
            healthy_members: gauge(
                "lodestone_control_plane_healthy_members",
                "Members that are up, and whose API server passes its checks",
            ),
            problems: gauges("lodestone_control_plane_problems", "Problems that this member sees"),
        };
        serve(port, Pages { health: None, metrics: Some(metrics) }, receiver).await;
        publisher
    }

    pub(super) fn publish(&self, new: Status) {
        if *self.status.borrow() == new {
            return;
        }
        let old = self.status.send_replace(new.clone());
        log_changes(&old, &new);
        self.takeovers.inc_by((old.held_here.is_empty() && !new.held_here.is_empty()).into());
        for address in &new.addresses {
            let is_held = new.held_here.contains(address);
            self.holder.get_or_create(&[("ip", address.to_string())]).set(is_held.into());
        }
        let up = new.members.iter().filter(|member| member.state == State::Up);
        self.healthy_members.set(up.clone().filter(|it| it.healthy == Some(true)).count() as i64);
        self.members.set(up.count() as i64);
        for reason in Reason::ALL {
            let count = new.problems.iter().filter(|problem| problem.reason == reason).count();
            self.problems.get_or_create(&[("reason", format!("{reason:?}"))]).set(count as i64);
        }
    }
}

async fn serve(port: Option<u16>, pages: Pages, status: watch::Receiver<Status>) {
    let addresses = match port {
        Some(0) => return,
        Some(port) => everywhere(port).to_vec(),
        None => vec![(Ipv4Addr::LOCALHOST, HTTP_PORT).into()],
    };
    let listening = listen(&addresses, move |stream, _| {
        let (pages, status) = (pages.clone(), status.clone());
        exchange(stream, move |request| match request.uri().path() {
            "/status" => ready(json(&status.borrow())),
            path => ready(pages.answer(path)),
        })
    });
    if let Err(error) = listening.await {
        error!("{error} with --http-port; going on without a status and metrics");
    }
}

fn json(status: &Status) -> Response<String> {
    let mut response = Response::new(serde_json::to_string(status).expect("its keys are text"));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn log_changes(old: &Status, new: &Status) {
    for member in new.members.iter().filter(|it| !old.members.contains(it) && it.state == State::Up)
    {
        let Some(healthy) = member.healthy else { continue };
        info!(member = %member.address, name = member.name, healthy, "a member is up");
    }
    if let Some(holder) = new.holder.filter(|_| new.holder != old.holder) {
        info!(%holder, "the address has a new holder");
    }
    if new.held_here != old.held_here {
        info!(addresses = ?new.held_here, "this node's addresses have changed");
    }
    // A server that waits for etcd fails in two ways, in turn.
    let is_known = |problem: &Problem| {
        let is_unhealthy = |it: &Problem| it.reason == Reason::Unhealthy;
        old.problems.iter().any(|it| it == problem || is_unhealthy(it) && is_unhealthy(problem))
    };
    for problem in new.problems.iter().filter(|problem| !is_known(problem)) {
        warn!(reason = ?problem.reason, "{}", problem.message);
    }
    if new.problems.is_empty() && !old.problems.is_empty() {
        info!("no problem is left");
    }
}
