//! The judge in a cluster on virtual time. Each guard meets the fault that it is for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use lodestone_runtime::Probe;

use crate::dead_nodes::endpoints::Findings;
use crate::dead_nodes::judge::{Action, Guard, Judge, Node, TIMEOUT, Verdict};

use crate::dead_nodes::record::Record;

const STEP: Duration = Duration::from_millis(10);

struct World {
    judge: Judge,
    start: Instant,
    now: Instant,
    /// Nodes that are not listed answer.
    faults: BTreeMap<String, Probe>,
    loss: f64,
    random: StdRng,
    probes: Vec<(String, Instant, Probe)>,
    sent: usize,
    record: Record,
    /// The API server is slow to take a mark.
    is_slow: bool,
    marked: Vec<Verdict>,
    others: Vec<Action>,
}

impl World {
    fn new(size: usize) -> Self {
        Self::with_faults(size, &[])
    }

    /// The nodes `n1`, `n2` and so on, ten seconds after the replica's start.
    fn with_faults(size: usize, silent: &[&str]) -> Self {
        let now = Instant::now();
        let mut world = Self {
            judge: Judge::on(Some("home".into())),
            start: now,
            now,
            faults: BTreeMap::new(),
            loss: 0.0,
            random: StdRng::seed_from_u64(0),
            probes: Vec::new(),
            sent: 0,
            record: Record::default(),
            is_slow: false,
            marked: Vec::new(),
            others: Vec::new(),
        };
        (1..=size).for_each(|number| world.set_ready(&format!("n{number}"), true));
        world.judge.handle_currency(true, now);
        world.silence(silent);
        world.run(10_000);
        world
    }

    fn set_ready(&mut self, node: &str, is_ready: bool) {
        let kubelet = Some(([192, 0, 2, 1], 10250).into());
        self.judge.handle_node(node, Some(Node { kubelet, is_ready }), self.now);
    }

    fn silence(&mut self, nodes: &[&str]) {
        self.faults = nodes.iter().map(|node| (node.to_string(), Probe::Silent)).collect();
    }

    fn report(&mut self, speaker: &str, down: &[&str]) {
        let down = Some(down.iter().map(|node| node.to_string()).collect());
        self.judge.handle_report(&format!("speaker-{speaker}"), down, self.now);
    }

    /// The nodes go silent, and `n1` reports that a second later.
    fn unplug(&mut self, nodes: &[&str]) {
        self.silence(nodes);
        self.run(1000);
        self.report("n1", nodes);
    }

    fn replug(&mut self) {
        self.silence(&[]);
        self.report("n1", &[]);
    }

    fn run(&mut self, milliseconds: u64) {
        let end = self.now + Duration::from_millis(milliseconds);
        while self.now < end {
            self.now += STEP;
            let now = self.now;
            let is_over = |(_, began, outcome): &mut (_, Instant, _)| {
                *outcome != Probe::Silent || *began + TIMEOUT <= now
            };
            for (node, began, outcome) in self.probes.extract_if(.., is_over) {
                self.judge.handle_probe(&node, began, outcome);
            }
            if self.judge.poll_timeout().is_some_and(|due| due <= now) {
                self.judge.handle_timeout(now);
            }
            while let Some(action) = self.judge.poll_action() {
                self.carry_out(action);
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        let (now, time) = (self.now, Timestamp::UNIX_EPOCH + (self.now - self.start));
        match action {
            Action::Probe(node, _) => {
                let fault = self.random.random_bool(self.loss).then_some(Probe::Silent);
                let outcome = fault.or(self.faults.get(&node).copied());
                self.probes.push((node, now, outcome.unwrap_or(Probe::Answered)));
                self.sent += 1;
            }
            Action::Read(node) => self.judge.handle_done(&node, Some(Findings::new()), now),
            Action::Mark(verdict, _) => {
                assert!(self.record.claim(&verdict.node, time));
                self.judge.handle_marks(self.record.marks(time, now), now);
                if !self.is_slow {
                    self.judge.handle_done(&verdict.node, None, now);
                }
                self.marked.push(verdict);
            }
            Action::Undo(ref node) => {
                assert!(self.record.claim_undoing(node));
                self.judge.handle_marks(self.record.marks(time, now), now);
                self.judge.handle_done(node, None, now);
                self.others.push(action);
            }
            Action::Cancel(_) | Action::Spare(..) => self.others.push(action),
        }
    }

    #[track_caller]
    fn assert_spares(&mut self, node: &str, guard: Guard) {
        let marked = self.marked.len();
        self.run(40_000);
        assert_eq!(self.marked[marked..], []);
        assert!(self.others.contains(&Action::Spare(node.into(), guard)), "{:?}", self.others);
    }
}

#[test]
fn a_node_is_marked_after_three_seconds_and_no_sooner() {
    for (size, outcome) in [(3, Probe::Silent), (3, Probe::Refused), (500, Probe::Silent)] {
        let mut world = World::new(size);
        world.unplug(&["n2"]);
        world.faults.insert("n2".into(), outcome);
        world.run(1990);
        assert_eq!(world.marked, []);
        world.run(60);
        let (node, accuser, down) = ("n2".into(), "n1".into(), ["n2".into()].into());
        let is_refusing = outcome == Probe::Refused;
        assert_eq!(world.marked, [Verdict { node, accuser, is_refusing, down }]);
    }
}

#[test]
fn a_pause_is_spared_however_long_its_report_stays() {
    let mut world = World::new(3);
    world.unplug(&["n2"]);
    world.run(1700);
    for wait in (0..20).map(|round| 3000 + 110 * round) {
        world.silence(&[]);
        world.run(wait);
        world.silence(&["n2"]);
        world.run(2700);
    }
    assert_eq!(world.marked, []);
    world.run(1400);
    assert_eq!(world.marked.len(), 1, "a report that stays does not hide a death");
}

#[test]
fn a_liar_neither_marks_a_node_nor_protects_one_even_under_loss() {
    for seed in 0..10 {
        let mut world = World::new(5);
        (world.random, world.loss) = (StdRng::seed_from_u64(seed), 0.1);
        world.report("n3", &["n1", "n2", "n3", "n4", "n5", "absent"]);
        world.run(300_000);
        assert_eq!(world.marked, []);
        world.loss = 0.0;
        world.unplug(&["n2"]);
        world.run(3100);
        assert_eq!(world.marked.len(), 1);
    }
}

#[test]
fn two_nodes_that_report_each_other_are_spared_until_a_third_reports_one() {
    let mut world = World::new(3);
    world.unplug(&["n2"]);
    world.report("n2", &["n1"]);
    world.run(30_000);
    assert_eq!(world.marked, []);
    world.report("n3", &["n2"]);
    world.run(3100);
    assert_eq!(world.marked.len(), 1);
}

#[test]
fn the_speaker_beside_the_replica_is_no_second_opinion() {
    let mut world = World::new(3);
    world.set_ready("home", true);
    world.run(10_000);
    world.silence(&["n2"]);
    world.report("home", &["n2"]);
    world.assert_spares("n2", Guard::OnePath);
    world.report("n3", &["n2"]);
    world.run(3100);
    assert_eq!(world.marked.len(), 1);
}

#[test]
fn a_failing_probe_is_not_enough() {
    let mut world = World::new(3);
    world.silence(&["n2"]);
    world.report("n2", &["n2"]);
    world.run(120_000);
    assert_eq!(world.marked, []);
}

#[test]
fn a_probe_that_never_worked_or_has_long_failed_says_nothing() {
    let mut firewalled_later = World::new(3);
    firewalled_later.silence(&["n2"]);
    firewalled_later.run(180_000);
    for mut world in [World::with_faults(3, &["n2"]), firewalled_later] {
        world.unplug(&["n2"]);
        world.assert_spares("n2", Guard::NeverAnswered);
    }
}

#[test]
fn nothing_is_done_when_half_of_the_nodes_seem_down() {
    for (size, dead) in [(2, &["n2"][..]), (3, &["n2", "n3"]), (4, &["n2", "n3"])] {
        let mut world = World::new(size);
        world.unplug(dead);
        world.assert_spares("n2", Guard::NoMajority);
    }
    let mut world = World::new(4);
    world.set_ready("n4", false);
    world.unplug(&["n2"]);
    world.assert_spares("n2", Guard::NoMajority);
}

#[test]
fn two_dead_nodes_of_five_are_marked_and_neither_counts_on_the_other() {
    let mut world = World::new(5);
    world.unplug(&["n2", "n3"]);
    world.run(2100);
    let both = BTreeSet::from(["n2".to_owned(), "n3".to_owned()]);
    assert_eq!(Vec::from_iter(world.marked.iter().map(|it| &it.down)), [&both, &both]);
}

#[test]
fn a_replica_on_the_small_side_does_nothing_then_or_as_the_partition_heals() {
    for size in [5, 200] {
        let mut world = World::new(size);
        let far = Vec::from_iter((2..=size * 4 / 5).map(|number| format!("n{number}")));
        world.silence(&Vec::from_iter(far.iter().map(String::as_str)));
        // A speaker watches only its neighbours.
        world.report("n1", &["n2"]);
        world.assert_spares("n2", Guard::NoMajority);
        world.silence(&["n2"]);
        world.run(1000);
        world.silence(&[]);
        world.run(5000);
        assert_eq!(world.marked, []);
    }
}

#[test]
fn the_report_of_a_dead_speaker_does_not_count() {
    let mut world = World::new(7);
    world.report("n3", &["n2"]);
    world.silence(&["n2", "n3"]);
    world.assert_spares("n2", Guard::NoAccuser);
    world.set_ready("n3", false);
    world.run(10_000);
    assert_eq!(world.marked, []);
}

#[test]
fn stale_caches_decide_nothing() {
    let mut world = World::new(3);
    world.judge.handle_currency(false, world.now);
    world.unplug(&["n2"]);
    world.assert_spares("n2", Guard::Stale);
}

#[test]
fn a_replica_that_was_frozen_does_not_count_that_time() {
    let mut world = World::new(3);
    world.unplug(&["n2"]);
    world.run(1300);
    world.silence(&[]);
    world.now += Duration::from_secs(2);
    world.run(5000);
    assert_eq!(world.marked, []);
}

#[test]
fn a_mark_is_undone_once_and_not_repeated_for_ten_minutes() {
    let mut world = World::new(3);
    world.unplug(&["n2"]);
    world.run(10_000);
    world.others.clear();
    world.replug();
    world.run(1100);
    assert_eq!(world.others, [Action::Undo("n2".into())]);
    world.run(540_000);
    assert_eq!(world.others.len(), 1);
    world.unplug(&["n2"]);
    world.assert_spares("n2", Guard::Marked);
    world.run(15_000);
    assert_eq!(world.marked.len(), 2);
}

#[test]
fn nothing_is_undone_against_the_node_controller() {
    let mut world = World::new(3);
    world.unplug(&["n2"]);
    world.run(10_000);
    world.others.clear();
    world.set_ready("n2", false);
    world.replug();
    world.run(10_000);
    assert_eq!(world.others, []);
}

#[test]
fn slow_writes_stop_when_the_node_answers() {
    let mut world = World::new(3);
    world.is_slow = true;
    world.unplug(&["n2"]);
    world.run(5000);
    assert_eq!((world.marked.len(), world.others.len()), (1, 0));
    world.silence(&[]);
    world.run(220);
    assert_eq!(world.others, [Action::Cancel("n2".into())]);
}

#[test]
fn an_idle_cluster_costs_a_probe_a_minute_for_each_node() {
    let mut world = World::new(100);
    assert_eq!((world.sent, world.judge.answering(world.now)), (100, 100));
    world.run(120_000);
    assert_eq!(world.sent, 300);
}

#[test]
fn the_record_survives_its_text_and_a_clock_that_was_wrong() {
    let (mut record, mut annotations) = (Record::default(), BTreeMap::new());
    let minute = |count: u64| Timestamp::UNIX_EPOCH + Duration::from_mins(count);
    assert!(record.claim("a", minute(100)) && record.claim("b", minute(100)));
    record.write(&mut annotations);
    let mut record = Record::read(&annotations);
    assert!(!record.claim("a", minute(109)) && !record.claim("a", minute(99)));
    assert!(record.claim_undoing("a") && !record.claim_undoing("a"));
    assert!(record.clone().claim("a", minute(111)) && record.claim("a", minute(0)));
    assert!(!record.claim_undoing("b"), "old entries go");
}
