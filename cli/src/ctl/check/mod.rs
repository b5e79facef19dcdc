//! `lodestone check`.

mod finding;
mod impact;
mod input;
mod intake;
mod migration;
mod review;
mod shape;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use lodestone_crds::config::OffLink;
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, names};
use serde::Serialize;

use self::finding::{Findings, Place};
use self::impact::Change;
use self::input::Document;
use self::intake::{Intake, Namespaces};
use super::connection::Connection;
use super::output::{Level, Page, Report, count};
use super::site::{Installs, Inventory};
use super::{Flags, exit_code};

#[derive(Args)]
#[group(id = "check")]
pub(crate) struct Options {
    /// A file, a folder or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required_unless_present = "cluster")]
    files: Vec<PathBuf>,
    /// Read the folders inside folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Judge the cluster's objects too, and list the Services whose addresses would change
    #[arg(long)]
    cluster: bool,
}

#[derive(Serialize)]
struct Outcome {
    valid: bool,
    checked: usize,
    skipped: usize,
    findings: Findings,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
}

pub(super) async fn run(options: Options, flags: Flags) -> Result<ExitCode> {
    let mut findings = Findings::default();
    let documents = input::read(&options.files, options.recursive, &mut findings)?;
    let outcome = match options.cluster {
        true => against_cluster(documents, &flags, findings).await?,
        false => alone(documents, &flags, findings),
    };
    outcome.print(flags.output)?;
    Ok(exit_code(outcome.valid))
}

fn alone(documents: Vec<Document>, flags: &Flags, mut findings: Findings) -> Outcome {
    let default = flags.namespace.as_deref();
    let install = flags.install_namespace.as_deref().or(default).unwrap_or(names::NAMESPACE);
    let (total, mut intake) = (documents.len(), Intake::default());
    for document in documents {
        intake.add(document, Namespaces { install, default }, &mut findings);
    }
    let classes = Classes::new(flags.lb_class.as_deref());
    review::review(&intake, &Config::compile(&intake.objects, None), &classes, &mut findings);
    Outcome::new(total - intake.skipped, intake.skipped, findings, None)
}

async fn against_cluster(
    documents: Vec<Document>,
    flags: &Flags,
    mut findings: Findings,
) -> Result<Outcome> {
    let connection = Connection::open(flags).await?;
    let installs = Installs::find(&connection, flags).await?;
    let mut inventory = Inventory::read(&connection, flags, installs).await?;
    if documents.is_empty() {
        inventory.require_installed()?;
    }
    migration::frr(&connection, &inventory, &mut findings).await?;
    for stray in &inventory.strays {
        findings.warn(
            &Place::in_cluster(stray.kind, &stray.name),
            "",
            "WrongNamespace",
            &stray.problem,
        );
    }

    let namespaces =
        Namespaces { install: &inventory.install_namespace, default: Some(&connection.namespace) };
    let mut intake = Intake::over(inventory.objects.clone());
    for document in documents {
        intake.add(document, namespaces, &mut findings);
    }
    let labels: Vec<_> = inventory.nodes.iter().map(|node| &node.labels).collect();
    let config = Config::compile(&intake.objects, Some(&labels));
    review::review(&intake, &config, &inventory.classes, &mut findings);
    review::nodes(&intake, &config, &inventory.nodes, &mut findings);
    for OffLink { kind, name, fault } in config.off_link(&inventory.subnets()) {
        findings.warn(&intake.place(kind, name), &fault.field, OffLink::REASON, &fault.problem);
    }
    let changes = impact::predict(&mut inventory, &intake, &config, &mut findings);
    Ok(Outcome::new(
        config.verdicts.len() + intake.services.len(),
        intake.skipped,
        findings,
        Some(changes),
    ))
}

impl Outcome {
    fn new(
        checked: usize,
        skipped: usize,
        mut findings: Findings,
        changes: Option<Vec<Change>>,
    ) -> Self {
        findings.0.sort_by(|a, b| (a.level, &a.place).cmp(&(b.level, &b.place)));
        Self { valid: findings.count(Level::Error) == 0, checked, skipped, findings, changes }
    }
}

impl Report for Outcome {
    fn render(&self, page: &mut Page) {
        for finding in &self.findings.0 {
            page.marked(finding.level, format_args!("{}:", finding.level.word()), finding);
        }
        match self.changes.as_deref() {
            Some([]) => page.line("No Service would gain, lose or change an address."),
            Some(changes) => {
                page.table(["SERVICE", "CHANGE", "FROM", "TO"], changes.iter().map(Change::row));
                page.gap();
            }
            None => {}
        }
        let skipped = match self.skipped {
            0 => String::new(),
            skipped => format!(" and skipped {skipped} of other kinds"),
        };
        page.line(format_args!(
            "Checked {}{skipped}: {}, {}.",
            count(self.checked, "object"),
            count(self.findings.count(Level::Error), "error"),
            count(self.findings.count(Level::Warning), "warning"),
        ));
    }
}
