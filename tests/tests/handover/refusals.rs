//! An address answers ping, refuses other ports, and still learns the path's MTU.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use lodestone_tests::Lab;
use lodestone_tests::speakers::Tweak;

use crate::site::{Site, advertise_from, cluster};

const PATIENCE: Duration = Duration::from_secs(10);

fn assert_answers_and_refuses(lab: &Lab, site: &Site<'_>, clients: &[&str]) {
    for &address in &site.addresses {
        for host in clients.iter().chain(&["n1", "n2"]) {
            let replies = lab.run(host, &format!("busybox ping -c 1 -W 5 {address}"));
            assert!(replies.contains(&format!("bytes from {address}:")), "{host}: {replies}");
        }
        for client in clients {
            let tcp =
                lab.on(client, || TcpStream::connect_timeout(&(address, 81).into(), PATIENCE));
            assert_eq!(
                tcp.unwrap_err().kind(),
                ErrorKind::ConnectionRefused,
                "{client} to {address}"
            );
        }
        let udp = lab.on("far", || UdpSocket::bind("[::]:0")).unwrap();
        udp.set_read_timeout(Some(PATIENCE)).unwrap();
        udp.connect((address, 81)).and_then(|()| udp.send(b".")).unwrap();
        assert_eq!(
            udp.recv(&mut [0]).unwrap_err().kind(),
            ErrorKind::ConnectionRefused,
            "{address}"
        );
    }
}

#[test]
#[ignore = "needs root: run `make test`"]
fn by_layer_2_an_address_answers_ping_and_refuses_other_ports() {
    let lab = cluster();
    assert_answers_and_refuses(&lab, &Site::on(&lab, "n1"), &["client", "far"]);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_pod_can_ping_an_address_and_reach_a_port_that_a_host_serves_on_it() {
    let lab = cluster();
    let address = Site::on(&lab, "n1").addresses[0];
    // As kube-vip has the API server's address.
    let [add, delete] =
        ["add", "delete"].map(|verb| format!("ip address {verb} {address}/32 dev lo"));
    let _own = Tweak::new(&lab, "n1", &add, &delete);
    let server = lab.on("n1", || TcpListener::bind((address, 6443))).unwrap();
    let pods = lab.list("Pod", "default", "app=web").unwrap();
    let pod = pods.iter().find(|pod| pod["spec"]["nodeName"] == "n2").unwrap();
    let in_pod = format!("nsenter --net=/proc/{}/ns/net", lab.process(pod).unwrap().0);
    lab.run("cp", &format!("{in_pod} busybox ping -c 1 -W 5 {address}"));
    lab.run("cp", &format!("{in_pod} timeout 10 bash -c ': </dev/tcp/{address}/6443'"));
    server.accept().unwrap();
}

#[test]
#[ignore = "needs root: run `make test`"]
fn by_bgp_it_does_too() {
    let lab = cluster();
    assert_answers_and_refuses(&lab, &Site::routed(&lab), &["far"]);
}

#[test]
#[ignore = "needs root: run `make test`"]
fn a_narrow_path_is_discovered_before_and_after_a_move() {
    let lab = cluster();
    let site = Site::on(&lab, "n1");
    let connect = |&address: &IpAddr| lab.on("far", || TcpStream::connect((address, 7))).unwrap();
    let mut streams = Vec::from_iter(site.addresses.iter().map(connect));
    // A Linux router with no IPv4 address sends its errors from the address that probes have.
    let rename = "nft 'table ip unnumbered { chain errors { type filter hook postrouting priority 200;
        icmp code frag-needed icmp type destination-unreachable icmp mtu 1290 ip saddr set 192.0.0.8; }; }'";
    let _unnumbered = Tweak::new(&lab, "router", rename, "nft delete table ip unnumbered");
    for (holder, mtu) in [("n1", 1400), ("n2", 1300), ("n3", 1290)] {
        advertise_from(&lab, "L2Advertisement", &[holder]);
        site.await_holder(holder);
        let routes = |verb| {
            let route = |to| format!("ip route {verb} {to} dev eth1 mtu lock {mtu}");
            ["198.19.255.100", "2001:db8:f::100"].map(route).join("; ")
        };
        let _narrow = Tweak::new(&lab, "router", &routes("add"), &routes("delete"));
        for stream in &mut streams {
            let mut data = [7; 20_000];
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(&data).unwrap();
            let echoed = stream.read_exact(&mut data);
            assert!(echoed.is_ok(), "{stream:?} on {holder}: {echoed:?}");
        }
    }
}
