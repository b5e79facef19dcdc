//! The links between a Service and its traffic, as far as they were followed.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Serialize;

use crate::ctl::output::{Level, Page, Report, some_of};
use crate::ctl::site::group;

#[derive(Serialize)]
pub(in crate::ctl) struct Chain {
    service: String,
    pub healthy: bool,
    steps: Vec<Step>,
    /// What to try if all looks right and traffic still does not arrive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) next: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Step {
    link: &'static str,
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    details: Vec<String>,
}

impl Chain {
    pub(super) fn new(service: impl Display) -> Self {
        Self { service: service.to_string(), healthy: true, steps: Vec::new(), next: Vec::new() }
    }

    /// A broken link leaves nothing else to try.
    pub(super) fn finished(mut self) -> Self {
        self.next.retain(|_| self.healthy);
        self
    }

    /// What the first broken link says.
    pub(in crate::ctl) fn problem(&self) -> Option<&str> {
        self.steps.iter().find(|step| step.level == Level::Error).map(|step| step.message.as_str())
    }

    pub(super) fn ok(&mut self, link: &'static str, message: impl Display) -> &mut Step {
        self.add(Level::Ok, link, message)
    }

    pub(super) fn warn(&mut self, link: &'static str, message: impl Display) -> &mut Step {
        self.add(Level::Warning, link, message)
    }

    pub(super) fn unknown(&mut self, link: &'static str, message: impl Display) -> &mut Step {
        self.add(Level::Unknown, link, message)
    }

    pub(super) fn fail(&mut self, link: &'static str, message: impl Display) -> &mut Step {
        self.add(Level::Error, link, message)
    }

    pub(super) fn add(
        &mut self,
        level: Level,
        link: &'static str,
        message: impl Display,
    ) -> &mut Step {
        self.healthy &= level != Level::Error;
        self.steps.push_mut(Step { link, level, message: message.to_string(), details: Vec::new() })
    }
}

impl Step {
    pub(super) fn details(&mut self, details: impl IntoIterator<Item = String>) -> &mut Self {
        self.details.extend(details);
        self
    }

    /// Adds what is said of each node, with the nodes of which the same is said on one line.
    pub(super) fn nodes<'a>(&mut self, said: impl IntoIterator<Item = (String, &'a str)>) {
        let lines = group(said.into_iter().collect::<BTreeSet<_>>())
            .into_iter()
            .map(|(text, nodes)| format!("{}: {text}", some_of(nodes)));
        self.details(lines);
    }
}

impl Report for Chain {
    fn render(&self, page: &mut Page) {
        page.line(format_args!("Service {}", self.service));
        for Step { link, level, message, details } in &self.steps {
            page.marked(
                *level,
                format_args!("  {:7}", level.word()),
                format_args!("{link:14} {message}"),
            );
            details.iter().for_each(|detail| page.line(format_args!("{:25}- {detail}", "")));
        }
        if !self.next.is_empty() {
            page.gap();
            page.line("If traffic still does not arrive:");
            self.next.iter().for_each(|line| page.line(format_args!("  {line}")));
        }
    }
}
