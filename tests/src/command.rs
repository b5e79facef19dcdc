//! Running the `lodestone` command as the cluster's admin.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Lab, Output, binary, eventually};

impl Lab {
    /// Runs it on a host. It may fail.
    pub fn lodestone(&self, host: &str, arguments: &[&str]) -> Output {
        Output::of(self.command(host, binary()).args(arguments), "")
    }

    /// Waits until `status --check` fails with these words, and returns all that it says.
    #[track_caller]
    pub fn await_problem(&self, words: &str) -> String {
        eventually(&format!("status finds {words:?}"), || self.check_problem(words))
    }

    /// Fails unless it does so now.
    pub fn check_problem(&self, words: &str) -> Result<String> {
        let said = self.lodestone("cp", &["status", "--check", "--all"]);
        ensure!(said.code == Some(1) && said.stdout.contains(words), "{said:?}");
        Ok(said.stdout)
    }

    /// Fails unless `status` finds no problem, and has checked everything.
    pub fn check_no_problems(&self) -> Result<()> {
        let said = self.lodestone("cp", &["status", "--check"]).result()?;
        ensure!(said.starts_with("No problems.\n") && !said.contains("Note:"), "{said}");
        Ok(())
    }

    /// The steps of `explain` that are not `ok`, each as `LEVEL LINK: MESSAGE DETAILS`.
    pub fn findings(&self, host: &str, arguments: &[&str]) -> Result<Vec<String>> {
        let said = self.lodestone(host, &[&["explain", "-o", "json"], arguments].concat());
        let chain: Value =
            serde_json::from_str(&said.stdout).map_err(|_| anyhow::anyhow!("{said:?}"))?;
        let steps = chain["steps"].as_array().into_iter().flatten();
        let findings = steps.filter(|step| step["level"] != "ok").map(|step| {
            let [level, link, message] =
                ["level", "link", "message"].map(|key| step[key].as_str().unwrap_or_default());
            format!("{level} {link}: {message} {}", step["details"])
        });
        let findings = Vec::from_iter(findings);
        let is_broken = findings.iter().any(|finding| finding.starts_with("error"));
        ensure!(is_broken == (said.code == Some(1)), "{said:?}");
        Ok(findings)
    }

    /// Waits until `explain` has a step of this level and link with these words, and returns it.
    #[track_caller]
    pub fn await_finding(
        &self,
        host: &str,
        arguments: &[&str],
        start: &str,
        words: &str,
    ) -> String {
        eventually(&format!("explain says {start}: {words}"), || {
            let findings = self.findings(host, arguments)?;
            let found = findings.iter().find(|it| it.starts_with(start) && it.contains(words));
            found.cloned().ok_or_else(|| anyhow::anyhow!("{findings:#?}"))
        })
    }
}
