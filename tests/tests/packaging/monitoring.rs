//! A real Prometheus, with the shipped scrape jobs, rules and dashboard.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use lodestone_tests::{Daemon, Output, eventually};
use serde_json::{Value, json};

use crate::chart::{only, render};
use crate::user::{User, items, text};

#[test]
#[ignore = "needs root"]
fn prometheus_scrapes_both_ways_and_evaluates_every_query() {
    let user = User::new();
    user.need(&["prometheus", "arping"]);
    user.save("values.yaml", VALUES);
    user.shell("helm install metallb manifests/chart -n metallb-system -f values.yaml --wait");
    let rendered = render("prometheus: {prometheusRule: {enabled: true, excludePools: meant-.*}}");
    let rules = &only(&rendered, "PrometheusRule")["spec"];
    let _prometheus = start_prometheus(&user, rules.clone());

    for pool in ["full", "meant-full"] {
        let annotations = json!({"metallb.io/address-pool": pool});
        user.apply_web_service(pool, json!({"metadata": {"annotations": annotations}}));
        user.await_page(user.await_addresses(pool, 1)[0]);
    }
    user.apply_web_service("waiting", json!({}));

    eventually("three daemons are scraped both ways", || {
        for job in ["metallb-http", "metallb-https"] {
            let up = query(&user, &format!("up{{job='{job}'}} == 1"))?;
            ensure!(up.len() == 3, "{}", ask(&user, "targets", "state=active")?);
        }
        Ok(())
    });

    eventually("the alerts fire", || {
        // Another host claims an address, as a misconfigured machine would.
        user.try_run(
            "router",
            "ip address add 198.18.16.1/32 dev eth0; arping -U -c 1 -w 1 -I eth0 198.18.16.1
             ip address del 198.18.16.1/32 dev eth0",
        );
        let firing = query(&user, "ALERTS{alertstate='firing'}")?;
        let firing: BTreeSet<_> = firing
            .iter()
            .map(|alert| &alert["metric"])
            .map(|labels| (text(&labels["alertname"]), labels["pool"].as_str()))
            .collect();
        let expected = BTreeSet::from([
            ("LodestoneAddressConflict", None),
            ("LodestoneServicesWaiting", None),
            ("MetalLBAddressPoolExhausted", Some("full")),
            ("MetalLBAddressPoolUsage75Percent", Some("full")),
            ("MetalLBAddressPoolUsage85Percent", Some("full")),
            ("MetalLBAddressPoolUsage95Percent", Some("full")),
            ("MetalLBBGPSessionDown", None),
        ]);
        ensure!(firing == expected, "{firing:?}");
        Ok(())
    });

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../manifests/chart/monitoring/dashboard.json"))
            .unwrap();
    let panels = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> = panels
        .chain(items(&rules["groups"][0]["rules"]))
        .map(|source| text(&source["expr"]).replace("$job", ".+").replace("$__rate_interval", "1m"))
        .collect();
    let manual = include_str!("../../../docs/monitoring.md");
    eventually("every query evaluates, and every metric that is named exists", || {
        queries.iter().try_for_each(|expression| query(&user, expression).map(drop))?;
        let known = ask(&user, "label/__name__/values", "limit=0")?;
        let named = queries.iter().map(String::as_str).chain([manual]).flat_map(metric_names);
        let missing: BTreeSet<_> =
            named.filter(|name| !items(&known).contains(&json!(name))).collect();
        ensure!(missing.is_empty(), "no daemon exports {missing:?}");
        Ok(())
    });

    user.shell("kubectl -n metallb-system delete serviceaccount metallb-speaker");
    eventually("speakers whose tokens are revoked raise an alert", || {
        let firing =
            query(&user, "ALERTS{alertname='LodestoneApiServerLost', alertstate='firing'}")?;
        ensure!(!firing.is_empty());
        Ok(())
    });
}

/// Runs Prometheus outside the cluster, with no more rights than the chart gave its account.
fn start_prometheus(user: &User, mut rules: Value) -> Daemon<'_> {
    user.shell("kubectl -n metallb-system create serviceaccount prometheus");
    let kubeconfig = user.kubeconfig_for("prometheus");
    let token = user.shell("kubectl -n metallb-system create token prometheus");

    for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
        rule["for"] = json!("1s");
    }
    let jobs = fs::read_to_string(user.home().join("manifests/monitoring/scrape.yaml")).unwrap();
    let mut configuration: Value = serde_saphyr::from_str(&jobs).unwrap();
    for job in configuration["scrape_configs"].as_array_mut().unwrap() {
        job["kubernetes_sd_configs"][0]["kubeconfig_file"] = json!(kubeconfig);
        if let Some(authorization) = job.get_mut("authorization") {
            authorization["credentials_file"] = json!(user.write("token", &token));
        }
    }
    configuration["global"] = json!({"scrape_interval": "3s", "evaluation_interval": "1s"});
    configuration["rule_files"] = json!([user.write("rules.json", &rules.to_string())]);
    let file = user.write("prometheus.json", &configuration.to_string());
    user.spawn(
        "prometheus",
        "cp",
        &["prometheus", "--config.file", &file, "--storage.tsdb.path=/run/prometheus"],
    )
}

/// The series that an expression has now.
fn query(user: &User, expression: &str) -> Result<Vec<Value>> {
    Ok(items(&ask(user, "query", &format!("query={expression}"))?["result"]).to_vec())
}

fn ask(user: &User, path: &str, parameter: &str) -> Result<Value> {
    let mut curl = user.command("cp", "curl");
    curl.args(["-sS", "--noproxy", "*", "--get", "--data-urlencode", parameter]);
    let body = Output::of(curl.arg(format!("http://127.0.0.1:9090/api/v1/{path}")), "").result()?;
    let mut answer: Value = serde_json::from_str(&body)?;
    ensure!(answer["status"] == "success", "{parameter}: {answer}");
    Ok(answer["data"].take())
}

fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("metallb_") || word.starts_with("lodestone_"))
        .filter(|word| !word.ends_with('_'))
}

/// Two pools of one address, and a BGP peer that does not answer.
const VALUES: &str = "
ipAddressPools:
  full: {addresses: [198.18.16.1/32]}
  meant-full: {addresses: [198.18.16.2/32]}
l2Advertisements: {all: {}}
bgpAdvertisements: {all: {}}
bfdProfiles: {usual: {}}
bgpPeers:
  router: {myASN: 64512, peerASN: 64513, peerAddress: 198.18.0.1, bfdProfile: usual}
prometheus:
  serviceAccount: prometheus
  namespace: metallb-system
";
