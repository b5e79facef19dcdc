//! Durations in flags.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Reads a duration as Go writes it, such as `300ms` or `1m30s`, and refuses one out of `range`.
pub fn duration_within(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    let parsed = text.trim().parse::<kube::core::Duration>().ok();
    let [least, most] = [*range.start(), *range.end()].map(|limit| match limit.as_secs() {
        hours @ 3600.. => format!("{}h", hours / 3600),
        0 if limit.is_zero() => "0s".into(),
        _ => format!("{limit:?}"),
    });
    parsed
        .filter(|duration| !duration.is_negative() && !text.trim().is_empty())
        .map(Duration::from)
        .filter(|duration| range.contains(duration))
        .ok_or_else(|| format!("write a duration with its unit, from {least} to {most}"))
}
