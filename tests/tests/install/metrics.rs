//! Who can read the metrics, and what strangers cost.
#![allow(clippy::disallowed_methods, reason = "the budget of reviews grows with real time")]

use std::net::{IpAddr, TcpStream};
use std::time::Instant;

use anyhow::ensure;
use lodestone_tests::{Lab, NAMESPACE, binary, eventually};

use crate::CLUSTER;

#[test]
#[ignore = "needs root: run `make test`"]
fn plain_metrics_are_closed_to_the_network() {
    let lab = CLUSTER.concurrent();
    let controller = lab.pods("controller").unwrap().remove(0);
    let pod: IpAddr = controller["status"]["podIP"].as_str().unwrap().parse().unwrap();
    for address in [lab.ipv4("n1").into(), lab.ipv6("n1").into(), pod] {
        let error = lab.http_get("cp", (address, 7472), "/metrics").expect_err("the port is open");
        assert!(error.to_string().contains("refused"), "{address}: {error}");
    }
    for pod in [controller, lab.speaker_pod("n1").unwrap()] {
        assert!(lab.metrics(&pod).unwrap().contains("metallb_k8s_client_config_loaded_bool 1"));
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_plain_port_that_is_named_is_open_to_the_network() {
    let lab = CLUSTER.concurrent();
    // With no rights, it does nothing beside the cluster's own allocator.
    let kubeconfig = format!("--kubeconfig={}", lab.kubeconfig_for("default"));
    let command = [binary(), "allocator", &kubeconfig, "--http-port=7472"];
    let _daemon = lab.spawn("open", "router", &command);
    eventually("the port is open", || lab.http_get("cp", (lab.ipv4("router"), 7472), "/metrics"));
}

#[test]
#[ignore = "needs root: run `make test`"]
fn junk_tokens_cost_few_reviews_and_keep_no_known_scraper_out() {
    let lab = CLUSTER.concurrent();
    lab.apply(
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: scraper, namespace: metallb-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: scraper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'system:monitoring'}
subjects: [{kind: ServiceAccount, name: scraper, namespace: metallb-system}]",
    );
    let token = |account, duration| {
        lab.kubectl(&["-n", NAMESPACE, "create", "token", account, "--duration", duration])
    };
    let (known, renewed) = (token("scraper", "1h"), token("scraper", "2h"));
    eventually("the scraper is let in", || {
        ensure!(scrape(&lab, &known) == "200");
        Ok(())
    });
    assert_eq!(scrape(&lab, &token("default", "1h")), "403");
    assert_eq!(scrape(&lab, "junk"), "401");

    let (before, start) = (reviews(&lab), Instant::now());
    let url = format!("https://{}:9120/metrics", lab.ipv4("n1"));
    let request =
        |n| format!("-ks -o /dev/null -w '%{{http_code}} ' --oauth2-bearer junk{n} {url}");
    let requests = Vec::from_iter((0..100).map(request)).join(" --next ");
    let answers = lab.run("client", &format!("curl {requests}"));
    for token in [&known, &known, &renewed] {
        assert_eq!(scrape(&lab, token), "200");
    }
    let (cost, allowed) = (reviews(&lab) - before, 11 + start.elapsed().as_secs() / 5);
    assert!((1..=allowed).contains(&cost), "{cost} reviews, for {answers}");
    assert!(answers.split_whitespace().all(|it| it == "401" || it == "429"), "{answers}");

    let connect = |_| TcpStream::connect((lab.ipv4("n1"), 9120)).unwrap();
    let _idle = lab.on("client", || Vec::from_iter((0..100).map(connect)));
    assert_eq!(scrape(&lab, &known), "200");
}

/// The status that n1's speaker answers within Prometheus's timeout.
fn scrape(lab: &Lab, token: &str) -> String {
    let (token, node) = (token.trim(), lab.ipv4("n1"));
    let curl = "curl -ks -m 10 -o /dev/null -w '%{http_code}' --oauth2-bearer";
    lab.try_run("client", &format!("{curl} {token} https://{node}:9120/metrics")).stdout
}

/// How many TokenReviews the API server has answered.
fn reviews(lab: &Lab) -> u64 {
    let page = lab.kubectl(&["get", "--raw", "/metrics"]);
    let counts = page.lines().filter(|line| {
        line.starts_with("apiserver_request_total{") && line.contains(r#"resource="tokenreviews""#)
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}
