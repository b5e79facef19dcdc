//! The administrator's module, copied and initialised once for all Services.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;
use std::{fs, io};

use clap::Args;
use lodestone_runtime::duration_within;
use prometheus_client::metrics::counter::Counter;
use tokio::process::Command;

use super::work_folder::WorkFolder;
use super::{Failure, Session, Stop};
use crate::contract::{Declaration, Variable};
use crate::digest;

/// The flags that name a module and its variables.
#[derive(Args, Clone, Debug)]
pub struct ModuleOptions {
    /// The folder of the OpenTofu module
    #[arg(long, env = "LODESTONE_MODULE", value_name = "DIR", required = true)]
    module: Option<PathBuf>,

    /// A file of values for the module's other variables; repeat the flag, or use commas
    #[arg(long, env = "LODESTONE_VAR_FILE", value_name = "FILE", value_delimiter = ',')]
    var_file: Vec<PathBuf>,

    /// The OpenTofu program
    #[arg(long, value_name = "PROGRAM", default_value = "tofu")]
    tofu: PathBuf,

    /// How long one plan or apply may take, such as 30m
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = run_timeout)]
    run_timeout: Duration,
}

pub(crate) struct Module {
    pub(super) work: WorkFolder,
    pub(super) var_files: Vec<PathBuf>,
    pub(super) run_timeout: Duration,
    tofu: PathBuf,
    pub declaration: Declaration,
    /// Of its files and its variables, as they were at the start.
    pub digest: String,
    /// The time spent in OpenTofu.
    pub seconds: Counter<f64>,
}

impl Module {
    /// Writes nothing in the administrator's folder, which may be read-only.
    pub(crate) async fn prepare(options: &ModuleOptions, stop: &Stop) -> Result<Self, Failure> {
        let source = options.module.clone().unwrap_or_default();
        let work = WorkFolder::new().map_err(Failure::to("make a folder in $TMPDIR"))?;
        let (root, mut digests) = (work.path().join(ROOT), String::new());
        copy(&source, &root, &mut digests)
            .map_err(Failure::to(format!("copy --module {}", source.display())))?;
        fs::write(root.join("zz_lodestone_override.tf"), "terraform {\n  backend \"http\" {}\n}\n")
            .map_err(Failure::to("write in $TMPDIR"))?;
        let mut var_files = Vec::new();
        for path in &options.var_file {
            let unreadable = || Failure::to(format!("read --var-file {}", path.display()));
            digests += &digest::hex(fs::read(path).map_err(unreadable())?, 64);
            var_files.push(absolute(path).map_err(unreadable())?);
        }
        let inherited = BTreeSet::from_iter(std::env::vars_os());
        let inherited = inherited.iter().filter(|it| it.0.to_string_lossy().starts_with("TF_VAR_"));
        digests.extend(inherited.map(|variable| format!("{variable:?}")));
        let is_on_path = options.tofu.components().count() == 1;
        let tofu = absolute(&options.tofu).ok().filter(|_| !is_on_path);
        let mut module = Self {
            work,
            var_files,
            run_timeout: options.run_timeout,
            tofu: tofu.unwrap_or(options.tofu.clone()),
            declaration: Declaration::default(),
            digest: digest::hex(digests, 64),
            seconds: Counter::default(),
        };
        let session = Session::open(&module, &Variable::sample(), "", stop).await?;
        module.declaration = session.initialise().await?;
        Ok(module)
    }

    /// The copy.
    pub(super) fn root(&self) -> PathBuf {
        self.work.path().join(ROOT)
    }

    /// The files of variables that OpenTofu reads from the module unasked, in its order.
    pub(super) fn own_var_files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.root()).into_iter().flatten().flatten().map(|it| it.path());
        let rank = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?.trim_end_matches(".json");
            [name == "terraform.tfvars", name.ends_with(".auto.tfvars")].iter().position(|&it| it)
        };
        let ranked = BTreeSet::from_iter(paths.filter_map(|path| Some((rank(&path)?, path))));
        ranked.into_iter().map(|(_, path)| path).collect()
    }

    /// OpenTofu in `folder`, with our environment less what would log secrets or move the state.
    pub(super) fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.tofu);
        for (name, _) in std::env::vars_os() {
            let starts = |prefix| name.to_string_lossy().starts_with(prefix);
            if ["TF_LOG", "TF_HTTP_", "TF_WORKSPACE", "TF_DATA_DIR"].into_iter().any(starts) {
                command.env_remove(name);
            }
        }
        command.current_dir(folder).envs([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0")]);
        command
    }

    /// For `map_err`, when the program does not start.
    pub(super) fn unrunnable(&self) -> impl FnOnce(io::Error) -> Failure {
        Failure::to(format!(
            "run {}; install OpenTofu 1.11 or later, or set --tofu",
            self.tofu.display()
        ))
    }
}

/// Follows links, as a mounted ConfigMap is made of them, and adds each file's digest to `digests`.
fn copy(from: &Path, to: &Path, digests: &mut String) -> io::Result<()> {
    let mut names =
        fs::read_dir(from)?.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    fs::create_dir(to)?;
    for name in names {
        let (from, to, name) = (from.join(&name), to.join(&name), name.to_string_lossy());
        // `init` would move a state that was made by hand into ours.
        let is_state = name.starts_with("terraform.tfstate");
        if is_state || name.starts_with('.') && name != ".terraform.lock.hcl" {
            continue;
        }
        if from.is_dir() {
            copy(&from, &to, digests)?;
        } else {
            *digests += &format!("{name} {}", digest::hex(fs::read(&from)?, 64));
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

fn run_timeout(text: &str) -> Result<Duration, String> {
    duration_within(text, Duration::from_secs(1)..=Duration::from_hours(24))
}

const ROOT: &str = "module";
