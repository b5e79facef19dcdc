//! Which addresses are free, for whom, and who would like them back.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;
use lodestone_crds::{Family, Key, Pool};
use rangemap::RangeInclusiveSet;

use super::circles::only;

/// Its size follows the addresses in use, never the size of the pools.
#[derive(Debug, Default)]
pub(super) struct Vacancies {
    /// The addresses that are not open to all, by family.
    closed: [RangeInclusiveSet<u128>; 2],
    /// Those, and the ones that are wished for.
    shunned: [RangeInclusiveSet<u128>; 2],
    /// The closed addresses that are open to one namespace, both ways round.
    namespaces: HashMap<IpAddr, Arc<str>>,
    by_namespace: BTreeSet<(Arc<str>, IpAddr)>,
    /// How many Services wish for each address, and the same by their age.
    wished: HashMap<IpAddr, usize>,
    wishes: BTreeSet<(Timestamp, Key, IpAddr)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Vacancy {
    Open,
    OpenTo(Arc<str>),
    Closed,
}

impl Vacancies {
    pub(super) fn get(&self, address: IpAddr) -> Vacancy {
        match self.namespaces.get(&address) {
            Some(namespace) => Vacancy::OpenTo(namespace.clone()),
            None if self.closed[slot(address)].overlaps(&only(address)) => Vacancy::Closed,
            None => Vacancy::Open,
        }
    }

    pub(super) fn set(&mut self, address: IpAddr, vacancy: Vacancy) {
        if let Some(namespace) = self.namespaces.remove(&address) {
            self.by_namespace.remove(&(namespace, address));
        }
        mark(&mut self.closed, address, vacancy != Vacancy::Open);
        if let Vacancy::OpenTo(namespace) = vacancy {
            self.by_namespace.insert((namespace.clone(), address));
            self.namespaces.insert(address, namespace);
        }
        self.shun(address);
    }

    pub(super) fn add_wish(&mut self, created: Timestamp, service: &Key, address: IpAddr) {
        if self.wishes.insert((created, service.clone(), address)) {
            *self.wished.entry(address).or_default() += 1;
            self.shun(address);
        }
    }

    pub(super) fn remove_wish(&mut self, created: Timestamp, service: &Key, address: IpAddr) {
        if self.wishes.remove(&(created, service.clone(), address)) {
            if let Some(count) = self.wished.remove(&address).filter(|count| *count > 1) {
                self.wished.insert(address, count - 1);
            }
            self.shun(address);
        }
    }

    /// The lowest address in a range that a namespace can have, and that nobody wishes for.
    pub(super) fn first_unwished(
        &self,
        family: Family,
        range: &RangeInclusive<u128>,
        namespace: &str,
    ) -> Option<IpAddr> {
        let mut own = self.open_to(family, range, namespace).take(MOST_SEARCHED);
        let own = own.find(|address| !self.wished.contains_key(address));
        first_gap(&self.shunned, family, range).into_iter().chain(own).min()
    }

    /// Any address of a pool that is open to all, or else to the namespace.
    pub(super) fn any(
        &self,
        pool: &Pool,
        family: Family,
        namespace: Option<&str>,
    ) -> Option<IpAddr> {
        pool.ranges(family).find_map(|range| {
            let own = || self.open_to(family, &range, namespace?).next();
            first_gap(&self.closed, family, &range).or_else(own)
        })
    }

    /// An address for a Service that can have none but those that others wish for. It is that of
    /// the last in line, or each that is turned out would turn out the next.
    pub(super) fn least_wished(
        &self,
        pool: &Pool,
        family: Family,
        namespace: &str,
    ) -> Option<IpAddr> {
        let any = self.any(pool, family, Some(namespace))?;
        let wished = self.wishes.iter().rev().take(MOST_SEARCHED).map(|(.., address)| *address);
        let mut fitting = wished.filter(|it| Family::of(*it) == family && pool.contains(*it));
        let is_open = |address: &IpAddr| match self.get(*address) {
            Vacancy::OpenTo(only) => *only == *namespace,
            vacancy => vacancy == Vacancy::Open,
        };
        fitting.find(is_open).or(Some(any))
    }

    fn open_to(
        &self,
        family: Family,
        range: &RangeInclusive<u128>,
        namespace: &str,
    ) -> impl Iterator<Item = IpAddr> {
        let end = |number: &u128| (Arc::from(namespace), family.address(*number));
        self.by_namespace.range(end(range.start())..=end(range.end())).map(|(_, address)| *address)
    }

    fn shun(&mut self, address: IpAddr) {
        let is_shunned = self.get(address) != Vacancy::Open || self.wished.contains_key(&address);
        mark(&mut self.shunned, address, is_shunned);
    }
}

type Sets = [RangeInclusiveSet<u128>; 2];

fn slot(address: IpAddr) -> usize {
    Family::of(address) as usize
}

fn mark(sets: &mut Sets, address: IpAddr, is_in: bool) {
    let set = &mut sets[slot(address)];
    if is_in { set.insert(only(address)) } else { set.remove(only(address)) }
}

fn first_gap(sets: &Sets, family: Family, range: &RangeInclusive<u128>) -> Option<IpAddr> {
    sets[family as usize].gaps(range).next().map(|gap| family.address(*gap.start()))
}

/// Wishes only break ties, so a search for the best answer to them may give up.
const MOST_SEARCHED: usize = 256;
