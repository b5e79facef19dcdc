//! The rules hold however Lodestone was installed, and bind nobody else.

use lodestone_tests::{Checkout, Install, Lab, NAMESPACE, Options, eventually};
use serde_json::json;

use crate::rules::{Site, event};

#[test]
#[ignore = "needs the lab"]
fn the_manifest_confines_its_own_accounts_and_no_others() {
    let lab = Lab::start(Options::nodes(0));
    lab.install(&Install::default());
    Site { lab: &lab, namespace: NAMESPACE, prefix: "" }.assert_is_confined();

    for (namespace, role) in [("default", "system:node"), ("kube-public", "cluster-admin")] {
        lab.kubectl(&["create", "serviceaccount", "speaker", "-n", namespace]);
        let binding =
            [format!("--clusterrole={role}"), format!("--serviceaccount={namespace}:speaker")];
        lab.kubectl(&["create", "clusterrolebinding", namespace, &binding[0], &binding[1]]);
        let site = Site { lab: &lab, namespace, prefix: "" };
        let namesake = site.account("speaker", "a");
        eventually("a namesake is free", || namesake.may(&event("/reason", json!("Other"))));
    }
}

#[test]
#[ignore = "needs the lab"]
fn so_do_kustomize_and_helm_side_by_side_on_the_oldest_kubernetes() {
    let oldest = Options { kubernetes: "1.30", proxy_mode: "iptables", ..Options::nodes(0) };
    let lab = Lab::start(Options { suffix: "oldest", ..oldest });
    lab.need(&["helm"]);
    let checkout = Checkout::new(&lab);
    checkout.save("site/kustomization.yaml", "{resources: [../manifests], namespace: moved}");
    let script = "kubectl apply -k site
        helm install lodestone manifests/chart -n charted --create-namespace --skip-crds";
    checkout.shell(&lab, script).unwrap();
    Site { lab: &lab, namespace: "moved", prefix: "" }.assert_is_confined();
    Site { lab: &lab, namespace: "charted", prefix: "lodestone-" }.assert_is_confined();

    let warnings = "jsonpath={.items[*].status.typeChecking.expressionWarnings}";
    assert_eq!(lab.kubectl(&["get", "validatingadmissionpolicies", "-o", warnings]).trim(), "");
}
