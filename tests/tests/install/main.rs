//! The main job, as a user does it: `kubectl apply`, a pool, a Service, and traffic reaches it.

mod addresses;
mod announcing;
mod daemons;
mod manifest;
mod metrics;

use lodestone_tests::{Lab, NAMESPACE, Options, Shared, repository};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.load_image();
    apply_manifest(&lab);
    lab.deploy_web();
    lab.await_rollout("Deployment", NAMESPACE, "controller");
    lab.await_rollout("DaemonSet", NAMESPACE, "speaker");
    lab
});

/// Returns kubectl's report.
fn apply_manifest(lab: &Lab) -> String {
    let manifest = repository().join("manifests/lodestone.yaml");
    let output = lab.try_kubectl(&["apply", "-f", manifest.to_str().unwrap()], "");
    assert_eq!(output.stderr, "", "kubectl warned");
    output.unwrap()
}
