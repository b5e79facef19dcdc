//! Nodes whose processes die or hang while their kernels go on answering.

use std::fs;
use std::time::Duration;

use lodestone_tests::{Signal, eventually_within, holds_for, promptly};

use crate::site::{Site, cluster, others};
use crate::speakers::{await_firm_status, await_status, ensure_down};

#[test]
#[ignore = "needs the lab"]
fn a_node_is_down_once_neither_its_speaker_nor_its_kubelet_runs() {
    let lab = cluster();
    let (site, first) = Site::announced(&lab);
    let reported = |node: &str, is_down: bool| {
        let [one, other] = others(&lab, node);
        ensure_down(&lab, &[&one, &other], &[node][..is_down.into()])
    };
    let (speaker, kubelet) = (lab.speaker_process(&first), lab.program(&first, "kubelet").unwrap());

    speaker.signal(Signal::SIGSTOP);
    holds_for(Duration::from_secs(4), "a frozen speaker is no death", || reported(&first, false));
    site.await_owner(|owner| owner == first);
    let log = fs::read_to_string(lab.folder().join(format!("log/{first}.log"))).unwrap();
    assert!(log.contains("kubelet") && !log.contains("TLS handshake error"), "{log}");

    kubelet.signal(Signal::SIGSTOP);
    let hangs = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually_within(Duration::from_secs(8), "it is reported", || reported(&first, true));
        site.await_successor(|owner| owner != first)
    }));
    [speaker, kubelet].iter().for_each(|process| process.signal(Signal::SIGCONT));
    let second = hangs.unwrap();
    promptly("it is reported no more", || reported(&first, false));
    await_firm_status(&lab, &site.name, &second);

    lab.stop(&second);
    let third = site.await_successor(|owner| owner != second);
    promptly("it is reported", || reported(&second, true));
    lab.run(&second, "nft flush ruleset");
    holds_for(Duration::from_secs(4), "it stays so", || reported(&second, true));
    assert_eq!(await_status(&lab, &site.name, &third)["cause"], "NodeDown");
    lab.start_again(&second);
    eventually_within(Duration::from_secs(60), "it is back", || reported(&second, false));
    site.await_owner(|owner| owner == third);
}
