//! BGP and BFD against FRR, BIRD, GoBGP and a scripted router.

#![cfg(target_os = "linux")]

mod bfd;
mod crash;
mod diagnosis;
mod manual;
mod passwords;
mod restart;
mod rollout;
mod routes;
mod scripted;
mod sessions;
mod sharing;
mod support;
mod wire;

use lodestone_tests::{Install, Lab, Options, Shared};

static CLUSTER: Shared = Shared::new(|| {
    let lab = Lab::start(Options::nodes(2));
    lab.need(&["bird", "birdc", "conntrack", "curl", "gobgp", "gobgpd", "tcpdump"]);
    lab.install(&Install::default());
    lab.deploy_web();
    lab
});
