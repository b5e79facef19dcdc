//! The main job: an image built, pushed and pulled, a pool, a Service, and its page.

use std::process::Command;

use lodestone_tests::{
    Checkout, Lab, NAMESPACE, Options, Output, REGISTRY, eventually, repository,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const PAGE: &str = "../README.md";

#[test]
#[ignore = "needs root"]
fn with_buildah_it_names_a_node_that_cannot_pull_and_then_installs_once() {
    let lab = start(Options { suffix: "-new", ..Options::nodes(2) });
    let checkout = Checkout::new(&lab);
    lab.block_registry("n2");
    let refused = checkout.follow(&lab, PAGE, "Install");
    assert!(refused.code != Some(0) && !refused.stderr.contains("node n1"), "{refused:?}");
    assert!(
        refused.stderr.contains("node n2 cannot pull it")
            && refused.stderr.contains("no route to host"),
        "{refused:?}"
    );
    assert_eq!(lab.list("DaemonSet", NAMESPACE, "").unwrap(), Vec::<Value>::new());
    lab.heal();

    main_job(&lab, &checkout, "buildah");
    let before = versions(&lab);
    let again = checkout.follow(&lab, PAGE, "Install");
    assert!(again.code == Some(0) && again.stderr.contains("nothing changed"), "{again:?}");
    assert_eq!(versions(&lab), before);

    // A registry that wants a login.
    let script = lodestone_tests::manual::section("install.md", "A registry with a login", "sh")
        .replace(REGISTRY, &format!("{REGISTRY}:5001"))
        .replace("USER", "lab")
        .replace("PASSWORD", "open-sesame");
    checkout
        .shell(&lab, &format!("buildah login -u lab -p open-sesame {REGISTRY}:5001\n{script}"))
        .unwrap();
    assert!(speakers_image(&lab).starts_with(&format!("{REGISTRY}:5001/")));
}

#[test]
#[ignore = "needs root"]
fn with_podman_it_installs_on_the_oldest_kubernetes_with_iptables_and_a_self_signed_certificate() {
    let oldest = Options {
        kubernetes: "1.30",
        proxy_mode: "iptables",
        self_signed: true,
        suffix: "-old",
        ..Options::nodes(2)
    };
    let lab = start(oldest);
    lab.need(&["podman", "conmon", "crun"]);
    let checkout = Checkout::new(&lab);
    main_job(&lab, &checkout, "podman");

    // The certificate may be in the system's store, and not in the kubeconfig.
    let bare = "sed 's/, certificate-authority-data: [^}]*//' \"$KUBECONFIG\" >bare.kubeconfig";
    let status = "lodestone status --kubeconfig bare.kubeconfig";
    let refused = checkout.shell(&lab, &format!("{bare}\n{status}"));
    assert!(refused.stderr.contains("certificate"), "{refused:?}");
    let store = lab.folder().join("pki/api.crt");
    checkout.shell(&lab, &format!("SSL_CERT_FILE='{}' {status}", store.display())).unwrap();
}

#[test]
fn where_it_cannot_install_a_tool_it_names_it_before_any_build() {
    let folder = TempDir::new().unwrap();
    let script = "for program in bash dirname; do ln -s \"$(command -v $program)\" \"$1\"; done
                  PATH=$1 CARGO_HOME=$1 \"$0\" true";
    let mut command = Command::new("bash");
    command.args(["-c", script]).arg(repository().join("tools/prepare")).arg(folder.path());
    let refused = Output::of(&mut command, "");
    assert!(refused.code == Some(1) && refused.stderr.contains("gcc curl jq"), "{refused:?}");
}

fn start(options: Options) -> Lab {
    let lab = Lab::start(options);
    lab.start_registry();
    lab.deploy_web();
    lab
}

fn main_job(lab: &Lab, checkout: &Checkout, builder: &str) {
    let install = lodestone_tests::manual::section(PAGE, "Install", "sh");
    checkout.shell(lab, &format!("export BUILDER={builder}\n{install}")).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    assert!(speakers_image(lab).starts_with(&format!("{REGISTRY}/lodestone:{version}@sha256:")));
    let tags = checkout.shell(lab, "tar -xOf target/lodestone-image.tar manifest.json").unwrap();
    assert!(tags.contains(&format!("docker.io/library/lodestone:{version}")), "{tags}");

    checkout.follow(lab, PAGE, "Give it addresses").unwrap();
    lab.apply_web_service("my-service", json!({}));
    let address = lab.await_addresses("my-service", 1)[0];
    for client in ["client", "far"] {
        eventually("the page is served", || lab.fetch(client, address));
    }
    let explained = eventually("all is well", || checkout.follow(lab, PAGE, "Ask why").result());
    assert!(explained.contains(&address.to_string()), "{explained}");
}

fn speakers_image(lab: &Lab) -> String {
    let pod = lab.speaker_pod("n1").unwrap();
    pod["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
}

/// Which Pods run, and the generations of their workloads.
fn versions(lab: &Lab) -> Vec<Value> {
    let objects = ["Pod", "DaemonSet", "Deployment"]
        .map(|kind| lab.list(kind, NAMESPACE, "app=metallb").unwrap());
    let version =
        |object: &Value| json!([object["metadata"]["uid"], object["metadata"]["generation"]]);
    objects.iter().flatten().map(version).collect()
}
