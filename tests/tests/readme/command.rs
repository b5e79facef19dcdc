//! The command, installed in each way that Cargo has, and the demonstration.

use std::process::Command;

use lodestone_tests::{Output, binary, manual, repository};
use tempfile::TempDir;

/// Runs a script in the repository. Cargo installs into `$ROOT`, with no optimisation so that it
/// shares the tests' builds of the dependencies.
fn run(script: &str) -> String {
    let root = TempDir::new().unwrap();
    let prelude = r#"export CARGO_INSTALL_ROOT=$ROOT CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
        cargo() { if [[ $1 == install ]]; then command cargo "$@" --debug; else command cargo "$@"; fi; }"#;
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", &format!("{prelude}\n{script}")]);
    command.current_dir(repository()).env("ROOT", root.path()).env("LODESTONE_BINARY", binary());
    Output::of(command.env_remove("MAKEFLAGS"), "").unwrap()
}

#[test]
#[ignore = "builds the command three times"]
fn the_command_carries_its_manifest_from_a_clone_a_git_url_and_packages() {
    let expected =
        Output::of(Command::new(binary()).args(["manifest", "--image=a/b"]), "").unwrap();
    assert!(expected.contains("kind: DaemonSet"));
    // A commit of the files as they are now.
    let from_git = r#"git init -q "$ROOT/clone"
        git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC "$ROOT/clone"
        git -C "$ROOT/clone" add --all
        git -C "$ROOT/clone" -c user.name=test -c user.email=test@example.com commit -qm test
        cargo install --locked --git "file://$ROOT/clone" lodestone"#;
    // No registry has the other crates, so they are taken from their packages too.
    let from_packages = r#"cargo package --workspace --exclude lodestone-tests --no-verify --allow-dirty --exclude-lockfile
        version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml) patches=()
        for crate in "$CARGO_TARGET_DIR"/package/*-"$version".crate; do tar -xf "$crate" -C "$ROOT"; done
        for folder in "$ROOT"/lodestone-*-"$version"; do
          patches+=(--config "patch.crates-io.$(basename "$folder" "-$version").path='$folder'")
        done
        cp Cargo.lock "$ROOT/lodestone-$version"
        cargo install --locked --path "$ROOT/lodestone-$version" "${patches[@]}" --config profile.dev.debug=false"#;
    for install in
        [&manual::section("../README.md", "Get the command", "sh"), from_git, from_packages]
    {
        let printed =
            run(&format!("{{\n{install}\n}} >&2\n$ROOT/bin/lodestone manifest --image=a/b"));
        assert!(printed == expected, "{install}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_demonstration_runs_to_its_end() {
    let shown = run(&manual::section("../README.md", "Try it and test it", "sh"));
    assert!(shown.contains("198.18.16."), "{shown}");
}
