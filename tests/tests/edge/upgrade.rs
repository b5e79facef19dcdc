//! Hosts that ran the last release.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Output, holds_for, repository};
use serde_json::{Value, json};

use crate::site::{CLUSTER, Site};

fn release() -> String {
    let mut build = Command::new(repository().join("tests/tests/upgrade/build-release"));
    format!("{}/lodestone", Output::of(&mut build, "").unwrap().trim())
}

#[test]
#[ignore = "needs root and the lab"]
fn what_the_last_release_served_stays_until_it_is_listed() {
    let release = release();
    let lab = CLUSTER.concurrent();
    let site = Site::new(&lab, 18, "haproxy", &json!({"addresses": null}));
    let address = site.ipv4(1);
    site.apply("web", address, json!({}));
    let agents = [1, 2].map(|index| site.start_binary(&site.host(index), &release));
    agents.iter().for_each(|agent| agent.await_valid(1));
    site.await_page(address);
    let [old, standby] = site.by_role(agents, address);

    let host = standby.host.clone();
    standby.stop();
    let agent = site.start(&host);
    let line = format!(r#"addresses: ["{address}"]"#);
    agent.await_log(&line.replace('"', "\\\""));
    agent.await_metric("proxy_up", |up| up == 1);
    holds_for(Duration::from_secs(6), "the two releases elect one host", || {
        ensure!(lab.owner(address)? == old.host.name);
        Ok(())
    });
    old.stop();
    site.await_owner(address, &host.name);

    agent.stop();
    let mut agent = site.start(&host);
    site.apply("new", site.ipv4(2), json!({}));
    site.await_reason("new", "AddressNotAllowed");
    assert!(site.await_reason("web", "Serving").ends_with(&line));
    site.await_page(address);

    for (listed, valid) in [(json!([address]), 1), (json!([]), 0)] {
        agent.stop();
        let mut settings: Value = serde_json::from_slice(&fs::read(&host.config).unwrap()).unwrap();
        settings["addresses"] = listed;
        fs::write(&host.config, settings.to_string()).unwrap();
        agent = site.start(&host);
        agent.await_valid(valid);
        assert!(!agent.daemon.log().contains("before the upgrade"));
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn an_envoy_whose_template_needs_root_keeps_it_and_says_so() {
    let release = release();
    let lab = CLUSTER.concurrent();
    let template = format!(
        r#"{{% extends 'envoy' %}}{{% block extra_listeners %}}
    - name: logged
      address: {{socket_address: {{address: 127.0.0.1, port_value: 8000}}}}
      filter_chains: [{{filters: []}}]
      access_log:
        - name: file
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
            path: {}/access.log
{{% endblock %}}"#,
        lab.folder().display()
    );
    let settings = json!({"envoy": {"template": lab.write("logged.j2", &template)}});
    let site = Site::new(&lab, 16, "envoy", &settings);
    site.apply("web", site.ipv4(1), json!({}));
    let host = site.host(1);
    let old = site.start_binary(&host, &release);
    site.await_page(site.ipv4(1));
    old.stop();
    let agent = site.start(&host);
    agent.await_log("Envoy keeps the agent's privileges");
    agent.await_valid(1);
    site.await_page(site.ipv4(1));
}
