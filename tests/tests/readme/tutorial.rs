//! The tutorial from its first step to its last, and the pages on operating what it built.

use std::net::Ipv4Addr;

use anyhow::ensure;
use lodestone_tests::{Checkout, Lab, NAMESPACE, Options, Output, eventually, manual};

#[test]
#[ignore = "needs root"]
fn a_newcomer_gets_from_an_empty_cluster_to_a_failover_and_through_maintenance() {
    let lab = Lab::start(Options { suffix: "-tutorial", ..Options::nodes(3) });
    lab.start_registry();
    let reader = Reader { checkout: Checkout::new(&lab), lab: &lab };
    let address = Ipv4Addr::new(198, 18, 16, 10);
    let tutorial = |heading| reader.follow("tutorial.md", heading).unwrap();

    assert!(tutorial("1. Install Lodestone").contains("No problems."));
    tutorial("2. Give it addresses");
    assert!(tutorial("3. Expose an application").contains(&address.to_string()));
    let reached = tutorial("4. Reach it");
    let holder = lab.owner(address).unwrap();
    assert!(
        reached.contains(&format!("{holder} answers")) && reached.contains("Connected to"),
        "{reached}"
    );

    lab.await_vigilance_and(|| lab.check_no_problems());
    lab.unplug(&holder);
    let said = tutorial("5. Pull a cable");
    assert!(said.contains(&format!("The speaker of {holder} is on a node that is down")), "{said}");
    lab.replug(&holder);
    let said =
        eventually("all is well", || reader.follow("tutorial.md", "6. Plug it back in").result());
    assert!(said.contains(&format!("from {holder}")), "{said}");

    operate(&reader);
    maintain(&reader, address);
    tutorial("7. Clean up");
}

fn operate(reader: &Reader<'_>) {
    for (page, heading, words) in [
        ("troubleshooting.md", "Troubleshooting", "Connected to"),
        ("cli.md", "rebalance", "move"),
        ("cli.md", "As a kubectl plugin", "default/hello"),
    ] {
        let said = reader.follow(page, heading).unwrap();
        assert!(said.contains(words), "{page}: {said}");
    }
    let use_the_labs_addresses = "sed -i s/192.0.2./198.18.16./g manifests/examples/layer2.yaml";
    reader.checkout.shell(reader.lab, use_the_labs_addresses).unwrap();
    assert_eq!(reader.follow("cli.md", "check").unwrap().matches(" 0 errors").count(), 4);

    let exclude =
        "kubectl label nodes --all node.kubernetes.io/exclude-from-external-load-balancers=";
    reader.checkout.shell(reader.lab, exclude).unwrap();
    reader.lab.await_problem("exclude-from-external-load-balancers");
    reader.follow("platforms.md", "kubeadm").unwrap();
    eventually("the nodes announce again", || reader.lab.check_no_problems());

    let key =
        || reader.lab.get("Secret", NAMESPACE, "memberlist").unwrap()["data"]["secretkey"].take();
    let old = key();
    reader.follow("layer2.md", "Heartbeats").unwrap();
    eventually("the speakers have a new key", || {
        ensure!(key().is_string() && key() != old);
        reader.lab.check_no_problems()
    });
}

fn maintain(reader: &Reader<'_>, address: Ipv4Addr) {
    let Reader { lab, checkout } = reader;
    let holder = lab.owner(address).unwrap();
    let script =
        |heading| manual::section("maintenance.md", heading, "sh").replace("node-2", &holder);
    checkout.shell(lab, &script("Drain a node")).unwrap();
    eventually("another node serves the address", || {
        ensure!(lab.owner(address)? != holder);
        lab.http_get("client", (address, 80), "/")
    });
    checkout.shell(lab, &script("Bring it back")).unwrap();

    let (speaker, holder) = (lab.speaker_pod("n1").unwrap(), lab.owner(address).unwrap());
    let newer = "{ cat lodestone; echo; } >newer; export LODESTONE_BINARY=$PWD/newer";
    checkout.shell(lab, &format!("{newer}\n{}", script("Upgrade Lodestone"))).unwrap();
    assert_ne!(lab.speaker_pod("n1").unwrap()["metadata"]["uid"], speaker["metadata"]["uid"]);
    assert_eq!(lab.owner(address).unwrap(), holder);

    checkout.save("pool.yaml", &manual::section("maintenance.md", "Change a pool", "yaml"));
    assert!(checkout.shell(lab, &script("Change a pool")).unwrap().contains("No Service would"));
    checkout.shell(lab, &script("Move a Service to another address")).unwrap();
    eventually("the new address serves", || lab.http_get("client", ([198, 18, 16, 100], 80), "/"));
}

struct Reader<'a> {
    lab: &'a Lab,
    checkout: Checkout,
}

impl Reader<'_> {
    /// The lab has no registry of applications, and the checkout has the command already.
    fn follow(&self, page: &str, heading: &str) -> Output {
        let script = manual::section(page, heading, "sh")
            .replace("--image=nginx", "--image=lab.invalid/busybox:1 -- backend")
            .replace("--target-port=80", "--target-port=8080")
            .replace("cargo install --locked --path cli\n", "");
        self.checkout.shell(self.lab, &script)
    }
}
