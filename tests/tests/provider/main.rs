//! Outside load balancers, with real OpenTofu and the chart's permissions.
#![cfg(target_os = "linux")]

mod changes;
mod cloud;
mod commands;
mod copies;
mod failures;
mod haproxy;
mod interruptions;
mod leaks;
mod pod;

use lodestone_tests::{Lab, Options, Shared};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.deploy_web();
    lab
});
