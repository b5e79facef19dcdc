//! What announces addresses that a Service keeps although no pool has them.

use lodestone_crds::config::Excerpt;

use super::{Decision, Entry, Planner};

impl Planner {
    /// `None` if a pool has the decision's addresses, or it has none.
    pub(crate) fn excerpt(&self, entry: &Entry, decision: &Decision) -> Option<Excerpt> {
        let (service, addresses) = (&entry.service, &decision.addresses);
        if addresses.is_empty() || self.config.pool_of_all(addresses).is_some() {
            return None;
        }
        let labels = &service.needs()?.labels;
        let remembered = entry.former.as_ref().and_then(|former| {
            Some(Excerpt::new(former, &former.pool_of_all(addresses)?.name, addresses, labels))
        });
        // The pool changed while no allocator ran, so only the annotation says which it was.
        let guessed = || {
            let admits = |pool| self.admission(pool, &service.key, labels).is_ok();
            let name =
                decision.pool.as_deref().filter(|it| self.config.pool(it).is_none_or(admits));
            Excerpt::new(&self.config, name.unwrap_or("unknown"), addresses, labels)
        };
        Some(remembered.or_else(|| service.status.excerpt()).unwrap_or_else(guessed))
    }
}
