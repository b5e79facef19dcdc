//! The module in `folder/`, and the folder that it takes for a cloud.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lodestone_tests::Lab;
use lodestone_tests::provider::Class;
use serde_json::{Value, json};

/// The value of a sensitive variable whose name does not give it away.
pub(crate) const LOGIN: &str = "correct horse";

pub(crate) struct Cloud<'a> {
    pub(crate) class: Class<'a>,
    folder: PathBuf,
}

impl<'a> Cloud<'a> {
    pub(crate) fn new(lab: &'a Lab, name: &'a str) -> Self {
        let folder = lab.folder().join(format!("cloud-{name}"));
        fs::create_dir(&folder).unwrap();
        Self::in_folder(lab, name, folder)
    }

    /// The same class and cloud in another cluster.
    pub(crate) fn seen_from(&self, lab: &'a Lab) -> Self {
        Self::in_folder(lab, self.name, self.folder.clone())
    }

    fn in_folder(lab: &'a Lab, name: &'a str, folder: PathBuf) -> Self {
        let variables = json!({"folder": folder, "ticket": "unused"});
        let mut class = Class::new(lab, name, "tests/tests/provider/folder", &["local"], variables);
        class
            .environment
            .push("LODESTONE_ALLOW_ANNOTATION=example.com/zone,example.com/note".into());
        class.environment.push(format!(r#"TF_VAR_login={{ user = "admin", code = "{LOGIN}" }}"#));
        Self { class, folder }
    }

    /// Writes `slow-SERVICE`, `refuse-SERVICE`, `protect-SERVICE`, `ballast` or `unsound`.
    pub(crate) fn set(&self, file: &str, text: &str) {
        fs::write(self.folder.join(file), text).unwrap();
    }

    pub(crate) fn clear(&self, file: &str) {
        fs::remove_file(self.folder.join(file)).unwrap();
    }

    /// How often `calls` or `created` names a Service.
    pub(crate) fn count(&self, file: &str, service: &str) -> usize {
        let lines = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
        lines.lines().filter(|line| *line == service).count()
    }

    #[track_caller]
    pub(crate) fn await_calls(&self, service: &str, count: usize) {
        self.until(&format!("{service} has had {count} calls"), || {
            ensure!(self.count("calls", service) == count, "{}", self.count("calls", service));
            Ok(())
        });
    }

    /// The variable that each load balancer was made from.
    pub(crate) fn balancers(&self) -> Result<Vec<Value>> {
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        let files = paths.filter(|path| path.extension().is_some_and(|it| it == "json"));
        files.map(|path| Ok(serde_json::from_slice(&fs::read(path)?)?)).collect()
    }

    /// Waits until there are just so many, and returns them.
    #[track_caller]
    pub(crate) fn await_balancers(&self, count: usize) -> Vec<Value> {
        self.until(&format!("the cloud has {count} load balancers"), || {
            let all = self.balancers()?;
            ensure!(all.len() == count, "{all:?}");
            Ok(all)
        })
    }
}

/// Creates a state's Secret as from a backup.
pub(crate) fn restore(lab: &Lab, state: &Value) {
    let mut state = state.clone();
    for field in ["resourceVersion", "uid", "managedFields"] {
        state["metadata"][field].take();
    }
    (state["apiVersion"], state["kind"]) = (json!("v1"), json!("Secret"));
    lab.apply_json(state).unwrap();
}

impl<'a> Deref for Cloud<'a> {
    type Target = Class<'a>;

    fn deref(&self) -> &Class<'a> {
        &self.class
    }
}
