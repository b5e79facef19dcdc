//! Doing harm to a node's kube-proxy, and mending it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, ensure};

use crate::{Lab, Process, Signal, eventually, repository};

impl Lab {
    /// A node's kube-proxy, if it runs.
    pub fn kube_proxy(&self, node: &str) -> Option<Process> {
        self.program(node, "kube-proxy")
    }

    /// The process of one of a node's programs, such as its kubelet.
    pub fn program(&self, node: &str, name: &str) -> Option<Process> {
        let namespace = fs::metadata(self.namespace_path(node)).expect("a node").ino();
        Process::all().find(|process| {
            let program = process.command_line();
            program.split('\0').next().is_some_and(|it| it.ends_with(name))
                && fs::metadata(format!("/proc/{}/ns/net", process.0))
                    .is_ok_and(|it| it.ino() == namespace)
        })
    }

    /// Kills it, if it runs. Its rules stay.
    #[track_caller]
    pub fn kill_kube_proxy(&self, node: &str) {
        let Some(process) = self.kube_proxy(node) else { return };
        process.signal(Signal::SIGKILL);
        eventually("kube-proxy has ended", || {
            ensure!(!process.is_running());
            Ok(())
        });
    }

    /// Starts it afresh in nftables mode, and waits until it has written its rules.
    #[track_caller]
    pub fn restart_kube_proxy(&self, node: &str) {
        self.kill_kube_proxy(node);
        let script = repository().join("tests/lab/lab");
        let start =
            r#"setsid --fork "$0" run-kube-proxy --proxy-mode=nftables </dev/null >/dev/null 2>&1"#;
        self.script(&["inside", node, "sh", "-c", start, script.to_str().expect("a path")]);
        eventually("kube-proxy has written its rules", || {
            self.kube_proxy(node).context("it does not run")?;
            let page = self.http_get(node, ([127, 0, 0, 1], 10256), "/healthz")?;
            ensure!(!page.contains("0001-01-01"), "{page}");
            Ok(())
        });
    }
}
