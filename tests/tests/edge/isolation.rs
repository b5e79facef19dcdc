//! What the Services' addresses and the link's other hosts can reach.

use std::fs;
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Lab, eventually, holds_for};
use serde_json::json;

use crate::site::{CLUSTER, Host, Site, flow};

#[test]
#[ignore = "needs root and the lab"]
fn the_host_s_daemons_do_not_answer_on_a_service_s_address() {
    let lab = CLUSTER.concurrent();
    for (index, mode) in [(1, "haproxy"), (2, "envoy"), (3, "keepalived")] {
        let mut settings = json!({"nftables": {"command": ["/missing"]}});
        match mode {
            "keepalived" => settings = json!({mode: {"command": ["keepalived", "--vrrp"]}}),
            "haproxy" => settings[mode]["template"] = json!(lab.write("extra.j2", HAPROXY)),
            _ => settings[mode]["template"] = json!(lab.write("extra.j2", ENVOY)),
        }
        let site = Site::new(&lab, 12, mode, &settings);
        let (host, addresses) = (site.host(index), [site.ipv4(index), site.ipv6(index)]);
        lab.run(&host.name, "sysctl -w net.ipv6.conf.all.forwarding=1");
        site.apply("four", addresses[0], json!({}));
        site.apply("six", addresses[1], json!({"spec": {"ipFamilies": ["IPv6"]}}));
        let _sshd = lab.on(&host.name, || TcpListener::bind("[::]:22")).unwrap();
        let ntpd = lab.on(&host.name, || UdpSocket::bind("[::]:123")).unwrap();
        ntpd.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let is_heard = |address| {
            flow(&lab, address, 123).send(b".").unwrap();
            ntpd.recv(&mut [0]).is_ok()
        };

        let _agent = site.start(&host);
        for address in addresses {
            site.await_owner(address, &host.name);
            assert!(!connects(&lab, address, 22) && !is_heard(address), "{mode}, {address}");
            if mode != "keepalived" {
                await_connection(&lab, address, 80);
            }
        }
        if mode != "keepalived" {
            await_connection(&lab, addresses[0], 8000);
        }
        for own in [lab.ipv4(&host.name).into(), lab.ipv6(&host.name).into()] {
            await_connection(&lab, own, 22);
            eventually("the host's own address is open", || {
                ensure!(is_heard(own));
                Ok(())
            });
        }
        // As when a firewall's service is reloaded.
        lab.run(&host.name, "nft list ruleset | nft --check --file -; nft flush ruleset");
        eventually("the rules are back", || {
            ensure!(!connects(&lab, addresses[0], 22));
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn keepalived_mode_makes_no_router_of_a_host_and_leaves_one_alone() {
    let lab = CLUSTER.concurrent();
    let settings = json!({"keepalived": {"command": ["keepalived", "--vrrp"]}});
    let site = Site::new(&lab, 13, "keepalived", &settings);
    let [plain, router] = [1, 2].map(|index| site.host(index));
    let far: IpAddr = [198, 19, 255, 100].into();
    let _server = lab.on("far", || TcpListener::bind((far, 1300))).unwrap();
    let sender = site.host(3).name;
    let routes = |host: &Host| {
        lab.run(&host.name, "sysctl -w net.ipv4.conf.{all,eth0}.send_redirects=0");
        lab.run(&sender, &format!("ip route replace {far} via {}", lab.ipv4(&host.name)));
        lab.on(&sender, || TcpStream::connect_timeout(&(far, 1300).into(), PATIENCE)).is_ok()
    };
    lab.run(&router.name, "sysctl -w net.ipv4.ip_forward=1");
    // The second agent finds the forwarding that the first has turned on.
    for is_killed in [true, false] {
        let agents = [&plain, &router].map(|host| site.start(host));
        agents.iter().for_each(|agent| agent.await_valid(0));
        assert!(!routes(&plain));
        eventually("the router routes", || {
            ensure!(routes(&router));
            Ok(())
        });
        agents.into_iter().for_each(|agent| if is_killed { drop(agent) } else { agent.stop() });
        assert!(!routes(&plain));
    }
    lab.run(&plain.name, "sysctl -w net.ipv4.ip_forward=1");
    eventually("the stopped agent has left nothing in the way", || {
        ensure!(routes(&plain));
        Ok(())
    });
}

#[test]
#[ignore = "needs root and the lab"]
fn two_groups_with_the_default_vrrp_id_each_elect_one_host() {
    let lab = CLUSTER.concurrent();
    for (index, family) in [(1, "IPv4"), (2, "IPv6")] {
        let settings = json!({"vrrp": {"family": family, "interval": 0.3}});
        let sites = [14, 15].map(|number| Site::new(&lab, number, "haproxy", &settings));
        sites.iter().for_each(|site| site.apply("web", site.ipv4(index), json!({})));
        let _first = sites[0].start(&sites[0].host(1));
        sites[0].await_page(sites[0].ipv4(index));
        let pair = [1, 2].map(|index| sites[1].start(&sites[1].host(index)));
        pair.iter().for_each(|agent| agent.await_metric("proxy_up", |up| up == 1));
        sites[1].await_page(sites[1].ipv4(index));
        // Long enough for a host that does not hear its partner to take over.
        holds_for(Duration::from_secs(3), "the first group serves", || {
            lab.owner(sites[0].ipv4(index))
        });
        eventually("one host of the pair has the address", || lab.owner(sites[1].ipv4(index)));
    }
}

#[test]
#[ignore = "needs root and the lab"]
fn envoy_runs_without_root() {
    let lab = CLUSTER.concurrent();
    let site = Site::new(&lab, 17, "envoy", &json!({}));
    let agent = site.start(&site.host(1));
    agent.await_metric("proxy_up", |up| up == 1);
    let status = fs::read_to_string(format!("/proc/{}/status", agent.child("envoy").0)).unwrap();
    // Only CAP_NET_BIND_SERVICE.
    for line in ["Uid:\t65532\t65532\t65532", "Gid:\t65532\t65532", "CapPrm:\t0000000000000400"] {
        assert!(status.contains(line), "{status}");
    }
}

fn connects(lab: &Lab, address: IpAddr, port: u16) -> bool {
    lab.on("client", || TcpStream::connect_timeout(&(address, port).into(), PATIENCE)).is_ok()
}

#[track_caller]
fn await_connection(lab: &Lab, address: IpAddr, port: u16) {
    eventually(&format!("port {port} of {address} is open"), || {
        ensure!(connects(lab, address, port));
        Ok(())
    });
}

const PATIENCE: Duration = Duration::from_secs(2);
/// Templates that add a port of their own.
const HAPROXY: &str =
    "{% extends 'haproxy' %}{% block extra %}\nlisten extra\n bind :8000\n{% endblock %}";
const ENVOY: &str = r#"{% extends 'envoy' %}{% block extra_listeners %}
    - name: extra
      address: {socket_address: {address: 0.0.0.0, port_value: 8000}}
      filter_chains: [{filters: []}]
{% endblock %}"#;
