//! Providers of outside load balancers, each with a class of its own and the chart's permissions.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Daemon, Lab, NAMESPACE, Output, binary, eventually_within, repository, web_service};

/// The host that providers run on.
pub const HOST: &str = "client";

/// A folder from which `tofu init -plugin-dir` takes these providers, as the lab has no registry.
pub fn mirror(lab: &Lab, providers: &[&str]) -> PathBuf {
    let mirror = lab.folder().join("mirror");
    lab.need(&["tofu"]);
    for provider in providers {
        let name = format!("terraform-provider-{provider}");
        lab.need(&[&name]);
        let program = lab.tools().join(name).canonicalize().expect("a provider");
        let source = program.ancestors().nth(4).expect("NAME/VERSION/PLATFORM/PROGRAM");
        let folder = program.parent().expect("a folder");
        let place = folder.strip_prefix(source).expect("a prefix");
        let link = mirror.join("registry.opentofu.org/hashicorp").join(place);
        fs::create_dir_all(link.parent().expect("a folder")).expect("make the mirror");
        symlink(folder, &link).or_else(|_| link.metadata().map(drop)).expect("link a provider");
    }
    mirror
}

/// What OpenTofu's environment needs to use that mirror.
pub fn offline(mirror: &Path) -> [String; 2] {
    [
        "TF_CLI_CONFIG_FILE=/dev/null".into(),
        format!("TF_CLI_ARGS_init=-plugin-dir={}", mirror.display()),
    ]
}

/// The class `example.com/NAME`, whose Services are in the namespace `NAME`.
pub struct Class<'a> {
    pub lab: &'a Lab,
    pub name: &'a str,
    /// Given to each provider that is started.
    pub environment: Vec<String>,
    /// How long an outcome is waited for.
    pub patience: Duration,
    module: PathBuf,
    kubeconfig: String,
}

/// A provider on [`HOST`]. Dropping it kills it, and OpenTofu with it.
pub struct Running<'a> {
    pub daemon: Daemon<'a>,
    /// Of its metrics.
    pub port: u16,
    lab: &'a Lab,
}

impl<'a> Class<'a> {
    /// `module` is a path in the repository. `providers` are those that it needs.
    pub fn new(
        lab: &'a Lab,
        name: &'a str,
        module: &str,
        providers: &[&str],
        variables: Value,
    ) -> Self {
        lab.need(&["helm"]);
        for namespace in [NAMESPACE, name] {
            lab.apply(&format!(
                "{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}"
            ));
        }
        let script = format!(
            "helm template {name} {} -n {NAMESPACE} --kube-version 1.34.0 --set controller.enabled=false,\
             speaker.enabled=false,providers.p.class=example.com/{name},providers.p.replicas=0,\
             providers.p.image.repository=none,providers.p.serviceAccount.name={name} | kubectl apply -f -",
            repository().join("manifests/chart").display()
        );
        lab.run(HOST, &script);
        let file = lab.write(&format!("{name}.tfvars.json"), &variables.to_string());
        let mut environment = Vec::from(offline(&mirror(lab, providers)));
        environment.extend([
            format!("LODESTONE_VAR_FILE={file}"),
            format!("TMPDIR={}", lab.folder().display()),
        ]);
        let (module, kubeconfig) = (repository().join(module), lab.kubeconfig_for(name));
        Self { lab, name, environment, patience: Duration::from_secs(90), module, kubeconfig }
    }

    /// Starts a provider. Those with the same `pod` stand for one Pod's containers.
    pub fn start(&self, pod: &str, flags: &[&str]) -> Running<'a> {
        static PORTS: AtomicU16 = AtomicU16::new(7000);
        let port = PORTS.fetch_add(1, Ordering::Relaxed);
        let own = [
            format!("--class=example.com/{}", self.name),
            format!("--module={}", self.module.display()),
            format!("--kubeconfig={}", self.kubeconfig),
            format!("--pod-name={pod}"),
            format!("--http-port={port}"),
        ];
        let environment = Vec::from_iter(self.environment.iter().map(String::as_str));
        let own = own.each_ref().map(String::as_str);
        let command = [&["env"], &environment[..], &[binary(), "provider"], &own, flags].concat();
        let daemon = self.lab.spawn(&format!("{}-{pod}", self.name), HOST, &command);
        Running { daemon, port, lab: self.lab }
    }

    /// Runs `lodestone provider plan` as the admin.
    pub fn plan(&self, service: &str, flags: &[&str]) -> Output {
        let mut command = self.lab.command(HOST, "env");
        command.args(&self.environment).args([
            binary(),
            "provider",
            "plan",
            "-n",
            self.name,
            service,
        ]);
        Output::of(command.arg("--module").arg(&self.module).args(flags), "")
    }

    /// The credentials of its account.
    pub fn kubeconfig(&self) -> &str {
        &self.kubeconfig
    }

    /// Applies a [`web_service`] of this class.
    #[track_caller]
    pub fn apply(&self, service: &str, changes: Value) {
        let mut object = web_service(service, changes);
        object["metadata"]["namespace"] = json!(self.name);
        object["spec"]["loadBalancerClass"] = json!(format!("example.com/{}", self.name));
        self.lab.apply_json(object).expect("apply a Service");
    }

    /// Merges a patch into a Service.
    #[track_caller]
    pub fn patch(&self, service: &str, patch: Value) {
        self.lab.patch("Service", self.name, service, patch);
    }

    /// Asks for a Service's deletion.
    pub fn delete(&self, service: &str) {
        self.lab.delete("Service", self.name, service);
    }

    pub fn get(&self, service: &str) -> Result<Value> {
        self.lab.get("Service", self.name, service)
    }

    /// What its status shows.
    pub fn ingress(&self, service: &str) -> Value {
        self.get(service).expect("the Service")["status"]["loadBalancer"]["ingress"].take()
    }

    /// Waits until `check` passes.
    #[track_caller]
    pub fn until<T>(&self, what: &str, check: impl FnMut() -> Result<T>) -> T {
        eventually_within(self.patience, what, check)
    }

    /// Waits until the provider's condition has this reason, and returns its message.
    #[track_caller]
    pub fn await_reason(&self, service: &str, reason: &str) -> String {
        self.until(&format!("{service} is {reason}"), || {
            let status = self.get(service)?["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let said = conditions.find(|it| it["type"] == "lodestone.io/Provisioned");
            let said =
                said.filter(|it| it["reason"] == reason).with_context(|| status.to_string())?;
            Ok(said["message"].as_str().context("no message")?.to_owned())
        })
    }

    /// Waits until neither a Service nor a state is left.
    #[track_caller]
    pub fn await_nothing_left(&self) {
        self.until("no Service and no state is left", || {
            let left = [self.lab.list("Service", self.name, "")?, self.states()?].concat();
            ensure!(
                left.is_empty(),
                "{:?}",
                Vec::from_iter(left.iter().map(|it| &it["metadata"]["name"]))
            );
            Ok(())
        });
    }

    /// The Secrets in its states' namespace.
    pub fn states(&self) -> Result<Vec<Value>> {
        let mut secrets = self.lab.list("Secret", "", "")?;
        let start = format!("lodestone-example-com-{}-", self.name);
        secrets.retain(|it| {
            it["metadata"]["namespace"].as_str().is_some_and(|it| it.starts_with(&start))
        });
        Ok(secrets)
    }
}

impl Drop for Class<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.lab.heal();
        }
        let services = self.lab.list("Service", self.name, "provider!=kubernetes");
        for service in services.unwrap_or_default() {
            let name = service["metadata"]["name"].as_str().expect("a name");
            let patch = r#"--patch={"metadata":{"finalizers":null}}"#;
            self.lab.try_kubectl(
                &["patch", "service", "-n", self.name, name, "--type=merge", patch],
                "",
            );
            self.delete(name);
        }
    }
}

impl Running<'_> {
    /// The value of `lodestone_provider_NAME`.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let page = self.lab.http_get(HOST, ([127, 0, 0, 1], self.port), "/metrics")?;
        let start = format!("lodestone_provider_{name}{{");
        let line = page.lines().find(|line| line.starts_with(&start)).context("no such series")?;
        Ok(line.rsplit(' ').next().context("no value")?.parse()?)
    }
}
