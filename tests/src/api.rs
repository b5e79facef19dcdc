//! The Kubernetes API as JSON, as the cluster's admin.
//!
//! Objects are named by kind, namespace (ignored for kinds that have none) and name. These calls
//! share one connection, so polling with them costs far less than with kubectl.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::channel::oneshot;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::Value;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

use crate::{Lab, Output};

/// A client, and the thread on the host `cp` that runs it until this is dropped.
pub(crate) struct Connection {
    client: Client,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Lab {
    /// kube alone refuses a self-signed certificate, which the daemons and kubectl do verify.
    fn own_kubeconfig(&self) -> Kubeconfig {
        let mut file = Kubeconfig::read_from(self.kubeconfig()).expect("read the kubeconfig");
        for cluster in file.clusters.iter_mut().flat_map(|named| &mut named.cluster) {
            cluster.insecure_skip_tls_verify = Some(self.options.self_signed);
        }
        file
    }

    fn connect(&self) -> Connection {
        let kubeconfig = self.own_kubeconfig();
        let (sender, receiver) = mpsc::channel();
        self.thread_on("cp", move || {
            runtime().block_on(async {
                let (_stop, stopped) = oneshot::channel();
                sender
                    .send(Connection {
                        client: client(kubeconfig).await,
                        runtime: Handle::current(),
                        _stop,
                    })
                    .ok();
                stopped.await.ok();
            });
        });
        receiver.recv().expect("a client")
    }

    /// Runs async code on the host `cp` with a kube client, which works only there.
    pub fn with_client<T: Send>(&self, work: impl AsyncFnOnce(Client) -> T + Send) -> T {
        let kubeconfig = self.own_kubeconfig();
        self.on("cp", || runtime().block_on(async { work(client(kubeconfig).await).await }))
    }

    /// Runs a task on the shared connection.
    pub(crate) fn spawn_task<F>(&self, task: impl FnOnce(Client) -> F) -> JoinHandle<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let connection = self.connection.get_or_init(|| self.connect());
        connection.runtime.spawn(task(connection.client.clone()))
    }

    fn call<T: Send + 'static, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel();
        self.spawn_task(|client| request(client).map(move |response| drop(sender.send(response))));
        Ok(receiver
            .recv_timeout(Duration::from_secs(120))
            .context("the API server did not answer")??)
    }

    /// One object.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Value> {
        let name = name.to_owned();
        let object = self.call(|client| {
            let api = api(client, api_version(kind), kind, namespace);
            async move { api.get(&name).await }
        })?;
        Ok(serde_json::to_value(object)?)
    }

    /// The objects that match a label selector. An empty namespace or selector means all.
    pub fn list(&self, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let parameters = ListParams::default().labels(labels);
        let list = self.call(|client| {
            let api = api(client, api_version(kind), kind, namespace);
            async move { api.list(&parameters).await }
        })?;
        Ok(list.items.into_iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    /// Applies YAML documents, server-side. An object with no namespace goes in `default`, or if
    /// it is a `metallb.io` one, in the install namespace.
    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.try_apply(yaml).expect("apply");
    }

    /// [`Self::apply`], which the API server may refuse.
    pub fn try_apply(&self, yaml: &str) -> Result<()> {
        documents(yaml)?.into_iter().try_for_each(|object| self.apply_json(object).map(drop))
    }

    /// Applies one object as [`Self::apply`] does, and returns it as stored.
    pub fn apply_json(&self, object: Value) -> Result<Value> {
        let text =
            |pointer: &str| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let version = text("/apiVersion").context("no apiVersion")?;
        let kind = text("/kind").context("no kind")?;
        let name = text("/metadata/name").context("no name")?;
        let usual = if version.starts_with("metallb.io/") { crate::NAMESPACE } else { "default" };
        let namespace = text("/metadata/namespace").unwrap_or(usual.to_owned());
        let stored = self.call(|client| {
            let api = api(client, &version, &kind, &namespace);
            async move {
                api.patch(&name, &PatchParams::apply("tests").force(), &Patch::Apply(object)).await
            }
        })?;
        Ok(serde_json::to_value(stored)?)
    }

    /// Merges JSON into an object; `null` removes a field. A patch of `status` goes to that
    /// subresource.
    #[track_caller]
    pub fn patch(&self, kind: &str, namespace: &str, name: &str, patch: Value) {
        let (name, is_status) = (name.to_owned(), patch.get("status").is_some());
        let result = self.call(|client| {
            let api = api(client, api_version(kind), kind, namespace);
            let (parameters, patch) = (PatchParams::default(), Patch::Merge(patch));
            async move {
                match is_status {
                    true => api.patch_status(&name, &parameters, &patch).await,
                    false => api.patch(&name, &parameters, &patch).await,
                }
            }
        });
        result.expect("patch");
    }

    /// Asks for an object's deletion, if it exists, and does not wait for it to go.
    #[track_caller]
    pub fn delete(&self, kind: &str, namespace: &str, name: &str) {
        self.try_delete(kind, namespace, name).expect("delete");
    }

    /// [`Self::delete`], for when the API server may be away.
    pub fn try_delete(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.call(|client| {
            let api = api(client, api_version(kind), kind, namespace);
            async move {
                match api.delete(&name, &DeleteParams::background()).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                    result => result.map(drop),
                }
            }
        })
    }

    /// The events of every object with this name in a namespace.
    pub fn events(&self, namespace: &str, name: &str) -> Result<Vec<Value>> {
        let mut events = self.list("Event", namespace, "")?;
        events.retain(|event| event["involvedObject"]["name"] == name);
        Ok(events)
    }

    /// Runs kubectl and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments, "").unwrap()
    }

    /// Runs kubectl, which may fail, with this standard input.
    pub fn try_kubectl(&self, arguments: &[&str], input: &str) -> Output {
        Output::of(self.command("cp", "kubectl").args(arguments), input)
    }
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime")
}

pub(crate) fn documents(yaml: &str) -> Result<Vec<Value>> {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

async fn client(kubeconfig: Kubeconfig) -> Client {
    let options = KubeConfigOptions::default();
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &options).await.expect("a valid kubeconfig");
    config.proxy_url = None;
    Client::try_from(config).expect("a client")
}

fn api(client: Client, api_version: &str, kind: &str, namespace: &str) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let has_no_namespace =
        matches!(kind, "Node" | "Namespace" | "CustomResourceDefinition" | "PriorityClass")
            || kind.starts_with("Cluster")
            || group == "admissionregistration.k8s.io";
    if has_no_namespace || namespace.is_empty() {
        Api::all_with(client, &resource)
    } else {
        Api::namespaced_with(client, namespace, &resource)
    }
}

pub(crate) fn api_version(kind: &str) -> &'static str {
    match kind {
        "ConfigMap" | "Event" | "Namespace" | "Node" | "Pod" | "Secret" | "Service"
        | "ServiceAccount" => "v1",
        "DaemonSet" | "Deployment" | "ReplicaSet" => "apps/v1",
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => {
            "rbac.authorization.k8s.io/v1"
        }
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "ValidatingAdmissionPolicy"
        | "ValidatingAdmissionPolicyBinding"
        | "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "BGPPeer" => "metallb.io/v1beta2",
        "BFDProfile" | "BGPAdvertisement" | "Community" | "ConfigurationState"
        | "IPAddressPool" | "L2Advertisement" | "ServiceBGPStatus" | "ServiceL2Status" => {
            "metallb.io/v1beta1"
        }
        _ => panic!("the harness does not know the kind {kind}: add it here, or use kubectl"),
    }
}
