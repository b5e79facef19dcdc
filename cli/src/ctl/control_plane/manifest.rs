//! Printing the static Pod.

use std::path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use crate::ctl::manifest::image;
use crate::ctl::output;

#[derive(Args)]
pub(crate) struct Options {
    /// The image of this version, as REGISTRY/NAME[:TAG][@DIGEST]; with neither, the tag is this version
    #[arg(long, value_name = "REF", value_parser = image)]
    image: String,
    #[command(flatten)]
    daemon: lodestone_control_plane::Options,
}

pub(super) fn run(Options { image, mut daemon }: Options) -> Result<ExitCode> {
    daemon.addresses()?;
    daemon.key_file = path::absolute(&daemon.key_file).context("--key-file is no path")?;
    let key_file = daemon.key_file.to_str().context("--key-file has a name that is not UTF-8")?;
    // A JSON string is a YAML string, whatever it holds. The kubelet would expand $(NAME).
    let arguments = daemon.arguments().into_iter().map(|it| json!(it.replace('$', "$$")));
    let arguments = String::from_iter(arguments.map(|it| format!("\n        - {it}")));
    let (image, key_file) = (json!(image), json!(key_file));
    let pod = format!(
        include_str!("pod.yaml.in"),
        image = image,
        arguments = arguments,
        key_file = key_file
    );
    output::write(pod.as_bytes()).map(|()| ExitCode::SUCCESS)
}
