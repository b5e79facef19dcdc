use std::time::Duration;

use lodestone_mesh::Input;
use serde_json::json;

use super::*;
use crate::debounce::DELAY;
use crate::testing::{add, cluster, key, l2};

struct Bench {
    cluster: Cluster,
    plan: Plan,
    reporter: Reporter,
    start: Instant,
}

impl Bench {
    /// The speaker of node `a`, and the Service `web`.
    fn new() -> Self {
        let mut cluster = cluster(&[l2("all", json!({}))]);
        add(&mut cluster, "web", &["192.0.2.1"], &["a", "b"]);
        let reporter = Reporter::new("a".into());
        let mut bench = Self { cluster, plan: Plan::default(), reporter, start: Instant::now() };
        bench.commit();
        bench
    }

    fn commit(&mut self) {
        let changes = self.cluster.commit();
        self.reporter.handle_nodes(&self.cluster, &changes.nodes);
        self.reporter.handle_services(self.plan.update(&self.cluster, &changes).services);
    }

    fn decide(&mut self, outcome: Outcome) -> Vec<Action> {
        self.reporter.handle_outcome(&self.plan, [192, 0, 2, 1].into(), outcome);
        self.actions(Duration::ZERO)
    }

    fn actions(&mut self, elapsed: Duration) -> Vec<Action> {
        let (now, clock) = (self.start + elapsed, Timestamp::from_second(1000).unwrap());
        std::iter::from_fn(|| self.reporter.poll_action(&self.cluster, &self.plan, now, clock))
            .collect()
    }
}

fn taken_from_b() -> Claim {
    let (holder, previous) = (NodeId::of("a"), Some(NodeId::of("b")));
    Claim { term: 2, provisional: 0, holder, released: false, previous, cause: Cause::NodeDown }
}

const MAC: Mac = Mac([2; 6]);

#[test]
fn a_takeover_is_told_once_and_its_status_gives_the_claim_back_after_a_restart() {
    let actions = Bench::new().decide(Outcome::Here(taken_from_b(), MAC, None));
    let [Action::CountFailover, Action::Publish { status, has_arrived: true, .. }] = &actions[..]
    else {
        panic!("{actions:?}");
    };
    let claim = Input::Claim(status.addresses[0], taken_from_b());
    assert_eq!(status::claims(status, &status.addresses), [claim]);

    let mut restarted = Bench::new();
    let status = Box::new(Announcement { since: Some(Timestamp::UNIX_EPOCH), ..*status.clone() });
    restarted.reporter.handle_status(key("web"), Some(&status), restarted.start);
    let unchanged = Action::Publish { service: key("web"), status, has_arrived: false };
    assert_eq!(restarted.decide(Outcome::Here(taken_from_b(), MAC, None)), [unchanged]);
}

#[test]
fn a_motive_is_told_beside_a_cause_that_the_first_release_reads_and_outlives_a_restart() {
    let claim = Claim { cause: Cause::Rebalanced, ..taken_from_b() };
    let actions = Bench::new().decide(Outcome::Here(claim, MAC, Some(Motive::Cordon)));
    let [Action::Publish { status, .. }] = &actions[..] else { panic!("{actions:?}") };
    let written = json!(status);
    assert_eq!([&written["cause"], &written["motive"]], ["Rebalanced", "Cordon"]);
    assert_eq!(status.why().to_string(), "the previous node was cordoned");

    let mut restarted = Bench::new();
    restarted.reporter.handle_status(key("web"), Some(status), restarted.start);
    let unchanged =
        Action::Publish { service: key("web"), status: status.clone(), has_arrived: false };
    assert_eq!(restarted.decide(Outcome::Here(claim, MAC, None)), [unchanged]);
}

#[test]
fn a_status_is_left_only_for_a_successor() {
    for (outcome, has_successor) in
        [(Outcome::Elsewhere, true), (Outcome::Stranded(Stranded::NoInterface), false)]
    {
        let mut bench = Bench::new();
        bench.decide(Outcome::Here(taken_from_b(), MAC, None));
        assert_eq!(
            bench.decide(outcome),
            [Action::Withdraw { service: key("web"), has_successor }]
        );
        assert_eq!(bench.reporter.take_stranded_changes().is_empty(), has_successor);
    }
}

#[test]
fn only_the_coordinator_deletes_a_status_that_nobody_stands_behind_and_not_at_once() {
    let mut bench = Bench::new();
    for service in ["web", "gone"] {
        bench.reporter.handle_status(key(service), Some(&Announcement::default()), bench.start);
    }
    assert_eq!(bench.actions(DELAY), []);
    bench.reporter.handle_coordination(true, bench.start);
    assert_eq!(bench.actions(DELAY / 2), []);
    assert_eq!(bench.actions(DELAY), [Action::Evict(key("gone"))]);

    bench.cluster.set_service(key("web"), None);
    bench.commit();
    assert_eq!(bench.actions(DELAY), []);
    assert_eq!(bench.actions(DELAY * 2), [Action::Evict(key("web"))]);
}
