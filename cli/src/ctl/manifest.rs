//! Printing the manifest of this version, for someone who has no checkout.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use regex_lite::{NoExpand, Regex};
use serde_json::{Value, json};

use super::{Flags, output};

/// A link to `manifests/lodestone.yaml`, which `cargo package` replaces with the file.
const MANIFEST: &str = include_str!("../../lodestone.yaml");
const _: () = assert!(MANIFEST.as_bytes()[0] == b'#', "check out with git's core.symlinks=true");
/// The line of both Pods' specs before which their pull secrets go.
const CONTAINERS: &str = "\n      containers:\n";

#[derive(Args)]
pub(crate) struct Options {
    /// The image of this version, as REGISTRY/NAME[:TAG][@DIGEST]; with neither, the tag is this version
    #[arg(long, value_name = "REF", value_parser = image)]
    image: String,
    /// A Secret in metallb-system with which nodes log in to the registry; may be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = secret_name)]
    pull_secrets: Vec<String>,
}

pub(super) fn run(options: &Options, leading: &Flags) -> Result<ExitCode> {
    let Flags { namespace, install_namespace, lb_class, output, .. } = leading;
    ensure!(
        [namespace, install_namespace, lb_class].iter().all(|flag| flag.is_none())
            && output.is_none(),
        "the manifest is YAML for metallb-system, with no class: change it with kustomize, or use the chart"
    );
    // A JSON string is a YAML string, whatever it holds.
    let image = format!(" image: {}", json!(options.image));
    let shipped = Regex::new(" image: lodestone:.*").expect("a valid pattern");
    let mut text = shipped.replace_all(MANIFEST, NoExpand(&image)).into_owned();
    if !options.pull_secrets.is_empty() {
        let secrets: Value =
            options.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        text =
            text.replace(CONTAINERS, &format!("\n      imagePullSecrets: {secrets}{CONTAINERS}"));
    }
    output::write(text.as_bytes()).map(|()| ExitCode::SUCCESS)
}

/// Follows the grammar of references in the `distribution` project, by which the kubelet reads them.
pub(super) fn image(text: &str) -> Result<String> {
    const LABEL: &str = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
    const WORD: &str = "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*";

    let text = text.trim();
    if let Some((scheme, _)) = text.split_once("://") {
        bail!("an image's name is not a URL: leave out \"{scheme}://\"");
    }
    ensure!(!text.ends_with('/'), "it ends in a slash: write REGISTRY/NAME");
    let (tagged, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
    let (name, tag) = match tagged.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (tagged, None),
    };
    ensure!(name.len() <= 255, "the name is longer than 255 characters");
    let registry = format!(r"({LABEL}(\.{LABEL})*|\[[0-9a-fA-F:]+\])(:[0-9]+)?");
    ensure!(
        matches(&format!("({registry}/)?{WORD}(/{WORD})*"), name),
        "write REGISTRY/NAME, where the name has lower-case letters and digits, joined by / . _ or -"
    );
    ensure!(
        tag.is_none_or(|tag| matches(r"\w[\w.-]{0,127}", tag)),
        "a tag has up to 128 letters, digits, dots, underscores and hyphens"
    );
    ensure!(
        digest.is_none_or(|digest| matches("sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}", digest)),
        "a digest is \"sha256:\" and 64 lower-case hexadecimal digits"
    );
    // Kubernetes would take `latest`, which need not be the version that this manifest is for.
    Ok(match tag.or(digest) {
        Some(_) => text.to_owned(),
        None => format!("{text}:{}", env!("CARGO_PKG_VERSION")),
    })
}

fn secret_name(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(
        text.len() <= 253 && matches("[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text),
        "a Secret's name has up to 253 lower-case letters, digits, dots and hyphens"
    );
    Ok(text.to_owned())
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(&format!("^({pattern})$")).expect("a valid pattern").is_match(text)
}
