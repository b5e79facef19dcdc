//! A real Prometheus, on the host `cp`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Daemon, Lab, Output, eventually};

/// Its alerts fire after a second.
pub fn start(lab: &Lab, jobs: Vec<Value>, mut rules: Value) -> Daemon<'_> {
    lab.need(&["prometheus"]);
    for rule in rules["groups"][0]["rules"].as_array_mut().expect("a group of rules") {
        rule["for"] = json!("1s");
    }
    let mut configuration = json!({"scrape_configs": jobs});
    configuration["global"] = json!({"scrape_interval": "3s", "evaluation_interval": "1s"});
    configuration["rule_files"] = json!([lab.write("rules.json", &rules.to_string())]);
    let file = lab.write("prometheus.json", &configuration.to_string());
    let command = ["prometheus", "--config.file", &file, "--storage.tsdb.path=/run/prometheus"];
    lab.spawn("prometheus", "cp", &command)
}

/// `labels` are matchers, such as `pool='lan'`.
#[track_caller]
pub fn await_alert(lab: &Lab, name: &str, labels: &str) {
    eventually(&format!("{name} fires"), || {
        let firing =
            query(lab, &format!("ALERTS{{alertname='{name}', alertstate='firing', {labels}}}"))?;
        ensure!(!firing.is_empty());
        Ok(())
    });
}

/// The series that an expression has now.
pub fn query(lab: &Lab, expression: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(ask(lab, "query", &format!("query={expression}"))?["result"].take())?)
}

/// The data at a path of its API.
pub fn ask(lab: &Lab, path: &str, parameter: &str) -> Result<Value> {
    let mut curl = lab.command("cp", "curl");
    curl.args(["-sS", "--noproxy", "*", "--get", "--data-urlencode", parameter]);
    let body = Output::of(curl.arg(format!("http://127.0.0.1:9090/api/v1/{path}")), "").result()?;
    let mut answer: Value = serde_json::from_str(&body)?;
    ensure!(answer["status"] == "success", "{parameter}: {answer}");
    Ok(answer["data"].take())
}

/// The names of our metrics in a text.
pub fn metric_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("metallb_") || word.starts_with("lodestone_"))
        .filter(|word| !word.ends_with('_'))
}
