//! OpenTofu's commands for one Service.
//!
//! A tenant's text goes only into a `.tfvars.json` file, whose strings are never evaluated.
#![expect(clippy::disallowed_methods, reason = "a driver owns the clock")]

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use super::backend::Backend;
use super::process::{self, Exit};
use super::{Failure, Module, Plan, Stop};
use crate::contract::{Declaration, Variable};
use crate::secrets::Secrets;

pub(crate) struct Session<'a> {
    module: &'a Module,
    stop: &'a Stop,
    backend: Backend,
    folder: TempDir,
}

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Apply,
    Destroy,
}

impl<'a> Session<'a> {
    pub(crate) async fn open(
        module: &'a Module,
        variable: &Variable,
        state: &str,
        stop: &'a Stop,
    ) -> Result<Self, Failure> {
        let backend = Backend::bind(state).await.map_err(Failure::to("listen on 127.0.0.1"))?;
        let folder =
            TempDir::new_in(module.work.path()).map_err(Failure::to("write in $TMPDIR"))?;
        let session = Self { module, stop, backend, folder };
        session.write(VARIABLE, json!({"service": variable}).to_string())?;
        Ok(session)
    }

    /// The states that OpenTofu writes from now on.
    pub(crate) fn states(&self) -> watch::Receiver<String> {
        self.backend.state.subscribe()
    }

    pub(super) async fn initialise(self) -> Result<Declaration, Failure> {
        self.run("init -json", &[]).await?;
        parse(&self.run("show -config -json", &[]).await?)
    }

    pub(crate) async fn validate(&self) -> Result<(), Failure> {
        self.run("validate -no-color -no-tests", &[]).await.map(drop)
    }

    /// Makes the plan that [`Self::apply`] and [`Self::describe`] then use.
    pub(crate) async fn plan(&self, mode: Mode) -> Result<Plan, Failure> {
        let command = if mode == Mode::Destroy { "plan -json -destroy" } else { "plan -json" };
        self.run(command, &[("-var-file=", VARIABLE), ("-out=", PLAN)]).await?;
        parse(&self.run("show -json", &[("", PLAN)]).await?)
    }

    /// Returns the output `ingress`.
    pub(crate) async fn apply(&self) -> Result<Value, Failure> {
        let said = self.run("apply -json", &[("", PLAN)]).await?;
        let outputs = messages(&said, "outputs").last().unwrap_or_default();
        Ok(outputs["ingress"]["value"].clone())
    }

    /// The plan as OpenTofu shows it to people.
    pub(crate) async fn describe(&self) -> Result<String, Failure> {
        let said = self.run("show -no-color", &[("", PLAN)]).await?;
        Ok(self.without_secrets(&said).await)
    }

    /// Plans with a mock in place of each provider, so that nothing outside is asked.
    pub(crate) async fn mock_plan(&self) -> Result<Plan, Failure> {
        let providers = self.module.declaration.provider_config.iter();
        let own = providers.filter(|(key, it)| !key.contains(':') && it.name != "terraform");
        let mut test = String::from_iter(own.map(|(_, provider)| {
            let alias = provider.alias.iter().map(|alias| format!("alias = {alias:?}"));
            format!("mock_provider {:?} {{ {} }}\n", provider.name, String::from_iter(alias))
        }));
        test += "run \"contract\" { command = plan }\n";
        fs::write(self.module.root().join(TEST), test).map_err(Failure::to("write in $TMPDIR"))?;
        // The filter keeps the module's own tests from running, which may apply.
        let command = format!("test -json -verbose -filter={TEST}");
        let said = self.run(&command, &[("-var-file=", VARIABLE)]).await?;
        parse(&messages(&said, "test_plan").last().unwrap_or_default().to_string())
    }

    /// `files` are of the session, each with its flag. They follow the administrator's files of
    /// variables, so that none of those replaces `service`. Every command needs those: `init` for a
    /// module's source, and `apply` for what is ephemeral.
    async fn run(&self, words: &str, files: &[(&str, &str)]) -> Result<String, Failure> {
        if self.stop.is_ordered() {
            return Err(Failure::Stopped);
        }
        let mut command = self.module.command(&self.module.root());
        command.args(words.split(' '));
        command.args(self.module.var_files.iter().map(|file| argument("-var-file=", file)));
        command.args(files.iter().map(|(flag, name)| argument(flag, &self.path(name))));
        command.envs(self.backend.environment()).stdin(Stdio::null());
        let (start, limit) = (Instant::now(), self.module.run_timeout);
        let Exit { output, timed_out } = tokio::select! {
            exit = process::run(&mut command, self.stop, limit) => exit.map_err(self.module.unrunnable())?,
            never = self.backend.serve() => match never {},
        };
        self.module.seconds.inc_by(start.elapsed().as_secs_f64());
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        if output.status.success() {
            return Ok(said.into_owned());
        }
        if self.stop.is_ordered() {
            return Err(Failure::Stopped);
        }
        let mut errors = errors(&said);
        if timed_out {
            errors.insert(0, format!("OpenTofu was stopped after {limit:?}, the --run-timeout"));
        } else if errors.is_empty() {
            errors.push(format!("OpenTofu ended with {}: {}", output.status, complaint.trim()));
        }
        let text = self.without_secrets(&errors.join("\n")).await;
        let came_to_its_end = output.status.code() == Some(1) && !timed_out;
        Err(if came_to_its_end { Failure::Said(text) } else { Failure::CutShort(text) })
    }

    async fn without_secrets(&self, text: &str) -> String {
        let variables = match self.values().await {
            Ok(variables) => variables,
            Err(failure) => return failure.to_string(),
        };
        let mut secrets = Secrets::default();
        let environment = std::env::vars_os().map(|(name, value)| {
            (name.to_string_lossy().into_owned(), json!(value.to_string_lossy()))
        });
        secrets.add_named(&environment.collect());
        secrets.add(&json!(self.backend.password));
        secrets.add_named(&serde_json::from_str(&self.backend.state.borrow()).unwrap_or_default());
        secrets.add_named(&variables);
        let declared = self.module.declaration.root_module.variables.iter();
        declared
            .filter(|(_, it)| it.sensitive || it.ephemeral)
            .for_each(|(name, _)| secrets.add(&variables[name]));
        secrets.remove_from(text)
    }

    /// The administrator's variables as they are now. OpenTofu reads them, for a module that has
    /// nothing else and marks none as sensitive.
    async fn values(&self) -> Result<Value, Failure> {
        let declared = self.module.declaration.root_module.variables.iter();
        let declared = declared.filter(|(name, _)| *name != "service");
        let blocks = Map::from_iter(declared.map(|(name, it)| (name.clone(), it.plain())));
        if blocks.is_empty() {
            return Ok(Value::Null);
        }
        let fields =
            String::from_iter(blocks.keys().map(|name| format!("{name:?} = var.{name}, ")));
        self.write("variables.tf.json", json!({"variable": blocks}).to_string())?;
        self.write("question", format!("jsonencode({{ {fields} }})\n"))?;
        let question = File::open(self.path("question")).map_err(Failure::to("read in $TMPDIR"))?;
        let files = self.module.own_var_files().into_iter().chain(self.module.var_files.clone());
        let mut command = self.module.command(self.folder.path());
        command
            .arg("console")
            .args(files.map(|file| argument("-var-file=", &file)))
            .stdin(question);
        let exit = process::run(&mut command, &Stop::default(), self.module.run_timeout).await;
        let said = exit.map_err(self.module.unrunnable())?.output.stdout;
        let answer = String::from_utf8_lossy(&said).lines().last().map(parse::<String>);
        answer
            .and_then(Result::ok)
            .and_then(|text| parse(&text).ok())
            .ok_or_else(|| Failure::Said(UNREADABLE_VARIABLES.into()))
    }

    fn write(&self, name: &str, text: String) -> Result<(), Failure> {
        fs::write(self.path(name), text).map_err(Failure::to("write in $TMPDIR"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn argument(flag: &str, path: &Path) -> OsString {
    OsString::from_iter([flag.as_ref(), path.as_os_str()])
}

/// serde's own message may quote a secret.
fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    let unfit =
        |_| Failure::Said("OpenTofu's JSON is not understood; use version 1.11 or later".into());
    serde_json::from_str(text).map_err(unfit)
}

/// The bodies of the messages of one type, in OpenTofu's machine-readable output.
fn messages<'a>(said: &'a str, type_: &'a str) -> impl Iterator<Item = Value> + 'a {
    let all = said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    all.filter(move |message| message["type"] == type_)
        .map(move |mut message| message[type_].take())
}

/// Without their snippets, which quote the values of variables.
fn errors(said: &str) -> Vec<String> {
    let errors = messages(said, "diagnostic").filter(|it| it["severity"] == "error");
    let errors = errors.map(|error| {
        let text = |part: &str| error[part].as_str().unwrap_or_default().trim().to_owned();
        let file = error["range"]["filename"].as_str().and_then(|path| path.rsplit('/').next());
        let place = match file.filter(|_| error["address"].is_null()) {
            Some(file) => format!("{file} line {}", error["range"]["start"]["line"]),
            None => text("address"),
        };
        let parts = [place, text("summary"), text("detail")];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
    });
    errors.take(MOST_ERRORS).collect()
}

const VARIABLE: &str = "service.tfvars.json";
const PLAN: &str = "plan";
const TEST: &str = "lodestone.tftest.hcl";
const MOST_ERRORS: usize = 5;
const UNREADABLE_VARIABLES: &str = "a file of variables cannot be read, and OpenTofu's message is \
    withheld as it may quote a secret; run `tofu fmt` on each --var-file to see the fault";
