//! Keeps the kernel's tables of one name as they should be, with as little change as it can.

use std::collections::BTreeSet;
use std::io;

use super::batch::{Batch, count_rules, generation, has_element};
use super::{Content, Family, Set, Table};

/// The owner of the tables that have one name. They outlive it.
#[derive(Debug)]
pub struct Writer {
    name: String,
    /// What the kernel was last given, unless that has failed or was tampered with.
    written: Option<Vec<Table>>,
    /// The kernel's generation when they were last seen to be intact.
    checked: Option<u32>,
}

/// A change to a set whose elements are learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    Add,
    /// Leaves out the elements that are not there.
    Remove,
    /// Makes these the only elements, each with its whole lifetime ahead.
    Replace,
}

impl Writer {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), written: None, checked: None }
    }

    /// Writes what differs. Tables that an earlier process left keep what they have learnt.
    pub fn write(&mut self, tables: Vec<Table>) -> io::Result<()> {
        if self.written.as_ref() == Some(&tables) {
            return Ok(());
        }
        let old = self.written.take();
        let attempt = |old: Option<&[Table]>, is_afresh| {
            let mut batch = Batch::new(&self.name);
            for (position, table) in tables.iter().enumerate() {
                if is_afresh {
                    batch.delete_table(table.family);
                }
                change(&mut batch, old.and_then(|old| old.get(position)), table);
            }
            batch.commit()
        };
        // Another program may have changed them, or another release given them another shape.
        attempt(old.as_deref(), false)
            .or_else(|_| attempt(None, false))
            .or_else(|_| attempt(None, true))?;
        self.written = Some(tables);
        Ok(())
    }

    /// Whether the kernel has what was last written. If not, the next write puts all of it back.
    pub fn check(&mut self) -> bool {
        let generation = generation().ok();
        if generation.is_none() || generation != self.checked {
            self.checked = generation;
            self.written.take_if(|tables| !tables.iter().all(|it| is_there(&self.name, it)));
        }
        self.written.is_some()
    }

    /// Whether a set has an element now.
    pub fn has(&self, family: Family, set: &str, key: &[u8]) -> bool {
        has_element(family, &self.name, set, key)
    }

    /// Changes a set whose elements are learnt.
    pub fn edit(
        &self,
        family: Family,
        set: &str,
        edit: Edit,
        keys: &BTreeSet<Vec<u8>>,
    ) -> io::Result<()> {
        let mut batch = Batch::new(&self.name);
        match edit {
            Edit::Add => batch.add_elements(family, set, keys.iter()),
            Edit::Remove => {
                let present = keys.iter().filter(|key| self.has(family, set, key));
                batch.delete_elements(family, set, present);
            }
            Edit::Replace => {
                batch.empty_set(family, set);
                batch.add_elements(family, set, keys.iter());
            }
        }
        batch.commit()
    }

    /// Removes the tables, whoever wrote them.
    pub fn delete(&mut self) -> io::Result<()> {
        self.written = None;
        let mut batch = Batch::new(&self.name);
        Family::ALL.into_iter().for_each(|family| batch.delete_table(family));
        batch.commit()
    }
}

/// With no `old`, the kernel may have anything.
fn change(batch: &mut Batch<'_>, old: Option<&Table>, new: &Table) {
    let family = new.family;
    if old.is_none() {
        batch.declare_table(family);
        batch.delete_rules(family, None);
    }
    for set in &new.sets {
        let known = old.and_then(|old| old.sets.iter().find(|it| it.name == set.name));
        if known.is_none() {
            batch.declare_set(family, set);
        }
        change_elements(batch, family, known.map(|it| &it.content), set);
    }
    let before = old.map_or(&[][..], |old| &old.chains);
    let outdated = Vec::from_iter(before.iter().filter(|chain| !new.chains.contains(chain)));
    let changed = Vec::from_iter(new.chains.iter().filter(|chain| !before.contains(chain)));
    outdated.iter().for_each(|chain| batch.delete_rules(family, Some(chain.name)));
    // A rule may name any chain.
    changed.iter().for_each(|chain| batch.declare_chain(family, chain));
    changed.iter().for_each(|chain| batch.add_rules(family, chain));
    for gone in outdated.iter().filter(|old| changed.iter().all(|new| new.name != old.name)) {
        batch.delete_chain(family, gone.name);
    }
    let sets = old.iter().flat_map(|old| &old.sets);
    for gone in sets.filter(|old| new.sets.iter().all(|new| new.name != old.name)) {
        batch.delete_set(family, gone.name);
    }
}

fn change_elements(batch: &mut Batch<'_>, family: Family, old: Option<&Content>, new: &Set) {
    match (old, &new.content) {
        (Some(Content::Fixed(before)), Content::Fixed(after)) => {
            batch.delete_elements(family, new.name, before.difference(after));
            batch.add_elements(family, new.name, after.difference(before));
        }
        (Some(Content::FixedMap(before)), Content::FixedMap(after)) => {
            let outdated = before.iter().filter(|&(key, to)| after.get(key) != Some(to));
            batch.delete_elements(family, new.name, outdated.map(|(key, _)| key));
            let changed = after.iter().filter(|&(key, to)| before.get(key) != Some(to));
            batch.add_mappings(family, new.name, changed);
        }
        (_, Content::Fixed(after)) => {
            batch.empty_set(family, new.name);
            batch.add_elements(family, new.name, after.iter());
        }
        (_, Content::FixedMap(after)) => {
            batch.empty_set(family, new.name);
            batch.add_mappings(family, new.name, after.iter());
        }
        (_, Content::Learnt { .. }) => {}
    }
}

/// A cheap look, which notices a flush of the table, of a chain or of a set.
fn is_there(name: &str, table: &Table) -> bool {
    let rules: usize = table.chains.iter().map(|chain| chain.rules.len()).sum();
    let has_first = |set: &Set| {
        let first = match &set.content {
            Content::Fixed(keys) => keys.first(),
            Content::FixedMap(mappings) => mappings.keys().next(),
            Content::Learnt { .. } => None,
        };
        first.is_none_or(|key| has_element(table.family, name, set.name, key))
    };
    count_rules(table.family, name).is_ok_and(|count| count == rules)
        && table.sets.iter().all(has_first)
}
