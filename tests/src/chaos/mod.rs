//! A seeded campaign of faults, judged by a checker that shares no code with Lodestone.
//!
//! Each round deals two faults under traffic and Service churn, ends them, and waits for the wire
//! and the router to agree with the API. Then it makes a planned move under open connections. The
//! seed fixes the faults and the churn, not their timing.
//!
//! Now and then a blackout cuts a Service off. Throughout, `status` and `explain` are held against
//! what the clients see.

mod blackouts;
mod churn;
mod diagnosis;
mod faults;
mod ledger;
mod moves;
mod settled;
mod usage;
mod world;

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

pub use self::blackouts::Blackout;
use self::churn::Churn;
use self::diagnosis::Examiner;
use self::faults::{Fault, Kind};
use self::ledger::Auditor;
use self::moves::Move;
use self::usage::Usage;
use crate::{Lab, Marks, Options, eventually, eventually_within};

/// Longer than it takes the daemons to give up on a silent connection, or Kubernetes to restart Pods.
const SETTLING: Duration = Duration::from_secs(180);
const ROUNDS_PER_BLACKOUT: usize = 6;

/// A cluster under test. Its methods panic when the checker finds a fault.
pub struct Campaign {
    auditor: Auditor,
    examiner: Examiner,
    marks: Marks,
    churn: Mutex<Churn>,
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
            examiner: Examiner::default(),
            marks: Marks::watch(&lab),
            churn: Churn::new(random.random()).into(),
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
            if self.rounds.is_multiple_of(ROUNDS_PER_BLACKOUT) {
                let count = self.rounds / ROUNDS_PER_BLACKOUT - 1;
                self.black_out(Blackout::ALL[count % Blackout::ALL.len()]);
                self.rest();
                println!("{}", self.examiner);
            }
        }
        println!("{}\n{}", self.usage, self.examiner);
        self.check_diagnosis().expect("the commands agree with the clients");
        self.usage.check_flat().expect("the daemons stay flat");
    }

    /// Cuts a Service off until the commands have been asked about it.
    pub fn black_out(&self, blackout: Blackout) {
        println!("[{:4} s] {blackout:?}", self.start.elapsed().as_secs());
        self.examine_outage(|wait| blackout.during(&self.lab, wait));
        self.settle();
    }

    /// `fault` is given a function that returns once the commands have been asked.
    pub fn examine_outage(&self, fault: impl FnOnce(&dyn Fn())) {
        let before = self.examiner.outages_examined();
        let wait = || {
            eventually("a Service has been out for a while", || {
                ensure!(self.examiner.outages_examined() > before);
                Ok(())
            })
        };
        self.examiner.during(&self.lab, || fault(&wait));
    }

    /// Leaves the cluster in peace, and then asks the commands. A Service that waits for an
    /// address is a real problem, so those go first.
    pub fn rest(&self) {
        let mut served = Vec::new();
        for service in self.lab.list("Service", "default", "provider!=kubernetes").expect("list") {
            let name = service["metadata"]["name"].as_str().expect("a name");
            match service["status"]["loadBalancer"]["ingress"].is_array() {
                true => served.push(name.to_owned()),
                false => self.lab.delete("Service", "default", name),
            }
        }
        self.settle();
        let start = Instant::now();
        eventually_within(SETTLING, "the proxies catch up", || settled::check_proxies(&self.lab));
        println!("every proxy had every rule after {:.1?}", start.elapsed());
        self.examiner.in_calm(&self.lab, &served);
    }

    /// Fails if the commands have missed an outage, or raised a false alarm.
    pub fn check_diagnosis(&self) -> Result<()> {
        self.examiner.check()
    }

    /// Deals two faults for this long, waits for the cluster to settle, and makes a planned move.
    pub fn round(&mut self, length: Duration, spare_allocators: bool) {
        let mut faults = [(); 2].map(|()| self.draw(spare_allocators));
        // A new deck may start with the kind that ended the last.
        while !faults[0].goes_with(faults[1]) {
            faults[1] = self.draw(spare_allocators);
        }
        faults.sort_by_key(|fault| fault.kind);
        let lab = &self.lab;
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
        let ended = self.examiner.during(lab, || {
            let _lingering = thread::scope(|scope| {
                let (_churning, stopped) = mpsc::channel();
                let churn = &self.churn;
                scope.spawn(move || churn.lock().expect("one user").run(lab, &stopped));
                let mut ends = strikes.map(|strike| strike());
                thread::sleep(length);
                ends.reverse();
                ends.map(|end| end())
            });
            let ended = Instant::now();
            let victims = faults.iter().filter_map(|fault| fault.victim(ended - struck));
            self.settle_sparing(&Vec::from_iter(victims));
            ended
        });
        let marked = self.marks.take().len();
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
        self.settle_sparing(&[]);
    }

    /// The Pods of the `victims` may have been marked.
    fn settle_sparing(&self, victims: &[&str]) {
        // A breach of the history is final, so it ends the wait.
        eventually_within(SETTLING, "the cluster settles", || match self.check_history(victims) {
            Ok(()) => self.check_settled(),
            Err(_) => Ok(()),
        });
        self.check_history(victims).expect("the history is clean");
    }

    /// Fails if an address was ever held by Services that may not share it, or left its Service,
    /// or if a Pod was marked on a node that is none of the `victims`.
    pub fn check_history(&self, victims: &[&str]) -> Result<()> {
        let mut breaches = self.auditor.breaches();
        let wrong = self.marks.seen().into_iter().filter(|it| !victims.contains(&&*it.node));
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
