//! The commands under `lodestone control-plane`. Neither needs an API server.

mod manifest;
mod status;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the static Pod that runs this with the same flags
    Manifest(Box<manifest::Options>),
    /// Show the members, their health and the holder; run it on a member
    Status(status::Options),
}

impl Command {
    pub(crate) async fn run(self) -> ExitCode {
        super::or_failure(match self {
            Self::Manifest(options) => manifest::run(*options),
            Self::Status(options) => status::run(options).await,
        })
    }
}
