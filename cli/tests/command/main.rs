//! The command, run as a user runs it, with no cluster.

mod check;
#[cfg(target_os = "linux")]
mod control_plane;
mod examples;
mod manifest;
#[cfg(target_os = "linux")]
mod reference;

use std::io::Write;
use std::process::{Command, Stdio};

/// Returns the exit status, and all that was printed.
fn lodestone(arguments: &[&str], input: impl AsRef<[u8]>) -> (i32, String) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_lodestone"))
        .args(arguments)
        .env("KUBECONFIG", "/nonexistent/kubeconfig")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The command may finish without reading all of its input.
    child.stdin.take().unwrap().write_all(input.as_ref()).ok();
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let broken = "users:\n- name: me\n  user:\n    token: sesame\n   stray: [\n";
    for command in [
        &["status"][..],
        #[cfg(target_os = "linux")]
        &["allocator"],
    ] {
        let (code, said) = lodestone(&[command, &["--kubeconfig", "/dev/stdin"]].concat(), broken);
        assert!(code != 0 && said.contains("line 5") && !said.contains("sesame"), "{said}");
    }
}

#[test]
fn completions_name_the_subcommands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = lodestone(&["completion", shell], "");
        assert!(code == 0 && script.contains("check") && script.contains("kubeconfig"), "{shell}");
    }
}
