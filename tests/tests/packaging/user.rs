//! A user's shell, on a cluster that has no load balancer yet.

use std::net::IpAddr;
use std::ops::Deref;
use std::path::Path;

use anyhow::ensure;
use lodestone_tests::{Checkout, Lab, NAMESPACE, Options, Output, Shared, Turn, eventually};
use serde_json::Value;

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.need(&["helm"]);
    lab.load_image();
    lab.start_registry();
    lab.deploy_web();
    lab
});

pub(crate) struct User {
    lab: Turn<'static>,
    checkout: Checkout,
}

impl User {
    /// The install namespace exists and is empty.
    pub(crate) fn new() -> Self {
        let user = Self::arrive();
        user.shell(
            "kubectl -n metallb-system delete --cascade=foreground daemonset,deployment --all
             kubectl -n metallb-system delete --all \
               configmap,lease,role,rolebinding,secret,service,serviceaccount",
        );
        user.apply("{apiVersion: v1, kind: Namespace, metadata: {name: metallb-system}}");
        user
    }

    /// Slower than [`Self::new`], because deleting a namespace is.
    pub(crate) fn without_namespace() -> Self {
        let user = Self::arrive();
        user.shell("kubectl delete namespace metallb-system --ignore-not-found");
        user
    }

    fn arrive() -> Self {
        let lab = CLUSTER.exclusive();
        let user = Self { checkout: Checkout::new(&lab), lab };
        user.delete("ValidatingWebhookConfiguration", "", "metallb-webhook-configuration");
        for (kind, labels) in [
            ("ClusterRole", OURS),
            ("ClusterRoleBinding", OURS),
            ("ValidatingAdmissionPolicy", OURS),
            ("ValidatingAdmissionPolicyBinding", OURS),
            ("CustomResourceDefinition", ""),
        ] {
            eventually("the last test's objects are gone", || {
                let left = user.names(kind, labels);
                left.iter().for_each(|name| user.delete(kind, "", name));
                ensure!(left.is_empty(), "{left:?}");
                Ok(())
            });
        }
        user
    }

    pub(crate) fn home(&self) -> &Path {
        self.checkout.path()
    }

    /// Writes a file in the user's folder.
    pub(crate) fn save(&self, name: &str, text: &str) {
        self.checkout.save(name, text);
    }

    pub(crate) fn try_shell(&self, script: &str) -> Output {
        self.checkout.shell(self, script)
    }

    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        self.try_shell(script).unwrap()
    }

    /// Runs the commands under a heading of the manual.
    #[track_caller]
    pub(crate) fn follow(&self, page: &str, heading: &str) -> String {
        self.checkout.follow(self, page, heading).unwrap()
    }

    /// Runs a script in a clone that builds another binary of the same version, and expects it to
    /// replace every Pod.
    #[track_caller]
    pub(crate) fn upgrade(&self, script: &str) {
        let before = self.names("Pod", OURS);
        self.shell(&format!(
            "{{ cat lodestone; echo; }} >newer; export LODESTONE_BINARY=$PWD/newer\n{script}"
        ));
        eventually("every Pod is new", || {
            let pods = self.names("Pod", OURS);
            ensure!(pods.iter().all(|pod| !before.contains(pod)), "{pods:?}");
            Ok(())
        });
    }

    /// The names of the objects of a kind, in the install namespace if the kind has namespaces.
    pub(crate) fn names(&self, kind: &str, labels: &str) -> Vec<String> {
        let objects = self.list(kind, NAMESPACE, labels).expect("list");
        objects.iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    }

    /// Waits until a client that has no MAC cached gets a page.
    #[track_caller]
    pub(crate) fn await_page(&self, address: IpAddr) {
        eventually(&format!("{address} serves its page"), || {
            self.run("client", "ip neighbour flush all");
            self.fetch("client", address)
        });
    }

    #[track_caller]
    pub(crate) fn await_no_daemons(&self) {
        eventually("Lodestone's Pods are gone", || {
            let pods = self.names("Pod", OURS);
            ensure!(pods.is_empty(), "{pods:?}");
            Ok(())
        });
    }
}

impl Deref for User {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Selects what the chart or the manifest installed.
pub(crate) const OURS: &str = "app.kubernetes.io/part-of=lodestone";
