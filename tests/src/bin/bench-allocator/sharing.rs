//! The allocator's own work for Services that all have one sharing key, with no API server.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Service;
use lodestone_allocator::{Observed, Snapshot};
use lodestone_crds::service::Classes;
use lodestone_crds::{Config, Objects};
use lodestone_tests::bench::{Row, median, seconds};
use serde_json::{from_value, json};

/// From a Service's number.
type Port = fn(usize) -> usize;

pub(crate) fn run(most: usize) {
    let shapes: [(&str, Port); 2] =
        [("all on one port", |_| 80), ("each on its own port", |number| 1 + number)];
    for (shape, port) in shapes {
        let [few, many] = [most / 10, most].map(|count| serve(count, port));
        let growth = many.div_duration_f64(few);
        Row {
            measure: &format!("Deciding for {most} Services with one sharing key, {shape}"),
            lodestone: &format!("{} ({growth:.1} x)", seconds(many)),
            baseline: &format!("{} for {}", seconds(few), most / 10),
            target: "at most 20 x",
            met: growth <= 20.0,
        }
        .print();
    }
}

fn serve(count: usize, port: Port) -> Duration {
    let service = |number| {
        let annotations = json!({"metallb.io/allow-shared-ip": "key"});
        let ports = json!([{"port": port(number)}]);
        from_value::<Service>(json!({
            "metadata": {"namespace": "shop", "name": format!("site-{number}"), "annotations": annotations},
            "spec": {"type": "LoadBalancer", "clusterIP": "10.96.0.1", "ports": ports},
        }))
    };
    let services = Vec::from_iter((0..count).map(|number| service(number).expect("a Service")));
    let (mut objects, spec) = (Objects::default(), json!({"addresses": ["198.18.0.0/16"]}));
    let pool = json!({"kind": "IPAddressPool", "metadata": {"name": "lan"}, "spec": spec});
    objects.apply(pool).expect("a pool");
    let config = Config::compile(&objects, None);
    let snapshot =
        Snapshot::new(&Classes::default(), Observed { services: &services, ..Observed::default() });
    let time = |_| {
        let start = Instant::now();
        assert!(snapshot.outcome(&config).values().all(|decision| decision.is_served()));
        start.elapsed()
    };
    median(&Vec::from_iter((0..5).map(time)))
}
