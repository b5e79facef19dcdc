//! The layer-2 flags of `lodestone speaker`.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, value_parser};
use lodestone_runtime::duration_within;

#[derive(Args, Clone, Debug)]
#[group(id = "layer2")]
pub(crate) struct Options {
    /// How long a node is silent before its layer-2 addresses move; 100ms is the fast setting
    #[arg(long, default_value = "300ms", value_name = "DURATION", value_parser = duration(60..=60_000))]
    pub(crate) failure_timeout: Duration,

    /// How long a node keeps its layer-2 addresses while its speaker is away
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration(1000..=HOUR))]
    pub(super) l2_hold_time: Duration,

    /// Let a returning node take its layer-2 addresses back at once
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    pub(super) l2_failback: bool,

    /// Announce every address again this often, for switches that forget
    #[arg(long, value_name = "DURATION", value_parser = duration(1000..=HOUR))]
    pub(super) l2_announce_interval: Option<Duration>,

    /// Send at most this many ARP packets in any second, for switches that inspect ARP
    #[arg(long, value_name = "PACKETS", value_parser = value_parser!(u16).range(5..))]
    pub(super) l2_arp_rate: Option<u16>,

    /// The ConfigMap that lists the interfaces never to answer on
    #[arg(long, default_value = "metallb-excludel2", value_name = "NAME")]
    pub(super) l2_exclusions_name: String,

    /// The address on which to hear the other speakers [default: all]
    #[arg(long, env = "METALLB_ML_BIND_ADDR", value_name = "ADDRESS")]
    pub(super) ml_bindaddr: Option<IpAddr>,

    /// The UDP port of the speakers' heartbeats, the same on every node
    #[arg(long, env = "METALLB_ML_BIND_PORT", default_value_t = USUAL_PORT, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    pub(crate) ml_bindport: u16,

    /// The Secret whose `secretkey` seals the heartbeats
    #[arg(long, env = "METALLB_ML_SECRET_NAME", default_value = "memberlist", value_name = "NAME")]
    pub(super) ml_secret_name: String,

    /// A folder that outlives the process, from which the next one resumes with no API server
    #[arg(long, env = "LODESTONE_STATE_DIR", value_name = "FOLDER")]
    pub(super) state_dir: Option<PathBuf>,
}

impl Options {
    pub(super) fn election(&self) -> lodestone_mesh::Settings {
        let Self { failure_timeout, l2_hold_time: hold_time, l2_failback: failback, .. } = *self;
        lodestone_mesh::Settings { failure_timeout, hold_time, failback }
    }

    pub(super) fn responder(&self) -> lodestone_neighbor::Settings {
        let Self { l2_announce_interval: announce_interval, l2_arp_rate: arp_rate, .. } = *self;
        lodestone_neighbor::Settings { announce_interval, arp_rate }
    }
}

fn duration(
    milliseconds: RangeInclusive<u64>,
) -> impl Clone + Fn(&str) -> Result<Duration, String> {
    let [least, most] = [*milliseconds.start(), *milliseconds.end()].map(Duration::from_millis);
    move |text| duration_within(text, least..=most)
}

pub(crate) const USUAL_PORT: u16 = 7946;
const HOUR: u64 = 3_600_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_has_bounds() {
        let parse = duration(60..=60_000);
        assert_eq!(parse(" 0.1s"), Ok(Duration::from_millis(100)));
        for text in ["", "300", "-1s", "59ms", "2m"] {
            assert_eq!(
                parse(text).unwrap_err(),
                "write a duration with its unit, from 60ms to 60s"
            );
        }
    }
}
