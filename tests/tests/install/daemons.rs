//! The daemons outside a cluster: what they say when something is missing, and how they stop.

use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use lodestone_tests::{Daemon, Install, Lab, Options, Signal, binary, eventually};
use serde_json::{Value, json};

const ALLOCATOR: &[&str] = &["allocator"];
const SPEAKER: &[&str] = &["speaker", "--node-name=outside"];

#[test]
#[ignore = "needs root: run `make test`"]
fn the_daemons_run_with_a_kubeconfig_and_name_what_is_missing() {
    let lab = Lab::start(Options { suffix: "-outside", ..Options::nodes(0) });
    lab.plug("outside", 50);
    lab.apply("{apiVersion: v1, kind: Namespace, metadata: {name: metallb-system}}");
    register_node(&lab);

    let admin = lab.kubeconfig().display().to_string();
    let daemons = start(&lab, [&admin, &admin], "--log-format=json");
    for (host, daemon) in &daemons {
        await_line(daemon, &["ipaddresspools", "CRD", "not installed"]);
        assert!(page(&lab, host, 17472, "/healthz").is_ok());
        assert!(page(&lab, host, 17472, "/readyz").is_err());
    }
    lab.install(&Install::default());
    await_ready(&lab, &daemons);
    for (_, daemon) in daemons {
        stop(&daemon);
        for line in daemon.log().lines() {
            assert!(serde_json::from_str::<Value>(line).is_ok(), "not JSON: {line}");
        }
    }

    lab.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: powerless, namespace: metallb-system}}");
    let powerless = lab.kubeconfig_for("powerless");
    let daemons = start(&lab, [&powerless, &powerless], "--log-format=text");
    // The allocator lists nothing until it has the Lease.
    let refusals = [["cannot get", "leases"], ["cannot list", "ipaddresspools"]];
    for ((_, daemon), [verb, resource]) in daemons.into_iter().zip(refusals) {
        await_line(&daemon, &["missing permission", "powerless", verb, resource]);
        stop(&daemon);
    }

    let (controller, speaker) = (lab.kubeconfig_for("controller"), lab.kubeconfig_for("speaker"));
    let daemons = start(&lab, [&controller, &speaker], "--log-format=text");
    await_ready(&lab, &daemons);
    serve_a_service(&lab);
    for (host, daemon) in daemons {
        let metrics = page(&lab, host, 7472, "/metrics").unwrap();
        assert!(metrics.contains("metallb_k8s_client_config_loaded_bool 1"), "{metrics}");
        stop(&daemon);
        assert!(!daemon.log().contains("forbidden"), "the shipped role lacks a permission");
    }

    let no_raw_sockets = ["setpriv", "--bounding-set=-net_raw", "--inh-caps=-net_raw", binary()];
    let daemon = lab.spawn(
        "speaker",
        "outside",
        &[&no_raw_sockets, SPEAKER, &["--kubeconfig", &speaker]].concat(),
    );
    await_line(&daemon, &["NET_RAW"]);
}

fn register_node(lab: &Lab) {
    lab.apply("{apiVersion: v1, kind: Node, metadata: {name: outside}}");
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": lab.ipv4("outside")}],
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    lab.patch("Node", "", "outside", json!({"status": status}));
}

/// Starts the allocator and a speaker, and returns each with its host.
fn start<'a>(
    lab: &'a Lab,
    kubeconfigs: [&str; 2],
    format: &str,
) -> [(&'static str, Daemon<'a>); 2] {
    [("cp", ALLOCATOR, kubeconfigs[0]), ("outside", SPEAKER, kubeconfigs[1])].map(
        |(host, command, kubeconfig)| {
            let command = [&[binary()], command, &["--kubeconfig", kubeconfig, format]].concat();
            (host, lab.spawn(command[1], host, &command))
        },
    )
}

fn serve_a_service(lab: &Lab) {
    lab.apply_layer2_pool("lan", &["198.18.16.0/24"]);
    lab.apply_web_service("site", json!({"spec": {"selector": null}}));
    lab.apply(
        "apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: site, labels: {kubernetes.io/service-name: site}}
addressType: IPv4
endpoints: [{addresses: [198.18.65.2]}]",
    );
    let address = lab.await_addresses("site", 1)[0];
    assert_eq!(eventually("the speaker answers", || lab.owner(address)), "outside");
}

fn page(lab: &Lab, host: &str, port: u16, path: &str) -> anyhow::Result<String> {
    lab.http_get(host, (Ipv4Addr::LOCALHOST, port), path)
}

fn await_ready(lab: &Lab, daemons: &[(&str, Daemon)]) {
    for (host, _) in daemons {
        eventually("the daemon is ready", || page(lab, host, 17472, "/readyz"));
    }
}

fn await_line(daemon: &Daemon, words: &[&str]) {
    eventually("one line names the cause", || {
        let log = daemon.log();
        let line = log.lines().find(|line| words.iter().all(|word| line.contains(word)));
        let line = line.with_context(|| format!("no line has {words:?}"))?;
        ensure!(line.len() < 500, "too long to be clear: {line}");
        Ok(())
    });
}

fn stop(daemon: &Daemon) {
    daemon.process().signal(Signal::SIGTERM);
    assert_eq!(eventually("the daemon exits", || daemon.exit_code()), 0);
}
