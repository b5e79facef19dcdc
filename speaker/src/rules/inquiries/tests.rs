use lodestone_host::Mac;

use super::*;

const HOP: Hop = Hop { link: 2, mac: Mac([2, 0, 0, 0, 0, 1]) };
const WAIT: Duration = Duration::from_secs(3);

fn segment(port: u16) -> Segment {
    let (source, destination) = (([198, 51, 100, 1], port).into(), ([192, 0, 2, 1], 80).into());
    Segment { flow: Flow { source, destination }, ttl: 60, sequence: 1, acknowledged: 2, flags: 16 }
}

/// The actions in two minutes, each with its millisecond. The client sends at `sends`, and at each
/// keep-alive if `is_prompted`. From `back` on, a node answers.
fn actions(sends: &[u64], is_prompted: bool, back: u64) -> Vec<(u64, Action)> {
    let (start, mut inquiries, mut all) = (Instant::now(), Inquiries::new(WAIT), Vec::new());
    for time in (0..120_000).step_by(10) {
        let now = start + Duration::from_millis(time);
        let action = inquiries.poll_action(now).map(|(action, ..)| action);
        all.extend(action.map(|action| (time, action)));
        if action == Some(Action::GiveUp) {
            break;
        }
        if sends.contains(&time) || is_prompted && action.is_some() {
            inquiries.handle_question(HOP, segment(1), now);
            if time >= back {
                inquiries.handle_answer(segment(1).flow);
            }
        }
    }
    all
}

#[test]
fn a_connection_that_is_answered_at_once_is_left_alone() {
    assert_eq!(actions(&[0, 30_000, 60_000], true, 0), []);
}

#[test]
fn a_client_is_given_up_soon_after_the_wait_however_seldom_it_sends() {
    let expected = [(1500, Action::AskAll), (3000, Action::Prompt), (3150, Action::GiveUp)];
    assert_eq!(actions(&[0], true, u64::MAX), expected);
    assert_eq!(actions(&[0, 200, 600, 1400, 3000], true, u64::MAX), expected);
}

#[test]
fn a_node_that_is_back_within_the_wait_keeps_its_connection() {
    for back in (100..=3000).step_by(100) {
        for is_prompted in [true, false] {
            let actions = actions(&[0, 200, 600, 1400, 6200], is_prompted, back);
            assert!(actions.iter().all(|it| it.1 != Action::GiveUp), "{back}: {actions:?}");
        }
    }
}

#[test]
fn behind_a_firewall_that_drops_keep_alives_the_third_packet_decides() {
    assert_eq!(
        actions(&[0, 8000, 24_000], false, u64::MAX).last(),
        Some(&(24_150, Action::GiveUp))
    );
}

#[test]
fn a_burst_that_is_lost_is_one_question_and_a_forged_packet_draws_one_reply() {
    assert_eq!(actions(&[0, 10, 20, 30, 40], false, u64::MAX), [(1500, Action::AskAll)]);
}

#[test]
fn a_flood_takes_bounded_memory_and_keeps_no_real_client_waiting() {
    let (mut now, mut inquiries) = (Instant::now(), Inquiries::new(WAIT));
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
