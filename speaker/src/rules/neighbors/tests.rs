use super::*;

fn link(index: u32, name: &str, host: u8, addresses: &[&str]) -> Link {
    let link_local = format!("fe80::{host}/64");
    let addresses = addresses.iter().copied().chain([&*link_local]).map(|it| it.parse().unwrap());
    let mac = Mac([2, 0, 0, 0, index as u8, host]);
    Link { index, name: name.into(), mac, broadcast: true, addresses: addresses.collect() }
}

fn lan(host: u8) -> Link {
    link(1, "eth0", host, &[&format!("192.0.2.{host}/24")])
}

fn peer(links: &[Link]) -> Peer {
    let address = "192.0.2.2".parse().ok();
    Peer {
        name: "peer".into(),
        address,
        links: links.into(),
        is_down: false,
        is_first_release: false,
    }
}

fn targets() -> BTreeMap<Family, SocketAddr> {
    let all = ["192.0.2.80:80", "[2001:db8::80]:80"].map(|it| it.parse::<SocketAddr>().unwrap());
    all.map(|it| (Family::of(it.ip()), it)).into()
}

fn neighbors(own: &[Link], theirs: &[Link], listed: &[&str], now: Instant) -> Neighbors {
    let listed = listed.iter().map(ToString::to_string).collect();
    neighbors_for(own, theirs, Wanted { listed, ..Wanted::default() }, now)
}

fn neighbors_for(own: &[Link], theirs: &[Link], wanted: Wanted, now: Instant) -> Neighbors {
    let wanted = Wanted { targets: targets(), ..wanted };
    let mut neighbors = Neighbors::new(Duration::from_secs(3));
    let uplink = NextHop { address: "fe80::99".parse().unwrap(), link: "eth1".into() };
    let default_paths = [[uplink].into(), BTreeSet::new()];
    let surroundings = Surroundings {
        links: own.into(),
        peers: vec![peer(theirs)],
        default_paths,
        ..Default::default()
    };
    neighbors.set(&surroundings, &wanted, now);
    neighbors
}

fn unreachable(neighbors: &Neighbors, now: Instant) -> BTreeSet<NodeName> {
    neighbors.unreachable(&neighbors.verdicts(now), now)
}

/// Two nodes on one link.
struct Pair {
    nodes: [Neighbors; 2],
    now: Instant,
    sent: usize,
}

impl Pair {
    fn new() -> Self {
        let now = Instant::now();
        Self { nodes: [0, 1].map(|side| Self::node(side, now)), now, sent: 0 }
    }

    fn node(side: u8, now: Instant) -> Neighbors {
        neighbors(&[lan(1 + side)], &[lan(2 - side)], &[], now)
    }

    /// `arrives` is asked of each probe and answer, with the side that is to get it.
    fn run(&mut self, seconds: u64, arrives: impl Fn(usize, Segment) -> bool) {
        for _ in 0..seconds * 10 {
            self.now += Duration::from_millis(100);
            for (from, to) in [(0, 1), (1, 0)] {
                for (hop, probe) in self.nodes[from].poll_probes(self.now) {
                    self.sent += 1;
                    let answer = Segment { ttl: ANSWER, ..probe };
                    if hop.link == lan(1).index && arrives(to, probe) {
                        let back = Hop { mac: lan(1 + from as u8).mac, ..hop };
                        self.nodes[to].handle_probe(back, probe, self.now);
                        if arrives(from, answer) {
                            self.nodes[from].handle_probe(hop, answer, self.now);
                        }
                    }
                }
            }
        }
    }

    fn verdicts(&self) -> [Option<Result<(), Obstacle>>; 2] {
        self.nodes.each_ref().map(|node| node.verdicts(self.now).into_values().next())
    }

    /// Tells the first node of a change in the second.
    fn tell(&mut self, change: fn(Peer) -> Peer) {
        let (links, peers) = (vec![lan(1)], vec![change(peer(&[lan(2)]))]);
        let wanted = Wanted { targets: targets(), ..Wanted::default() };
        self.nodes[0].set(&Surroundings { links, peers, ..Default::default() }, &wanted, self.now);
    }

    /// Runs, and returns whether the first node then takes the second for unreachable.
    fn is_unreachable_after(&mut self, seconds: u64, is_answered: bool) -> bool {
        self.run(seconds, |_, _| is_answered);
        unreachable(&self.nodes[0], self.now).contains("peer")
    }

    fn ask(&self) -> [bool; 2] {
        self.nodes.each_ref().map(|node| node.neighbors(Family::V4, self.now)[0].is_asked)
    }
}

#[test]
fn hand_over_works_within_a_second_of_a_start_and_then_costs_few_probes() {
    let mut pair = Pair::new();
    assert_eq!((pair.verdicts(), pair.ask()), ([None; 2], [false; 2]));
    pair.run(1, |_, _| true);
    assert_eq!(pair.verdicts(), [Some(Ok(())); 2]);
    pair.run(5, |_, _| true);
    pair.nodes[1] = Pair::node(1, pair.now);
    pair.run(2, |_, _| true);
    assert_eq!(pair.verdicts(), [Some(Ok(())); 2]);
    pair.sent = 0;
    pair.run(150, |_, _| true);
    assert_eq!((pair.sent, pair.verdicts()), (2 * 2 * 10, [Some(Ok(())); 2]));
}

#[test]
fn a_proxy_that_translates_first_is_told_from_a_network_that_drops() {
    let mut pair = Pair::new();
    pair.run(20, |to, it| to == 0 || it.flow.destination.port() != 80);
    assert_eq!(pair.verdicts(), [Some(Err(Obstacle::EarlyProxy)); 2]);
    let mut pair = Pair::new();
    pair.run(20, |_, it| it.ttl != ANSWER);
    assert_eq!((pair.verdicts(), pair.ask()), ([Some(Err(Obstacle::NoAnswer)); 2], [false; 2]));
    pair.run(16, |_, _| true);
    assert_eq!((pair.verdicts(), pair.ask()), ([Some(Ok(())); 2], [true; 2]));
}

#[test]
fn hand_over_is_back_a_second_after_an_outage_of_any_length() {
    for seconds in (5..300).step_by(7) {
        let mut pair = Pair::new();
        pair.run(10, |_, _| true);
        pair.run(seconds, |_, _| false);
        pair.run(1, |_, _| true);
        assert_eq!(pair.ask(), [true; 2], "after {seconds} s");
    }
}

#[test]
fn one_family_that_fails_is_enough() {
    let mut pair = Pair::new();
    pair.run(20, |_, it| it.flow.family() == Family::V4);
    assert_eq!((pair.verdicts(), pair.ask()), ([Some(Err(Obstacle::NoAnswer)); 2], [true; 2]));
}

#[test]
fn a_neighbour_that_is_down_is_asked_through_a_pause_and_not_after_a_reboot() {
    let mut pair = Pair::new();
    pair.run(10, |_, _| true);
    let peer = pair.nodes[0].peers.get_mut("peer").unwrap();
    *peer = Some(pair.now);
    assert_eq!(pair.nodes[0].latest_failure(), Some(pair.now));
    pair.run(4, |_, _| false);
    assert_eq!(pair.ask(), [true; 2]);
    pair.run(2, |_, _| false);
    assert_eq!(pair.ask(), [false, true]);
    pair.run(20, |_, _| false);
    assert_eq!(pair.ask(), [false; 2]);
    let is_missed = |now| pair.nodes[0].neighbors(Family::V4, now)[0].is_missed;
    assert_eq!([is_missed(pair.now), is_missed(pair.now + ENDPOINTS_LAG)], [true, false]);
}

#[test]
fn one_whose_speaker_has_left_is_asked_for_as_long_as_its_rules_answer() {
    let mut pair = Pair::new();
    pair.nodes[0].peers.insert("peer".into(), Some(pair.now));
    for _ in 0..60 {
        pair.run(1, |_, _| true);
        assert!(pair.ask()[0]);
    }
}

#[test]
fn a_peer_is_unreachable_after_three_probes_but_after_many_if_it_has_answered_before() {
    let mut pair = Pair::new();
    assert_eq!([2, 1].map(|it| pair.is_unreachable_after(it, false)), [false, true]);
    assert_eq!(pair.nodes[0].answering(pair.now), [].into());
    assert!(!pair.is_unreachable_after(2, true));
    assert_eq!(pair.nodes[0].answering(pair.now), ["peer".into()].into());
    assert_eq!([20, 6].map(|it| pair.is_unreachable_after(it, false)), [false, true]);
}

#[test]
fn a_peer_that_reboots_or_is_upgraded_has_time_to_write_its_rules() {
    let changes: [fn(Peer) -> Peer; 2] =
        [|it| Peer { is_down: true, ..it }, |it| Peer { is_first_release: true, ..it }];
    for change in changes {
        let mut pair = Pair::new();
        pair.run(5, |_, _| true);
        pair.tell(change);
        assert!(!pair.is_unreachable_after(60, false));
        pair.tell(|it| it);
        assert_eq!([2, 9].map(|it| pair.is_unreachable_after(it, false)), [false, true]);
    }
}

#[test]
fn a_family_with_no_tcp_port_makes_every_peer_unreachable() {
    let (now, addresses) = (Instant::now(), ["192.0.2.53".parse().unwrap()].into());
    let mut neighbors = Neighbors::new(RETRY);
    let (links, peers) = (vec![lan(1)], vec![peer(&[lan(2)])]);
    let surroundings = Surroundings { links, peers, ..Default::default() };
    neighbors.set(&surroundings, &Wanted::default(), now);
    assert_eq!(unreachable(&neighbors, now), [].into());
    neighbors.set(&surroundings, &Wanted { addresses, ..Wanted::default() }, now);
    assert_eq!(unreachable(&neighbors, now), ["peer".into()].into());
}

#[test]
fn a_peer_in_another_rack_is_unreachable_before_there_is_a_service() {
    let (mut neighbors, now) = (Neighbors::new(RETRY), Instant::now());
    let peers = vec![peer(&[link(1, "eth0", 2, &["198.51.100.2/24"])])];
    let routers = ["192.0.2.254", "198.51.100.254"].map(|it| it.parse().unwrap()).into();
    let surroundings = Surroundings { links: vec![lan(1)], peers, ..Default::default() };
    neighbors.set(&surroundings, &Wanted { routers, ..Wanted::default() }, now);
    assert_eq!(unreachable(&neighbors, now), ["peer".into()].into());
}

#[test]
fn only_a_link_that_leads_to_the_peer_counts() {
    let now = Instant::now();
    let bridge = |host| link(2, "br-x", host, &["172.18.0.1/16"]);
    let elsewhere = link(1, "eth0", 2, &["198.51.100.2/24"]);
    let apart = neighbors(&[lan(1), bridge(1)], &[elsewhere, bridge(2)], &[], now);
    assert_eq!(apart.verdicts(now)["peer"], Err(Obstacle::NoSharedLink));
    assert_eq!(unreachable(&apart, now), ["peer".into()].into());
    assert_eq!(apart.neighbors(Family::V6, now), []);

    let bare = |host| [link(3, "vlan7", host, &[])];
    let named = neighbors(&bare(1), &bare(2), &["vlan7"], now);
    let next_hops = Family::ALL.map(|family| named.neighbors(family, now)[0].address.to_string());
    assert_eq!(
        (next_hops, named.verdicts(now)),
        (["192.0.2.2", "fe80::2"].map(Into::into), [].into())
    );
    assert_eq!(neighbors(&bare(1), &bare(2), &[], now).verdicts(now).len(), 1);
}

/// Two nodes on a management network that works, each with one more link on which nothing answers.
fn verdict_beside(more: [Link; 2], wanted: &Wanted) -> Option<Result<(), Obstacle>> {
    let mut pair = Pair::new();
    let links = |side: usize| [lan(1 + side as u8), more[side].clone()];
    pair.nodes =
        [0, 1].map(|it| neighbors_for(&links(it), &links(1 - it), wanted.clone(), pair.now));
    pair.run(20, |_, _| true);
    let [verdict, theirs] = pair.verdicts();
    assert_eq!(verdict, theirs);
    verdict
}

#[test]
fn a_management_network_does_not_vouch_for_the_links_of_the_clients() {
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    let named_apart = || [link(2, "eth1", 1, &[]), link(2, "ens224", 2, &[])];
    let listed = |names: &[&str]| Wanted {
        listed: names.iter().map(ToString::to_string).collect(),
        ..Wanted::default()
    };
    let apart = Some(Err(Obstacle::NoSharedLink));
    assert_eq!(verdict_beside(named_apart(), &listed(&["eth1", "ens224"])), apart);
    assert_eq!(verdict_beside(named_apart(), &listed(&["eth0", "eth1"])), Some(Ok(())));

    let racks = [link(2, "eth1", 1, &["10.1.0.2/24"]), link(2, "eth1", 2, &["10.2.0.2/24"])];
    let routers = ["10.1.0.1", "10.2.0.1"].map(address).into();
    assert_eq!(verdict_beside(racks.clone(), &Wanted { routers, ..Wanted::default() }), apart);
    let by_gateway = Wanted { gateways: [lodestone_crds::Family::V4].into(), ..Wanted::default() };
    assert_eq!(verdict_beside(racks, &by_gateway), apart);
    let unnumbered = [1, 2].map(|host| link(2, "eth1", host, &[]));
    assert_eq!(verdict_beside(unnumbered, &by_gateway), Some(Err(Obstacle::NoAnswer)));

    let vlans = || [1, 2].map(|host| link(2, "vlan7", host, &[]));
    let with = |text| Wanted { unconfined: vec![address(text)], ..Wanted::default() };
    assert_eq!(verdict_beside(vlans(), &with("203.0.113.9")), Some(Err(Obstacle::NoAnswer)));
    assert_eq!(verdict_beside(vlans(), &with("192.0.2.80")), Some(Ok(())));
}
