//! A seeded campaign of faults, judged by a checker that shares no code with Lodestone.
//!
//! Each round deals two faults under traffic and Service churn, ends them, and waits for the wire
//! and the router to agree with the API. Then it makes a planned move under open connections. The
//! seed fixes the faults and the churn, not their timing.

mod churn;
mod faults;
mod ledger;
mod moves;
mod settled;
mod usage;
mod world;

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use self::churn::Churn;
use self::faults::{Fault, Kind};
use self::ledger::Auditor;
use self::moves::Move;
use self::usage::Usage;
use crate::{Lab, Marks, Options, eventually_within};

/// Longer than it takes the daemons to give up on a silent connection, or Kubernetes to restart Pods.
const SETTLING: Duration = Duration::from_secs(180);

/// A cluster under test. Its methods panic when the checker finds a fault.
pub struct Campaign {
    auditor: Auditor,
    marks: Marks,
    /// The nodes whose Pods may be marked now.
    victims: Vec<&'static str>,
    churn: Churn,
    usage: Usage,
    random: StdRng,
    deck: Vec<Kind>,
    rounds: usize,
    start: Instant,
    lab: Lab,
}

impl Campaign {
    /// Starts a lab with Lodestone, a router and the first Services.
    pub fn start(seed: u64) -> Self {
        let lab = Lab::start(Options::nodes(3));
        world::set_up(&lab);
        let mut random = StdRng::seed_from_u64(seed);
        let campaign = Self {
            auditor: Auditor::start(&lab),
            marks: Marks::watch(&lab),
            victims: Vec::new(),
            churn: Churn::new(random.random()),
            usage: Usage::default(),
            random,
            deck: Vec::new(),
            rounds: 0,
            start: Instant::now(),
            lab,
        };
        campaign.settle();
        campaign
    }

    /// The lab that it runs in.
    pub fn lab(&self) -> &Lab {
        &self.lab
    }

    /// Runs rounds for a period, then checks that the daemons have not grown.
    pub fn run(&mut self, period: Duration) {
        let start = Instant::now();
        while start.elapsed() < period {
            // Now and then a fault outlasts the allocator's Lease.
            let seconds = if self.random.random_ratio(1, 5) { 20..35 } else { 2..8 };
            let length = Duration::from_secs(self.random.random_range(seconds));
            // A leak shows only in a process that lives long.
            self.round(length, start.elapsed() > period / 2);
            self.usage.sample(&self.lab);
        }
        println!("{}", self.usage);
        self.usage.check_flat().expect("the daemons stay flat");
    }

    /// Deals two faults for this long, waits for the cluster to settle, and makes a planned move.
    pub fn round(&mut self, length: Duration, spare_allocators: bool) {
        let mut faults = [(); 2].map(|()| self.draw(spare_allocators));
        // A new deck may start with the kind that ended the last.
        while !faults[0].goes_with(faults[1]) {
            faults[1] = self.draw(spare_allocators);
        }
        faults.sort_by_key(|fault| fault.kind);
        let (lab, churn) = (&self.lab, &mut self.churn);
        print!(
            "[{:4} s] {} and {} for {length:?}: ",
            self.start.elapsed().as_secs(),
            faults[0],
            faults[1]
        );
        // A round that fails must show its faults.
        std::io::Write::flush(&mut std::io::stdout()).expect("write to stdout");
        let probers = world::ANCHORS.map(|(_, client, address)| {
            lab.probe_every(Duration::from_millis(50), client, (address, 80))
        });

        // Or a right mark would hide the wrong ones of the next ten minutes.
        lab.forget_marks();
        let strikes = faults.map(|fault| fault.aim(lab));
        let struck = Instant::now();
        let lingering = thread::scope(|scope| {
            let (_churning, stopped) = mpsc::channel();
            scope.spawn(move || churn.run(lab, &stopped));
            let mut ends = strikes.map(|strike| strike());
            thread::sleep(length);
            ends.reverse();
            ends.map(|end| end())
        });
        let ended = Instant::now();
        self.victims.extend(faults.iter().filter_map(|fault| fault.victim(ended - struck)));
        self.settle();
        drop(lingering);
        let marked = self.marks.take().len();
        self.victims.clear();
        let [lan, routed] = probers.map(|prober| prober.finish());
        println!(
            "settled in {:.1?}; Pods marked: {marked}; connections lost: {} by layer 2, {} by BGP, of {}",
            ended.elapsed(),
            lan.lost(),
            routed.lost(),
            lan.attempts.len(),
        );
        let planned = Move::ALL[self.rounds % Move::ALL.len()];
        self.rounds += 1;
        assert_eq!(planned.make(&self.lab), 0, "the connections that {planned:?} broke");
        self.settle();
    }

    /// Every kind of fault comes once before any comes again.
    fn draw(&mut self, spare_allocators: bool) -> Fault {
        if self.deck.is_empty() {
            self.deck.extend(Kind::ALL);
            self.deck.shuffle(&mut self.random);
        }
        match self.deck.pop().expect("a full deck") {
            kind if spare_allocators && kind.ends_allocators() => self.draw(spare_allocators),
            kind => Fault::new(kind, &mut self.random),
        }
    }

    fn settle(&self) {
        // A breach of the history is final, so it ends the wait.
        eventually_within(SETTLING, "the cluster settles", || match self.check_history() {
            Ok(()) => self.check_settled(),
            Err(_) => Ok(()),
        });
        self.check_history().expect("the history is clean");
    }

    /// Fails if an address was ever held by Services that may not share it, or left its Service,
    /// or if a Pod was marked on a node that was not dead.
    pub fn check_history(&self) -> Result<()> {
        let mut breaches = self.auditor.breaches();
        let wrong = self.marks.seen().into_iter().filter(|it| !self.victims.contains(&&*it.node));
        breaches.extend(
            wrong.map(|it| format!("{} was marked although {} was alive", it.pod, it.node)),
        );
        ensure!(breaches.is_empty(), "{}", breaches.join("; "));
        Ok(())
    }

    /// Fails unless the Services, the answers on the LAN and the router's routes are right now.
    pub fn check_settled(&self) -> Result<()> {
        settled::check(&self.lab, &self.auditor)
    }
}
