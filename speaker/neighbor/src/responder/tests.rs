use std::collections::BTreeSet;

use lodestone_host::Gateway;

use super::*;
use crate::packet::Form;
use crate::testing::link_of;

const FOREIGN: Mac = Mac([2, 9, 9, 9, 9, 9]);

struct Bench {
    responder: Responder,
    start: Instant,
    millisecond: u64,
    events: Vec<Event>,
}

fn link() -> Link {
    link_of(1, &["192.0.2.1/22"])
}

fn stranger() -> Link {
    Link { mac: FOREIGN, ..link_of(7, &["192.0.2.7/22"]) }
}

fn address(host: u16) -> IpAddr {
    [192, 0, (host >> 8) as u8, host as u8].into()
}

fn announced(frame: &Frame) -> Option<IpAddr> {
    frame.assertion.filter(|_| frame.question.is_none() && !frame.is_reply).map(|it| it.0)
}

impl Bench {
    fn new(arp_rate: Option<u16>) -> Self {
        let start = Instant::now();
        let settings = Settings { arp_rate, announce_interval: None };
        let mut responder = Responder::new(settings, Traffic::default(), 1, start);
        let gateways = vec![Gateway { address: [192, 0, 2, 7].into(), link: 1 }];
        responder.handle_network(&Network { links: vec![link()], gateways, ..Network::default() });
        Self { responder, start, millisecond: 0, events: Vec::new() }
    }

    fn now(&self) -> Instant {
        self.start + Duration::from_millis(self.millisecond)
    }

    fn hold(&mut self, address: IpAddr) {
        self.responder.handle_role(address, Some(Role::Holder([1].into())), self.now());
    }

    fn hear(&mut self, link: u32, bytes: Option<Vec<u8>>) {
        let frame = packet::parse(&bytes.unwrap()).unwrap();
        self.responder.handle_frame(link, frame, Sender::Stranger, self.now());
    }

    /// What is sent until `end`, and in which millisecond. The stranger answers what `has` picks.
    fn run_beside(&mut self, end: u64, has: impl Fn(IpAddr) -> bool) -> Vec<(u64, Frame)> {
        let mut sent = Vec::new();
        while self.millisecond < end {
            if self.responder.poll_timeout().is_some_and(|due| due <= self.now()) {
                self.responder.handle_timeout(self.now());
            }
            while let Some((_, bytes)) = self.responder.poll_transmit() {
                let frame = packet::parse(&bytes).unwrap();
                sent.push((self.millisecond, frame));
                if let Some(question) = frame.question.filter(|question| has(question.target)) {
                    self.hear(1, packet::answer(&stranger(), question, FOREIGN));
                }
            }
            let events = std::iter::from_fn(|| self.responder.poll_event());
            self.events.extend(events.filter(|event| !matches!(event, Event::Resolved(..))));
            self.millisecond += 1;
        }
        sent
    }

    fn run_to(&mut self, end: u64) -> Vec<(u64, Frame)> {
        self.run_beside(end, |_| false)
    }

    fn rounds_until(&mut self, end: u64) -> Vec<u64> {
        let announcements = self.run_to(end).into_iter().filter(|it| announced(&it.1).is_some());
        announcements.map(|(time, _)| time).step_by(2).collect()
    }
}

#[test]
fn a_new_address_gets_five_rounds_and_a_slow_tail_unless_it_is_lost() {
    let mut bench = Bench::new(None);
    bench.hold(address(80));
    assert_eq!(bench.rounds_until(40_000), [0, 1150, 2300, 3450, 4600, 10_650, 24_700]);
    bench.responder.handle_contest(address(80), bench.now());
    assert_eq!(bench.rounds_until(40_500), [40_000]);
    bench.responder.handle_role(address(80), None, bench.now());
    assert_eq!(bench.run_to(90_000), []);
}

#[test]
fn eight_addresses_are_announced_at_once_and_within_fifteen_packets_a_second() {
    let mut bench = Bench::new(None);
    let mut sent = Vec::new();
    for round in 0..4 {
        bench.responder.handle_solicitation(address(2), 1, None, bench.now());
        sent.extend(bench.run_to(50 * (round + 1)));
    }
    (100..108).for_each(|host| bench.hold(address(host)));
    let first = bench.run_to(201);
    assert_eq!(BTreeSet::from_iter(first.iter().filter_map(|it| announced(&it.1))).len(), 8);
    sent.extend(first);
    // A silent gateway is asked for all the time, and nodes keep returning.
    for step in 5..1200 {
        bench.responder.handle_solicitation(address(2), 1, None, bench.now());
        if step % 100 == 0 {
            (100..108).for_each(|host| bench.responder.handle_contest(address(host), bench.now()));
        }
        sent.extend(bench.run_to(50 * step));
    }
    assert!(sent.windows(16).all(|window| window[15].0 - window[0].0 > 1000));
}

#[test]
fn silent_hosts_are_each_asked_for_within_fifteen_packets_a_second() {
    let mut bench = Bench::new(None);
    (100..108).for_each(|host| bench.hold(address(host)));
    let mut sent = bench.run_to(1200);
    for step in 25..400 {
        (2..7).for_each(|host| {
            bench.responder.handle_solicitation(address(host), 1, None, bench.now());
        });
        sent.extend(bench.run_to(50 * step));
    }
    assert!(sent.windows(16).all(|window| window[15].0 - window[0].0 > 1000));
    for host in 2..7 {
        let is_asked = |frame: &Frame| frame.question.is_some_and(|it| it.target == address(host));
        let times = Vec::from_iter(sent.iter().filter(|it| is_asked(&it.1)).map(|it| it.0));
        assert!(times[0] == 1200 && times.windows(2).all(|pair| pair[1] - pair[0] <= 1000));
    }
}

#[test]
fn a_host_that_answers_is_asked_again_however_busy_the_link_is() {
    let mut bench = Bench::new(None);
    (100..108).for_each(|host| bench.hold(address(host)));
    bench.run_to(100);
    for round in 3..7 {
        bench.responder.handle_solicitation(address(7), 1, None, bench.now());
        let sent = bench.run_beside(50 * round, |target| target == address(7));
        assert!(sent.iter().any(|(_, it)| it.question.is_some_and(|it| it.target == address(7))));
    }
}

#[test]
fn a_router_that_polices_arp_learns_every_address_within_thirty_seconds() {
    for (count, rate) in [(9, 300), (400, 300), (1000, 300), (400, 100)] {
        let mut bench = Bench::new(None);
        (0..count).for_each(|host| bench.hold(address(host)));
        // In thousandths of a packet.
        let (mut tokens, mut last, mut learnt) = (115_000, 0, BTreeSet::new());
        for (time, frame) in bench.run_to(30_000) {
            tokens = (tokens + (time - std::mem::replace(&mut last, time)) * rate).min(115_000);
            if tokens >= 1000 {
                tokens -= 1000;
                learnt.extend(announced(&frame));
            }
        }
        assert_eq!(learnt.len(), count.into(), "at {rate} a second");
    }
}

#[test]
fn a_stand_in_answers_on_its_link_never_announces_and_notices_if_it_is_not_heeded() {
    let mut bench = Bench::new(None);
    bench.responder.handle_role(
        address(80),
        Some(Role::StandIn([(1, Mac([2; 6]))].into())),
        bench.now(),
    );
    let question = packet::question(&stranger(), address(80), None);
    bench.hear(2, question.clone());
    for tenth in 1..=30 {
        bench.hear(1, question.clone());
        let sent = bench.run_to(100 * tenth);
        assert_eq!(
            Vec::from_iter(sent.iter().map(|it| it.1.assertion)),
            [Some((address(80), Mac([2; 6])))]
        );
    }
    assert_eq!((bench.run_to(60_000), &bench.events), (vec![], &vec![]));
    for second in 61..=63 {
        bench.hear(1, question.clone());
        bench.run_to(second * 1000);
    }
    assert_eq!(std::mem::take(&mut bench.events), [Event::Unheeded(address(80))]);

    let other = Link { mac: FOREIGN, ..link_of(7, &["192.0.2.8/22"]) };
    for second in 71..=80 {
        bench.run_to(second * 1000);
        assert_eq!(bench.events, []);
        bench.hear(1, packet::question(&other, address(80), None));
    }
    bench.run_to(81_000);
    assert_eq!(bench.events, [Event::Unheeded(address(80))]);
}

#[test]
fn a_foreign_claim_always_gets_a_defence_but_one_in_ten_seconds() {
    let mut bench = Bench::new(None);
    bench.hold(address(80));
    bench.run_to(35_000);
    let mut defences = Vec::new();
    for second in 36..40 {
        bench.hear(1, packet::announcement(&stranger(), address(80), Form::Request));
        defences.extend(bench.rounds_until(second * 1000));
    }
    defences.extend(bench.rounds_until(90_000));
    assert_eq!(Vec::from_iter(defences.iter().map(|time| time / 100)), [360, 460]);
}

#[test]
fn a_conflict_lasts_as_long_as_its_cause_and_a_proxy_is_none() {
    for held in [address(80), [198, 51, 100, 1].into()] {
        let mut bench = Bench::new(None);
        bench.hold(held);
        bench.run_beside(100_000, |_| true);
        assert_eq!(bench.events, []);

        let mut bench = Bench::new(None);
        bench.hold(held);
        bench.run_beside(100_000, |asked| asked == held);
        assert_eq!(bench.events, [Event::ConflictBegan(held, FOREIGN)]);
        bench.run_to(120_000);
        assert_eq!(bench.events[1..], [Event::ConflictEnded(held)]);
    }
}

#[test]
fn a_cap_holds_in_every_second_and_leaves_room_for_answers() {
    let mut bench = Bench::new(Some(15));
    (100..140).for_each(|host| bench.hold(address(host)));
    let mut sent = Vec::new();
    for half_second in 1..40 {
        (0..20).for_each(|host| {
            bench.responder.handle_solicitation(address(host), 1, None, bench.now())
        });
        sent.extend(bench.run_to(half_second * 500));
        bench.hear(1, packet::question(&stranger(), address(100), None));
        assert_eq!(bench.responder.frames.len(), 1);
    }
    assert!(sent.windows(16).all(|window| window[15].0 - window[0].0 > 1000));
    let announced = BTreeSet::from_iter(sent.iter().filter_map(|it| announced(&it.1)));
    assert_eq!(announced.len(), 40);
}

#[test]
fn a_check_of_a_link_has_an_event_of_its_own_and_says_when_there_is_no_room_for_it() {
    let mut bench = Bench::new(Some(6));
    let hosts = [1, 2, 3, 4, 5].map(|host| address(0x210 + host));
    for host in hosts {
        bench.responder.handle_link_check(host, 1, None, bench.now());
    }
    // A third of the limit is left for the questions on which a verdict depends.
    bench.responder.handle_solicitation(address(0x207), 1, None, bench.now());
    assert_eq!(bench.run_beside(1, |asked| asked == hosts[0] || asked == address(0x207)).len(), 5);
    let unsent = Event::LinkChecked(1, hosts[4], None);
    assert_eq!(bench.events, [unsent, Event::LinkChecked(1, hosts[0], Some(FOREIGN))]);
}
