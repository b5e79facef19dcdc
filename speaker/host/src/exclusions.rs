//! What the configuration says about which interfaces to answer on.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use regex_lite::Regex;
use serde::Deserialize;

use crate::Link;

/// The interfaces that are never answered on, and those that the configuration asks for.
///
/// Whatever the patterns are, a [`Network`](crate::Network) also leaves out the interfaces that
/// lead only to containers, unless they are [asked for](Self::asking_for).
#[derive(Clone, Debug)]
pub struct Exclusions {
    patterns: Vec<Regex>,
    listed: BTreeSet<String>,
    pools: Vec<RangeInclusive<IpAddr>>,
}

/// Why the ConfigMap's text is refused.
#[derive(Debug, thiserror::Error)]
pub enum InvalidExclusions {
    #[error("it should hold the list announcedInterfacesToExclude and nothing else: {0}")]
    Shape(String),
    #[error("{0:?} is not a regular expression: {1}")]
    Pattern(String, regex_lite::Error),
}

impl Exclusions {
    /// The ConfigMap's key.
    pub const KEY: &str = "excludel2.yaml";

    /// No patterns at all.
    pub fn none() -> Self {
        Self::new(Vec::new())
    }

    /// Reads the value of that key.
    pub fn parse(text: &str) -> Result<Self, InvalidExclusions> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct File {
            announced_interfaces_to_exclude: Option<Vec<String>>,
        }
        let file: Option<File> = serde_saphyr::from_str(text)
            .map_err(|error| InvalidExclusions::Shape(error.to_string()))?;
        let patterns =
            file.and_then(|file| file.announced_interfaces_to_exclude).unwrap_or_default();
        let compile = |pattern: String| {
            Regex::new(pattern.trim()).map_err(|error| InvalidExclusions::Pattern(pattern, error))
        };
        // An empty pattern would match every interface.
        patterns
            .into_iter()
            .filter(|pattern| !pattern.trim().is_empty())
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self::new)
    }

    /// Asks for the interfaces that advertisements list, and for those on the subnet of a pool.
    /// The patterns override this.
    #[must_use]
    pub fn asking_for(
        self,
        listed: impl IntoIterator<Item = String>,
        pools: impl IntoIterator<Item = RangeInclusive<IpAddr>>,
    ) -> Self {
        Self { listed: listed.into_iter().collect(), pools: pools.into_iter().collect(), ..self }
    }

    /// Whether a pattern matches the name.
    pub fn excludes(&self, interface: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(interface))
    }

    /// Whether an advertisement lists the link, or a pool has addresses in one of its subnets.
    pub fn asks_for(&self, link: &Link) -> bool {
        self.listed.contains(&link.name) || link.subnets().any(|subnet| self.has_pool_in(subnet))
    }

    /// Whether a pool has addresses in the subnet.
    pub fn has_pool_in(&self, subnet: IpNet) -> bool {
        let (first, last) = (subnet.network(), subnet.broadcast());
        self.pools.iter().any(|pool| *pool.start() <= last && first <= *pool.end())
    }

    fn new(patterns: Vec<Regex>) -> Self {
        Self { patterns, listed: BTreeSet::new(), pools: Vec::new() }
    }
}

impl PartialEq for Exclusions {
    fn eq(&self, other: &Self) -> bool {
        self.patterns.iter().map(Regex::as_str).eq(other.patterns.iter().map(Regex::as_str))
            && (&self.listed, &self.pools) == (&other.listed, &other.pools)
    }
}

impl Default for Exclusions {
    /// The interfaces of container runtimes and network plugins.
    fn default() -> Self {
        let pattern =
            "^(docker|cbr|dummy|virbr|lxc|veth|lo$|cali|tunl|flannel|kube-ipvs|cni|nodelocaldns)";
        Self::new(vec![Regex::new(pattern).expect("the pattern is valid")])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_leaves_real_interfaces() {
        let excluded = ["lo", "veth12", "cali0", "lom1", "eth0", "bond0.7"]
            .map(|name| Exclusions::default().excludes(name));
        assert_eq!(excluded, [true, true, true, false, false, false]);
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in [
            "announcedInterfacesToExclude: [^eth1$]",
            "\u{feff}---\r\nannouncedInterfacesToExclude:\r\n- ' ^eth1$ '\r\n- ''\r\n",
        ] {
            let exclusions = Exclusions::parse(text).unwrap();
            assert!(exclusions.excludes("eth1") && !exclusions.excludes("eth10"));
        }
        assert!(!Exclusions::parse("").unwrap().excludes("veth0"));
    }

    #[test]
    fn a_mistake_is_quoted() {
        let error = |text| Exclusions::parse(text).unwrap_err().to_string();
        assert!(error("announcedInterfacesToExclude: ['eth(']").starts_with("\"eth(\" is not"));
        assert!(error("interfacesToExclude: [eth1]").contains("interfacesToExclude"));
    }
}
