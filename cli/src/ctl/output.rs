//! Printing a report as text, JSON or YAML.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Yaml,
}

/// How good a piece of news is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Error,
    Warning,
    /// It could not be checked just now.
    Unknown,
    Ok,
}

impl Level {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::Ok => "ok",
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Error => AnsiColor::Red.on_default().bold(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Unknown => AnsiColor::Cyan.on_default(),
            Self::Ok => AnsiColor::Green.on_default(),
        }
    }
}

/// What a subcommand found.
pub(super) trait Report: Serialize {
    fn render(&self, page: &mut Page);

    fn print(&self, format: Option<Format>) -> Result<()>
    where
        Self: Sized,
    {
        let text = match format.unwrap_or(Format::Text) {
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(self)?,
            Format::Text => {
                let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
                let colour = wanted && io::stdout().is_terminal();
                let mut page = Page { colour, text: String::new() };
                self.render(&mut page);
                page.text
            }
        };
        write(text.as_bytes())
    }
}

/// Text for people. What comes from files or the cluster cannot steer the terminal.
pub(super) struct Page {
    colour: bool,
    text: String,
}

impl Page {
    pub(super) fn line(&mut self, text: impl Display) {
        self.push(Style::new(), text.to_string().trim_end());
        self.text.push('\n');
    }

    /// A line that starts with a label in the colour of its level.
    pub(super) fn marked(&mut self, level: Level, label: impl Display, text: impl Display) {
        self.push(level.style(), &label.to_string());
        self.line(format_args!(" {text}"));
    }

    /// Columns as kubectl lays them out, after an empty line. No rows print nothing.
    pub(super) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
        if rows.len() == 1 {
            return;
        }
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        self.gap();
        for row in &rows {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
            self.line(cells.collect::<String>());
        }
    }

    /// An empty line, except at the top.
    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    fn push(&mut self, style: Style, text: &str) {
        let style = if self.colour { style } else { Style::new() };
        self.text += &format!("{style}{}{style:#}", text.replace(char::is_control, " "));
    }
}

/// Writes to standard output. A reader that stops early, such as `head`, is no error.
pub(super) fn write(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// `1 node`, `2 nodes`.
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub(super) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A list as one cell of a table.
pub(super) fn cell(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "<none>".into() } else { items.join(",") }
}
