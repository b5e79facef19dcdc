//! A stand-in for the Prometheus Operator: its CRDs, and the scrape job that a monitor means.

use std::fs;

use anyhow::ensure;
use lodestone_tests::{NAMESPACE, eventually};
use serde_json::{Value, json};

use crate::user::{User, text};

/// They take any spec.
pub(crate) fn install_crds(user: &User) {
    for kind in ["PodMonitor", "ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        user.apply(&format!(
            "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {plural}.monitoring.coreos.com}}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {{kind: {kind}, plural: {plural}}}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}"
        ));
    }
    user.shell("kubectl wait --for condition=Established crd --all");
}

/// The job for the cluster's one `podmonitor` or `servicemonitor`.
pub(crate) fn job(user: &User, kind: &str) -> Value {
    let listed = user.kubectl(&["-n", NAMESPACE, "get", kind, "-o", "jsonpath={.items[0].spec}"]);
    let spec: Value = serde_json::from_str(&listed).unwrap();
    let (endpoint, role, port) = match kind {
        "podmonitor" => (&spec["podMetricsEndpoints"][0], "pod", "pod_container"),
        _ => (&spec["endpoints"][0], "endpoints", "endpoint"),
    };
    assert!(endpoint["bearerTokenFile"].is_null(), "it sends Prometheus's own token");
    let labels = spec["selector"]["matchLabels"].as_object().unwrap().iter();
    let labels = Vec::from_iter(labels.map(|(label, value)| format!("{label}={}", text(value))));
    let (tls, rename) = (&endpoint["tlsConfig"], &endpoint["relabelings"][0]);
    let token = secret_file(user, &endpoint["authorization"]["credentials"]);
    let through_api = format!("kubectl --token \"$(cat {token})\" get --raw /metrics");
    assert!(user.try_shell(&through_api).stderr.contains("Forbidden"), "the token has a right");
    json!({
        "job_name": kind,
        "honor_labels": endpoint["honorLabels"],
        "scheme": endpoint["scheme"],
        "authorization": {"credentials_file": token},
        "tls_config": {
            "insecure_skip_verify": tls["insecureSkipVerify"],
            "server_name": tls["serverName"],
            "ca_file": tls.get("ca").map(|ca| secret_file(user, &ca["secret"])),
        },
        "kubernetes_sd_configs": [{
            "role": role,
            "namespaces": {"names": [NAMESPACE]},
            "selectors": [{"role": role, "label": labels.join(",")}],
        }],
        "relabel_configs": [
            {
                "action": "keep",
                "source_labels": [format!("__meta_kubernetes_{port}_port_name")],
                "regex": endpoint["port"],
            },
            {
                "source_labels": rename["sourceLabels"],
                "target_label": rename["targetLabel"],
                "replacement": rename["replacement"],
            },
        ],
    })
}

/// Writes out the key of a Secret that a selector names, and returns the file's path.
fn secret_file(user: &User, selector: &Value) -> String {
    let (name, key) = (text(&selector["name"]), text(&selector["key"]));
    let path = user.home().join(format!("{name}-{key}")).display().to_string();
    eventually("the Secret is filled", || {
        let template = format!(r#"{{{{index .data "{key}" | base64decode}}}}"#);
        let script =
            format!("kubectl -n {NAMESPACE} get secret {name} -o go-template='{template}'");
        let content = user.try_shell(&script).result()?;
        ensure!(!content.is_empty());
        Ok(fs::write(&path, content)?)
    });
    path
}
