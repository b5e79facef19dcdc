//! A service account's token, as a Pod on some node has it.

use anyhow::{Result, ensure};
use lodestone_tests::{Lab, Output};
use serde_json::{Value, json};

pub(crate) struct Account<'a> {
    lab: &'a Lab,
    pub token: String,
}

/// One call to the API. A write is a dry run, which passes authorization and admission all the same.
#[derive(Clone, Debug)]
pub(crate) struct Call(pub &'static str, pub String, pub Value);

impl<'a> Account<'a> {
    pub(crate) fn on_node(lab: &'a Lab, namespace: &str, account: &str, node: &str) -> Self {
        let spec = json!({
            "nodeName": node, "serviceAccountName": account, "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "token", "image": "none"}],
        });
        let name = format!("{account}.{}", &node[node.len().saturating_sub(20)..]);
        let metadata = json!({"name": name, "namespace": namespace});
        lab.apply_json(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        )
        .unwrap();
        let pod = ["--bound-object-kind=Pod", "--bound-object-name", &name];
        let token =
            lab.kubectl(&[&["create", "token", account, "-n", namespace], &pod[..]].concat());
        Self { lab, token: token.trim().into() }
    }

    pub(crate) fn may(&self, call: &Call) -> Result<()> {
        let (code, answer) = self.send(call)?;
        ensure!(code.starts_with('2'), "{call:?} is refused: {answer}");
        Ok(())
    }

    /// `words` tell the intended refusal from any other, such as an error in an expression.
    pub(crate) fn may_not(&self, call: &Call, words: &str) -> Result<()> {
        let (code, answer) = self.send(call)?;
        ensure!(code == "403", "{call:?} gets {code}");
        ensure!(answer.contains(words), "{call:?} is refused without {words:?}: {answer}");
        Ok(())
    }

    fn send(&self, Call(method, path, body): &Call) -> Result<(String, String)> {
        let mut curl = self.lab.command("cp", "curl");
        curl.args(["-sS", "--noproxy", "*", "-X", method, "-w", "\n%{http_code}", "--cacert"]);
        curl.arg(self.lab.folder().join("pki/api-ca.crt"));
        curl.args(["-H", &format!("Authorization: Bearer {}", self.token)]);
        curl.arg(format!("https://{}:6443{path}", self.lab.ipv4("cp")));
        if *method != "GET" {
            curl.args(["--url-query", "dryRun=All"]);
        }
        if !body.is_null() {
            let format = if *method == "PATCH" { "merge-patch+json" } else { "json" };
            curl.args(["-H", &format!("Content-Type: application/{format}")]);
            curl.args(["--data-binary", &body.to_string()]);
        }
        let output = Output::of(&mut curl, "").result()?;
        let (answer, code) = output.rsplit_once('\n').unwrap_or_default();
        Ok((code.into(), answer.into()))
    }
}
