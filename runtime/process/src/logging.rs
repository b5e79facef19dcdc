//! Logs on standard output.

use std::io::IsTerminal;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// The logging flags of every daemon.
#[derive(Args, Clone, Debug)]
pub struct LogOptions {
    /// The least severe messages to log
    #[arg(long, value_enum, ignore_case = true, default_value = "info")]
    log_level: Level,

    /// How to write each message
    #[arg(long, value_enum, ignore_case = true, default_value = "json")]
    log_format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Level {
    All,
    Debug,
    Info,
    Warn,
    Error,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Json,
    Text,
}

impl LogOptions {
    /// The flags that give these options again, less those that have their default.
    pub fn arguments(&self) -> impl Iterator<Item = String> + use<> {
        let level = self.log_level.to_possible_value().filter(|_| self.log_level != Level::Info);
        let format =
            self.log_format.to_possible_value().filter(|_| self.log_format != Format::Json);
        let flags = [("level", level), ("format", format)].into_iter();
        flags.filter_map(|(flag, value)| Some(format!("--log-{flag}={}", value?.get_name())))
    }

    /// Starts logging. Call it once.
    pub fn init(&self) {
        let level = match self.log_level {
            Level::All => LevelFilter::TRACE,
            Level::Debug => LevelFilter::DEBUG,
            Level::Info => LevelFilter::INFO,
            Level::Warn => LevelFilter::WARN,
            Level::Error => LevelFilter::ERROR,
            Level::None => LevelFilter::OFF,
        };
        // Libraries stay silent: they repeat the errors that they return, and may print Secrets.
        let logs =
            tracing_subscriber::registry().with(Targets::new().with_target("lodestone", level));
        let lines = tracing_subscriber::fmt::layer().with_target(false);
        match self.log_format {
            Format::Json => logs.with(lines.json().flatten_event(true)).init(),
            Format::Text => logs.with(lines.with_ansi(std::io::stdout().is_terminal())).init(),
        }
    }
}
