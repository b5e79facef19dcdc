//! Where the two allocators run.

use lodestone_tests::NAMESPACE;

use crate::site::{CLUSTER, node_of, nodes_by_allocator};

#[test]
#[ignore = "needs root: run `make test`"]
fn they_keep_apart_while_there_are_two_nodes_and_block_no_drain() {
    let lab = CLUSTER.exclusive();
    let await_rollout = || lab.await_rollout("Deployment", NAMESPACE, "controller");
    let drain = |node| {
        lab.kubectl(&["drain", node, "--pod-selector=component=controller", "--timeout=90s"]);
        await_rollout();
    };
    await_rollout();
    let [first, second, last] = nodes_by_allocator(&lab);
    drain(&first);
    assert_eq!(nodes_by_allocator(&lab)[2], first);
    drain(&second);
    assert!(lab.pods("controller").unwrap().iter().all(|pod| node_of(pod) == last));

    lab.kubectl(&["uncordon", &second]);
    lab.kubectl(&["-n", NAMESPACE, "rollout", "restart", "deployment/controller"]);
    await_rollout();
    assert_eq!(nodes_by_allocator(&lab)[2], first);
}
