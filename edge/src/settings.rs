//! The configuration file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use lodestone_crds::{AddressRange, Family, names};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::UserMessageFormatter;

use crate::programs::Program;

/// The checked contents of the configuration file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub(crate) mode: Mode,
    pub(crate) interface: String,
    #[serde(default = "default_class")]
    class: Option<String>,
    #[serde(default)]
    pub(crate) write_status: bool,
    #[serde(default = "yes")]
    pub(crate) node_ports: bool,
    #[serde(default, deserialize_with = "section")]
    addresses: Vec<Range>,
    #[serde(default, rename = "ignoreExcludeLB")]
    pub(crate) ignore_exclude_lb: bool,
    #[serde(default = "default_kubeconfig")]
    pub(crate) kubeconfig: PathBuf,
    #[serde(default = "default_metrics_address")]
    pub(crate) metrics_address: SocketAddr,
    #[serde(default = "default_state_directory")]
    pub(crate) state_directory: PathBuf,
    #[serde(default, deserialize_with = "section")]
    pub(crate) vrrp: Vrrp,
    #[serde(default, deserialize_with = "section")]
    haproxy: Overrides,
    #[serde(default, deserialize_with = "section")]
    envoy: Overrides,
    #[serde(default, deserialize_with = "section")]
    keepalived: Overrides,
    #[serde(default, deserialize_with = "section")]
    nftables: Overrides,
}

impl Settings {
    /// Reads a file. Relative paths in it start from its folder.
    pub(crate) fn read(path: &Path) -> Result<Self, SettingsError> {
        let mut settings = Self::parse(&fs::read_to_string(path)?)?;
        let folder = path.parent().unwrap_or(path);
        let Self { kubeconfig, haproxy, envoy, keepalived, nftables, .. } = &mut settings;
        let templates =
            [haproxy, envoy, keepalived, nftables].map(|overrides| overrides.template.as_mut());
        for file in templates.into_iter().flatten().chain([kubeconfig]) {
            *file = folder.join(&file);
        }
        Ok(settings)
    }

    /// Parses and checks the text of a configuration file.
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        // Text copied from a web page has no-break spaces, which YAML takes for letters.
        let documents: Vec<Self> = serde_saphyr::from_multiple(&text.replace('\u{a0}', " "))
            .map_err(|error| {
                SettingsError::Syntax(
                    error.without_snippet().render_with_formatter(&UserMessageFormatter),
                )
            })?;
        let [mut settings] = <[Self; 1]>::try_from(documents)
            .map_err(|documents| SettingsError::Documents(documents.len()))?;
        settings.class = settings.class.filter(|class| !class.is_empty());
        if let Some(&peer) = settings.vrrp.peers.first() {
            settings.vrrp.family = Family::of(peer);
        }
        settings.check()?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), SettingsError> {
        let require = |holds: bool, field, rule| match holds {
            true => Ok(()),
            false => Err(SettingsError::Field { field, rule }),
        };
        // Both of these are written into the programs' files.
        let plain = |text: &str, marks: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        require(
            (1..=15).contains(&self.interface.len()) && plain(&self.interface, "._-"),
            "interface",
            "must be the name of one network interface, such as eth0",
        )?;
        // The kernel limits the path of a socket in it to 107 bytes.
        let directory = self.state_directory.to_string_lossy();
        require(
            directory.starts_with('/') && directory.len() <= 75 && plain(&directory, "/._-"),
            "stateDirectory",
            "must be an absolute path of at most 75 letters, digits and `/._-`",
        )?;
        require(
            self.class.is_some() || self.write_status,
            "class",
            "may be empty only with `writeStatus: true`, on a cluster where nothing else serves \
             the Services that have no class",
        )?;
        let Vrrp { id, priority, interval, peers, family } = &self.vrrp;
        require((1..=255).contains(id), "vrrp.id", "must be from 1 to 255")?;
        require((1..=254).contains(priority), "vrrp.priority", "must be from 1 to 254")?;
        require((0.01..=40.0).contains(interval), "vrrp.interval", "must be 0.01 to 40 seconds")?;
        require(
            peers.iter().all(|&peer| Family::of(peer) == *family),
            "vrrp.peers",
            "must be all IPv4 or all IPv6",
        )
    }

    /// The `loadBalancerClass` to serve, or `None` for the Services without one.
    pub(crate) fn class(&self) -> Option<&str> {
        self.class.as_deref()
    }

    /// Whether Services may use `address` without a grant from the allocator.
    pub(crate) fn lists(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|range| range.0.contains(address))
    }

    /// The line of the configuration file that lists `more` as well.
    pub(crate) fn line_listing(&self, more: impl IntoIterator<Item = IpAddr>) -> String {
        let listed = self.addresses.iter().map(|range| range.0.to_string());
        let entries: Vec<_> = listed.chain(more.into_iter().map(|it| it.to_string())).collect();
        format!(r#"addresses: ["{}"]"#, entries.join(r#"", ""#))
    }

    /// Where this mode's files are. Each mode has its own, so that none starts from another's.
    pub(crate) fn directory(&self) -> PathBuf {
        self.state_directory.join(self.mode.name())
    }

    pub(crate) fn overrides(&self, program: Program) -> &Overrides {
        match program {
            Program::Haproxy => &self.haproxy,
            Program::Envoy => &self.envoy,
            Program::Keepalived => &self.keepalived,
            Program::Nftables => &self.nftables,
        }
    }
}

/// What carries the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Mode {
    Haproxy,
    Envoy,
    Keepalived,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Envoy => "envoy",
            Self::Keepalived => "keepalived",
        }
    }

    /// Its programs in the order of a reload: an address attracts traffic only once it is served.
    pub(crate) fn programs(self) -> [Program; 2] {
        match self {
            Self::Haproxy => [Program::Haproxy, Program::Keepalived],
            Self::Envoy => [Program::Envoy, Program::Keepalived],
            Self::Keepalived => [Program::Nftables, Program::Keepalived],
        }
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        [Self::Haproxy, Self::Envoy, Self::Keepalived]
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("`mode` is {text:?}; use haproxy, envoy or keepalived"))
    }
}

/// How the edge hosts elect the one that holds the addresses.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Vrrp {
    pub(crate) id: i64,
    priority: i64,
    interval: f64,
    #[serde(default, deserialize_with = "section")]
    pub(crate) peers: Vec<IpAddr>,
    family: Family,
}

impl Default for Vrrp {
    fn default() -> Self {
        Self { id: 77, priority: 100, interval: 1.0, peers: Vec::new(), family: Family::V4 }
    }
}

/// A user's replacements for one program's defaults.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Overrides {
    /// The executable and its first arguments.
    #[serde(default, deserialize_with = "section")]
    pub(crate) command: Vec<String>,
    pub(crate) template: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Range(AddressRange);

impl TryFrom<String> for Range {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|error| format!("`addresses`: {text:?} {error}"))
    }
}

/// Why a configuration file is unusable.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// It cannot be read as UTF-8 text.
    #[error("cannot read this configuration file: {0}")]
    Read(#[from] io::Error),
    /// It is not YAML of the expected shape.
    #[error("{0}")]
    Syntax(String),
    /// It is empty, or holds several documents.
    #[error("found {0} YAML documents; write one, with at least `mode:` and `interface:`")]
    Documents(usize),
    /// A value breaks a rule.
    #[error("`{field}` {rule}")]
    Field {
        /// The setting.
        field: &'static str,
        /// What it must be.
        rule: &'static str,
    },
}

/// A section or list whose lines are all commented out is null, and means the defaults.
fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

fn default_class() -> Option<String> {
    Some(names::EDGE_CLASS.to_owned())
}

fn default_kubeconfig() -> PathBuf {
    "/etc/lodestone/kubeconfig".into()
}

// Loopback, because a wildcard would also answer on the Services' public addresses.
fn default_metrics_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 7474).into()
}

fn default_state_directory() -> PathBuf {
    "/var/lib/lodestone".into()
}

fn yes() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_lines_are_enough_however_they_are_saved() {
        for text in [
            "mode: haproxy\ninterface: eth0",
            "mode:\u{a0}haproxy\ninterface: eth0",
            "\u{feff}mode: HAProxy \r\ninterface: \"eth0\"\r\n",
            "---\n---\nmode: haproxy\ninterface: eth0\nvrrp:\naddresses:\n---\n",
        ] {
            let settings = Settings::parse(text).unwrap();
            assert_eq!(
                (settings.mode, settings.interface.as_str(), settings.class()),
                (Mode::Haproxy, "eth0", Some("lodestone.io/edge"))
            );
        }
    }

    #[test]
    fn the_suggested_line_keeps_what_is_listed() {
        let parse = |line: &str| Settings::parse(&format!("mode: envoy\ninterface: eth0\n{line}"));
        let [old, new, other] =
            ["192.0.2.3", "2001:db8::", "192.0.2.9"].map(|it| it.parse().unwrap());
        let line = parse("addresses: [192.0.2.1-192.0.2.5]").unwrap().line_listing([new]);
        assert_eq!(
            [old, new, other].map(|it| parse(&line).unwrap().lists(it)),
            [true, true, false]
        );
    }

    #[test]
    fn a_mistake_is_named() {
        let message = |text: &str| Settings::parse(text).unwrap_err().to_string();
        assert!(message("").contains("at least `mode:`"));
        assert!(message("mode: envoy").contains("interface"));
        assert!(message("mode: nginx\ninterface: eth0").contains("use haproxy, envoy or"));
        assert!(message("mode: envoy\ninterface: \"a }\"").contains("`interface`"));
        for (line, named) in [
            ("clas: x", "clas"),
            ("class: ''", "writeStatus: true"),
            ("class:", "writeStatus: true"),
            ("addresses: [192.0.2.0/33]", "192.0.2.0/33"),
            ("stateDirectory: /my files", "stateDirectory"),
            ("vrrp: {id: 256}", "vrrp.id"),
            ("vrrp: {priority: 255}", "vrrp.priority"),
            ("vrrp: {interval: 0}", "vrrp.interval"),
            ("vrrp: {peers: [192.0.2.1, '2001:db8::1']}", "vrrp.peers"),
        ] {
            let message = message(&format!("mode: envoy\ninterface: eth0\n{line}"));
            assert!(message.contains(named), "{line}: {message}");
        }
    }
}
