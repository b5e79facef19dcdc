//! Finds the most that a host can serve, when it cannot serve all that is wanted.

use std::collections::{BTreeMap, HashSet};

use crate::programs::Failure;
use crate::refusal::Refusal;
use crate::service::{Listener, Service, Socket};
use crate::snapshot::{Services, Snapshot};

/// Some or all of a Service, by its key.
pub(super) type Change = (String, Service);

/// The snapshot to start from, and the one to aim for. Neither has a port with an `obstacle`.
pub(super) fn split(
    wanted: &Snapshot,
    fallbacks: &Services,
    obstacle: impl Fn(Socket) -> Option<Refusal>,
    refused: &mut BTreeMap<String, Refusal>,
) -> (Snapshot, Services) {
    let (mut base, mut goal) = (Services::new(), Services::new());
    let taken: HashSet<_> = wanted.sockets().collect();
    for (key, service) in &wanted.services {
        // An old form cannot stay on a port that has gone to another Service.
        let own: HashSet<_> = service.sockets().collect();
        let fits = |it| (own.contains(&it) || !taken.contains(&it)) && obstacle(it).is_none();
        let mut old = fallbacks.get(key).cloned();
        old.iter_mut().for_each(|old| old.listeners.retain(|it| fits(it.socket())));

        let mut new = Service { listeners: Vec::new(), ..service.clone() };
        for listener in &service.listeners {
            let Some(refusal) = obstacle(listener.socket()) else {
                new.listeners.push(listener.clone());
                continue;
            };
            refused.entry(key.clone()).or_insert(refusal);
            // It stays where it was, unless another of the Service's ports has moved there.
            let is_free = |old: &&Listener| {
                old.name == listener.name || service.listeners.iter().all(|it| it.name != old.name)
            };
            let mut earlier = old.iter().flat_map(|old| &old.listeners);
            new.listeners
                .extend(earlier.find(|it| it.has_target_of(listener)).filter(is_free).cloned());
        }
        for (services, service) in [(&mut base, old), (&mut goal, Some(new))] {
            services
                .extend(service.filter(|it| !it.listeners.is_empty()).map(|it| (key.clone(), it)));
        }
    }
    (wanted.with(base), goal)
}

/// Puts into `base` each Service of `goal` that passes `check`.
pub(super) async fn advance<T>(
    base: &mut Snapshot,
    goal: &Services,
    check: impl AsyncFn(&Snapshot, bool) -> Result<T, Failure>,
) -> Result<(T, Vec<(String, Failure)>), Failure> {
    let differing = goal.iter().filter(|&(key, it)| base.services.get(key) != Some(it));
    let changes: Vec<_> = differing.map(|(key, it)| (key.clone(), it.clone())).collect();
    let add = |services: &mut Services, (key, service)| drop(services.insert(key, service));
    sift(base, &changes, add, check).await
}

/// Takes out of `base` each port that fails `check`.
pub(super) async fn salvage<T>(
    base: &mut Snapshot,
    check: impl AsyncFn(&Snapshot, bool) -> Result<T, Failure>,
) -> Result<(), Failure> {
    let mut ports = Vec::new();
    for (key, mut service) in std::mem::take(&mut base.services) {
        for listener in std::mem::take(&mut service.listeners) {
            ports.push((key.clone(), Service { listeners: vec![listener], ..service.clone() }));
        }
    }
    let add = |services: &mut Services, (key, port): Change| match services.get_mut(&key) {
        Some(service) => service.listeners.extend(port.listeners),
        None => drop(services.insert(key, port)),
    };
    sift(base, &ports, add, check).await.map(drop)
}

/// Adds to `base` all the changes that pass `check`, and finds those that do not by halving.
/// Returns the files of the result and the culprits. If `base` itself fails, no Service is to blame.
/// It is checked afresh for that, since a file that passed once may name a certificate now gone.
async fn sift<T>(
    base: &mut Snapshot,
    changes: &[Change],
    add: impl Fn(&mut Services, Change),
    check: impl AsyncFn(&Snapshot, bool) -> Result<T, Failure>,
) -> Result<(T, Vec<(String, Failure)>), Failure> {
    let mut passed = None;
    let mut rejected = Vec::new();
    let mut batches = vec![changes];
    while let Some(batch) = batches.pop() {
        let mut trial = base.clone();
        batch.iter().for_each(|change| add(&mut trial.services, change.clone()));
        match (check(&trial, false).await, batch) {
            (Ok(files), _) => (*base, passed) = (trial, Some(files)),
            (Err(failure), []) => return Err(failure),
            (Err(failure), batch) => {
                if passed.is_none() {
                    passed = Some(check(base, true).await?);
                }
                match batch {
                    [(key, _)] => rejected.push((key.clone(), failure)),
                    _ => {
                        let (first, second) = batch.split_at(batch.len() / 2);
                        batches.extend([second, first]);
                    }
                }
            }
        }
    }
    Ok((passed.expect("the first batch passes, returns or checks the base"), rejected))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::Plan;
    use crate::testing::{cluster, plan, service, settings};

    /// As in the API, a port keeps its node port when it is renumbered.
    fn objects(ports: &[(&str, u16)]) -> Vec<Value> {
        let object = |&(name, port): &(&str, u16)| {
            let mut object = service(name, "192.0.2.1", port);
            object["spec"]["ports"][0]["nodePort"] = json!(30000 + u16::from(name.as_bytes()[0]));
            object
        };
        ports.iter().map(object).collect()
    }

    fn snapshot(ports: &[(&str, u16)]) -> Snapshot {
        plan(&settings("haproxy", ""), &objects(ports)).wanted
    }

    async fn check(trial: &Snapshot, _afresh: bool) -> Result<Snapshot, Failure> {
        match trial.sockets().all(|it| it.address.port() <= 900) {
            true => Ok(trial.clone()),
            false => Err(Failure::Template(String::new())),
        }
    }

    /// What is served, and who is blamed, when port 22 is in use and the checker fails above 900.
    async fn outcome(served: &Snapshot, objects: &[Value]) -> Option<(Snapshot, Vec<String>)> {
        let settings = settings("haproxy", "");
        let plan = Plan::new(&cluster(&settings, objects), &settings, served);
        let obstacle = |it: Socket| (it.address.port() == 22).then_some(Refusal::PortInUse(it));
        let mut refused = BTreeMap::new();
        let (mut base, goal) = split(&plan.wanted, &plan.fallbacks, obstacle, &mut refused);
        let (checked, rejected) = advance(&mut base, &goal, check).await.ok()?;
        assert_eq!(checked, base);
        let rejected = rejected.into_iter().map(|(key, _)| key);
        Some((base, refused.into_keys().chain(rejected).collect()))
    }

    fn with_second_port(port: u16) -> Vec<Value> {
        let mut objects = objects(&[("a", 1)]);
        let ports = objects[0]["spec"]["ports"].as_array_mut().unwrap();
        ports.push(json!({"port": port, "nodePort": 31000}));
        objects
    }

    #[tokio::test]
    async fn a_port_in_use_costs_only_that_port() {
        let served = snapshot(&[("a", 1)]);
        let expected = Some((served.clone(), vec!["shop/a".to_owned()]));
        assert_eq!(outcome(&Snapshot::default(), &with_second_port(22)).await, expected);
        assert_eq!(outcome(&served, &objects(&[("a", 22)])).await, expected);
    }

    #[tokio::test]
    async fn a_served_port_that_no_longer_passes_costs_only_itself() {
        let objects = [with_second_port(901), objects(&[("b", 2), ("c", 903)])].concat();
        let mut base = plan(&settings("haproxy", ""), &objects).wanted;
        salvage(&mut base, check).await.unwrap();
        assert_eq!(base, snapshot(&[("a", 1), ("b", 2)]));
    }

    #[tokio::test]
    async fn a_service_that_fails_the_checker_keeps_its_old_form_and_blocks_nobody() {
        let served = snapshot(&[("a", 1), ("gone", 9)]);
        let wanted = objects(&[("a", 901), ("b", 2), ("c", 903), ("d", 4)]);
        let (result, blamed) = outcome(&served, &wanted).await.unwrap();
        assert_eq!(result, snapshot(&[("a", 1), ("b", 2), ("d", 4)]));
        assert_eq!(blamed, ["shop/a", "shop/c"]);
    }

    #[tokio::test]
    async fn an_old_form_yields_a_port_that_it_gave_up() {
        let wanted = objects(&[("a", 901), ("b", 1)]);
        let (result, _) = outcome(&snapshot(&[("a", 1)]), &wanted).await.unwrap();
        assert_eq!(result, snapshot(&[("b", 1)]));
    }

    #[tokio::test]
    async fn a_template_that_fails_on_what_is_served_changes_nothing() {
        let served = snapshot(&[("a", 901)]);
        assert_eq!(outcome(&served, &objects(&[("a", 901)])).await, None);
        assert_eq!(outcome(&served, &objects(&[("a", 901), ("b", 2)])).await, None);
    }
}
