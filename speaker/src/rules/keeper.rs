//! Keeps the tables in the kernel: writes them, renews their lease, and edits what they have learnt.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use lodestone_host::nftables::{Edit, Family, Table, Writer};
use tracing::debug;

use super::segment::Flow;
use super::table::{DIED, FLOODED, LEASE, LEASE_TIME};

pub(super) struct Keeper {
    writer: Writer,
    next_renewal: Instant,
    edits: BTreeMap<(Family, &'static str, Edit), BTreeSet<Vec<u8>>>,
    /// Each edit moves this on by [`EDIT_INTERVAL`]. None is made while it is too far ahead.
    edits_paid: Instant,
}

impl Keeper {
    pub(super) fn new(name: String, now: Instant) -> Self {
        Self {
            writer: Writer::new(name),
            next_renewal: now,
            edits: BTreeMap::new(),
            edits_paid: now,
        }
    }

    /// Whether the kernel has tables of this name that act.
    pub(super) fn has_lease(&self) -> bool {
        Family::ALL.into_iter().all(|family| self.has_flag(family, LEASE))
    }

    /// Whether more unknown packets have come lately than are passed to every neighbour.
    pub(super) fn is_flooded(&self) -> bool {
        Family::ALL.into_iter().any(|family| self.has_flag(family, FLOODED))
    }

    /// Writes the tables if they have changed, or if the kernel has lost them.
    pub(super) fn keep(
        &mut self,
        have_changed: bool,
        tables: impl FnOnce() -> Vec<Table>,
        now: Instant,
    ) -> io::Result<()> {
        if !self.writer.check() || have_changed {
            self.writer.write(tables())?;
        }
        self.renew_lease(now)
    }

    pub(super) fn renew_lease(&mut self, now: Instant) -> io::Result<()> {
        if now >= self.next_renewal || !self.has_lease() {
            for family in Family::ALL {
                self.writer.edit(family, LEASE, Edit::Replace, &[key(family)].into())?;
            }
            self.next_renewal = now + LEASE_TIME / 10;
        }
        Ok(())
    }

    pub(super) fn has(&self, set: &str, flow: Flow) -> bool {
        self.writer.has(flow.family(), set, &flow.key())
    }

    /// Takes effect with a later [`Self::make_edits`].
    pub(super) fn edit(&mut self, set: &'static str, edit: Edit, flow: Flow) {
        if edit != Edit::Remove || self.has(set, flow) {
            self.edits.entry((flow.family(), set, edit)).or_default().insert(flow.key());
        }
    }

    /// A change to any table can make kube-proxy begin its own write again, and clients cause these.
    /// So a burst of them soon slows down.
    pub(super) fn make_edits(&mut self, now: Instant) {
        if self.edits.is_empty() || self.edits_paid > now + EDIT_INTERVAL * EDITS_AT_ONCE {
            return;
        }
        self.edits_paid = self.edits_paid.max(now) + EDIT_INTERVAL;
        for ((family, set, edit), keys) in std::mem::take(&mut self.edits) {
            if let Err(error) = self.writer.edit(family, set, edit, &keys) {
                debug!("cannot change the set {set}: {error}");
            }
        }
    }

    /// Takes the traffic back from the last speaker's deputies.
    pub(super) fn forget_death(&self) -> io::Result<()> {
        let mut families = Family::ALL.into_iter().filter(|&it| self.has_flag(it, DIED));
        families.try_for_each(|it| self.writer.edit(it, DIED, Edit::Replace, &BTreeSet::new()))
    }

    pub(super) fn delete(&mut self) -> io::Result<()> {
        self.writer.delete()
    }

    fn has_flag(&self, family: Family, set: &str) -> bool {
        self.writer.has(family, set, &key(family))
    }
}

/// The one element of a set that serves as a flag.
fn key(family: Family) -> Vec<u8> {
    family.ether_type().to_be_bytes().into()
}

const EDIT_INTERVAL: Duration = Duration::from_secs(5);
const EDITS_AT_ONCE: u32 = 10;
