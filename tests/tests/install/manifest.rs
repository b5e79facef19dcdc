//! What `kubectl apply -f manifests/lodestone.yaml` leaves.

use std::fs;

use lodestone_tests::{NAMESPACE, Process, eventually};

use crate::{CLUSTER, apply_manifest};

#[test]
#[ignore = "needs root: run `make test`"]
fn a_second_apply_changes_nothing() {
    let report = apply_manifest(&CLUSTER.concurrent());
    assert!(report.contains("daemonset.apps/speaker"), "{report}");
    assert!(report.lines().all(|line| line.ends_with(" unchanged")), "{report}");
}

#[test]
#[ignore = "needs root: run `make test`"]
fn the_daemons_run_confined() {
    const NET_ADMIN: u64 = 1 << 12;
    const NET_RAW: u64 = 1 << 13;
    let lab = CLUSTER.concurrent();
    let labels = lab.get("Namespace", "", NAMESPACE).unwrap()["metadata"]["labels"].take();
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");

    for (component, is_root, capabilities) in
        [("controller", false, 0), ("speaker", true, NET_ADMIN | NET_RAW)]
    {
        let (pod, process) = eventually("the daemon runs", || {
            let pod = lab.pods(component)?.pop().unwrap_or_default();
            lab.process(&pod).map(|process| (pod, process))
        });
        assert_eq!(status(process, "Uid") == "0", is_root, "{component}");
        assert_eq!(status(process, "CapBnd"), format!("{capabilities:016x}"), "{component}");
        assert_eq!(status(process, "NoNewPrivs"), "1", "{component}");
        assert_eq!(status(process, "Seccomp"), "2", "{component}");
        let mounts = fs::read_to_string(format!("/proc/{}/mounts", process.0)).unwrap();
        assert!(mounts.lines().any(|mount| mount.contains(" / overlay ro,")), "{mounts}");

        assert!(pod["spec"]["priority"].as_u64() > Some(0), "{component} has no priority class");
        for field in ["/livenessProbe", "/readinessProbe", "/resources/requests/memory"] {
            assert!(
                pod["spec"]["containers"][0].pointer(field).is_some(),
                "{component} lacks {field}"
            );
        }
    }
}

/// The first word of a field of `/proc/PID/status`.
fn status(process: Process, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0)).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().to_owned()
}
