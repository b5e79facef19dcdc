use lodestone_host::Mac;

use super::*;

const HOP: Hop = Hop { link: 2, mac: Mac([2, 0, 0, 0, 0, 1]) };
const RETRANSMISSIONS: &[u64] = &[0, 200, 600, 1400, 3000, 6200];
const NEVER: u64 = u64::MAX;

fn inquiries() -> Inquiries {
    Inquiries::new(Duration::from_millis(300), Duration::from_secs(3))
}

fn segment(port: u16) -> Segment {
    let (source, destination) = (([198, 51, 100, 1], port).into(), ([192, 0, 2, 1], 80).into());
    Segment::bare(Flow { source, destination }, 60)
}

/// The actions until the end, each with its millisecond. Nodes are found down at `failures`, and
/// the one that knows the connection answers from `back` on.
fn actions(sends: &[u64], failures: &[u64], back: u64) -> Vec<(u64, Action)> {
    let (start, mut inquiries, mut all) = (Instant::now(), inquiries(), Vec::new());
    for time in (0..200_000).step_by(10) {
        let now = start + Duration::from_millis(time);
        if failures.contains(&time) {
            inquiries.set_failure(Some(now));
        }
        if sends.contains(&time) {
            inquiries.handle_question(HOP, segment(1), now);
        }
        let action = inquiries.poll_action(now).map(|(action, ..)| action);
        all.extend(action.map(|action| (time, action)));
        if action.is_some_and(|action| action != Action::Ask) {
            break;
        }
        if time >= back && (action.is_some() || sends.contains(&time)) {
            inquiries.handle_answer(segment(1).flow);
        }
    }
    all
}

fn end(sends: &[u64], failures: &[u64], back: u64) -> Option<(u64, Action)> {
    actions(sends, failures, back).pop().filter(|(_, action)| *action != Action::Ask)
}

#[test]
fn a_connection_that_is_answered_at_once_is_left_alone() {
    assert_eq!(actions(&[0, 30_000, 60_000], &[0], 0), []);
}

#[test]
fn a_dead_nodes_client_is_reset_soon_after_the_wait_however_seldom_it_sends() {
    let asks = [2400, 2700, 3000].map(|time| (time, Action::Ask));
    for sends in [RETRANSMISSIONS, &[0]] {
        assert_eq!(actions(sends, &[0], NEVER), [&asks[..], &[(3300, Action::Reset)]].concat());
    }
    assert_eq!(end(&[60_000], &[0], NEVER), Some((61_800, Action::Reset)));
}

#[test]
fn a_node_that_is_back_within_the_wait_keeps_its_connection() {
    for verdict in [0, 300, 600] {
        for back in (0..=3000).step_by(100) {
            assert_eq!(end(RETRANSMISSIONS, &[verdict], verdict + back), None, "{verdict} {back}");
        }
    }
}

#[test]
fn failure_after_failure_keeps_no_client_hanging() {
    let failures = Vec::from_iter((0..100_000).step_by(1000));
    assert_eq!(end(RETRANSMISSIONS, &failures, NEVER), Some((4200, Action::Reset)));
}

#[test]
fn with_no_recent_failure_the_proxy_gets_the_connection() {
    assert_eq!(end(RETRANSMISSIONS, &[], NEVER), Some((1800, Action::Release)));
    assert_eq!(end(&[150_000, 150_200], &[0], NEVER), Some((151_800, Action::Release)));
    assert_eq!(end(&[0, 75_000], &[], NEVER), Some((76_800, Action::Release)));
}

#[test]
fn a_forged_packet_or_burst_draws_nothing_more() {
    assert_eq!(actions(&[0, 10, 20, 30, 40], &[], NEVER), []);
}

#[test]
fn a_flood_takes_bounded_memory_and_keeps_no_real_client_waiting() {
    let (mut now, mut inquiries) = (Instant::now(), inquiries());
    for port in 1..20_000 {
        now += Duration::from_millis(1);
        while inquiries.poll_action(now).is_some() {}
        inquiries.handle_question(HOP, segment(port), now);
        assert!(inquiries.open.contains_key(&segment(port).flow));
        assert!(inquiries.open.len() <= MOST_INQUIRIES);
        assert_eq!(inquiries.timers.len(), inquiries.open.len());
    }
    inquiries.handle_loss();
    assert_eq!(inquiries.poll_timeout(), None);
}
