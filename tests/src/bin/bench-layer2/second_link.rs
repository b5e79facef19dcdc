//! A pool on a second link, whose switch port drops frames with the carrier up.

use std::thread::sleep;
use std::time::Duration;

use lodestone_tests::speakers::{Tweak, black_hole, second_link};
use lodestone_tests::{Lab, eventually};

use crate::failover::print_outages;
use crate::site::Site;

const TRIALS: usize = 5;

pub(crate) fn black_holed(lab: &Lab) {
    let hosts = lab.nodes().into_iter().chain(["client".into()]);
    let _links = Vec::<Tweak<'_>>::from_iter(hosts.zip(1..).map(|(host, number)| {
        let link = second_link(lab, &host, number);
        lab.run(&host, &format!("ip address add 2001:db8:2::{number}/64 dev eth1"));
        link
    }));
    lab.apply_layer2_pool("second", &["198.18.200.80/32", "2001:db8:2::80/128"]);
    let site = Site::new(lab, "second", &["198.18.200.80", "2001:db8:2::80"]);
    for (event, sides) in [("both ways", &["iifname", "oifname"][..]), ("one way", &["iifname"])] {
        let mut outages = vec![Vec::new(); site.addresses.len()];
        for _ in 0..TRIALS {
            // Long enough for the last trial's link to count as mended.
            sleep(Duration::from_secs(6));
            let owner = eventually("it is served", || lab.fetch("client", site.addresses[0])).node;
            let probes = site.observe(|| {
                let _hole = black_hole(lab, &owner, sides);
                site.await_successor(&owner);
            });
            outages.iter_mut().zip(probes).for_each(|(list, it)| list.push(it.longest_outage()));
        }
        let event = format!("owner's second link black-holed {event}");
        print_outages(&event, &outages, "", "5 s", |_, worst| worst <= Duration::from_secs(5));
    }
    lab.delete("Service", "default", "second");
}
