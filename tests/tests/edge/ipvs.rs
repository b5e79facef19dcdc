//! keepalived mode, on kernels with or without IPVS. VRRP and source NAT run for real; the virtual
//! servers pass keepalived's checker, and a destination NAT rule forwards in their place.

use lodestone_tests::{Output, binary, eventually};
use serde_json::json;

use crate::site::{CLUSTER, Site};

#[test]
#[ignore = "needs root and the lab"]
fn keepalived_alone_shares_addresses_and_brings_replies_back() {
    let lab = CLUSTER.concurrent();
    let peers = ["198.18.0.116", "198.18.0.117"];
    // A virtual server that the checker must refuse, to show that it reads them.
    let template = lab.write(
        "ipvs.j2",
        "{% extends 'keepalived' %}{% block virtual_server %}\
         {{ 'lvs_method none\\n' if service.options.broken else '' }}{% endblock %}",
    );
    let settings = json!({
        "keepalived": {"command": ["keepalived", "--vrrp"], "template": template},
        "vrrp": {"id": 3, "peers": peers},
    });
    let site = Site::new(&lab, 3, "keepalived", &settings);
    let address = site.ipv4(1);
    let ports =
        ["UDP", "SCTP"].map(|it| json!({"name": it.to_lowercase(), "port": 7, "protocol": it}));
    site.apply("web", address, json!({}));
    site.apply("datagrams", address, json!({"spec": {"ports": ports}}));
    let local = json!({"externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP", "ipFamilies": ["IPv6"]});
    site.apply("six", site.ipv6(1), json!({"spec": local}));
    site.apply("other-family", site.ipv6(2), json!({}));

    let hosts = [1, 2].map(|index| site.host(index));
    let node_port = &site.service("web").unwrap()["spec"]["ports"][0]["nodePort"];
    for host in &hosts {
        lab.run(&host.name, "sysctl -w net.ipv6.conf.all.forwarding=1");
        let rule =
            format!("ip daddr {address} tcp dport 80 dnat to {}:{node_port}", lab.ipv4("n1"));
        let chain = format!("chain in {{ type nat hook prerouting priority dstnat; {rule}; }}");
        lab.run(&host.name, &format!("nft 'table ip stand_in {{ {chain}; }}'"));
    }
    let agents = hosts.each_ref().map(|host| site.start(host));
    for name in ["web", "datagrams", "six"] {
        site.await_reason(name, "Serving");
    }
    site.await_reason("other-family", "Unsupported");

    let mut render = lab.command(&hosts[0].name, binary());
    let rendered = Output::of(render.args(["edge", "render", "--config", &hosts[0].config]), "");
    assert!(rendered.stderr.contains("site3-other-family is left out"), "{rendered:?}");
    let rendered = rendered.unwrap();
    assert_eq!(rendered.matches("virtual_server ").count(), 6, "{rendered}");
    assert!(rendered.contains(&format!("real_server {} {node_port} {{", lab.ipv4("n1"))));
    let in_use = lab.folder().join(&hosts[0].name).join("keepalived/keepalived.conf");
    agents[0].await_valid(3);
    assert!(rendered.contains(&std::fs::read_to_string(in_use).unwrap()));

    let broken = json!({"metadata": {"annotations": {"edge.lodestone.io/broken": "yes"}}});
    site.apply("broken", site.ipv4(2), broken);
    site.await_reason("broken", "Rejected");

    // The client shares the node's link, so only source NAT brings the replies through the edge.
    site.await_page(address);
    let [active, standby] = site.by_role(agents, address);
    lab.unplug(&active.host.name);
    site.await_owner(address, &standby.host.name);
    site.await_owner(site.ipv6(1), &standby.host.name);
    site.await_page(address);
    lab.replug(&active.host.name);
    eventually("one host has the address again", || lab.owner(address));
}
