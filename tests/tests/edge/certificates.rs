//! Certificates that go missing or bad, and whose they are.

use std::fs;
use std::net::TcpListener;

use lodestone_tests::{Signal, eventually};
use serde_json::json;

use crate::site::{CLUSTER, Site, on_port, with_certificate};

#[test]
#[ignore = "needs root and the lab"]
fn haproxy_outlasts_the_loss_of_a_certificate() {
    lose_a_certificate(6, "haproxy");
}

#[test]
#[ignore = "needs root and the lab"]
fn envoy_outlasts_the_loss_of_a_certificate() {
    lose_a_certificate(7, "envoy");
}

fn lose_a_certificate(number: u8, mode: &str) {
    let lab = CLUSTER.concurrent();
    let site = Site::with_tls(&lab, number, mode);
    let (address, file) = (site.ipv4(1), site.certificate("default/shop"));
    site.certificate("bank/vault");
    site.certificate("vault");
    site.apply("tls", address, with_certificate("shop"));
    site.apply("thief", site.ipv4(2), with_certificate("vault"));
    let host = site.host(1);
    let agent = site.start(&host);
    site.await_tls(address, "default/shop");
    site.await_reason("thief", "Rejected");
    site.delete("thief");

    // A renewal takes effect, unless it is broken.
    site.certificate("default/shop");
    agent.reload(mode);
    site.await_tls(address, "default/shop");
    agent.reload("keepalived");
    fs::write(&file, "half a certificate").unwrap();
    agent.reload(mode);
    site.await_tls(address, "default/shop");

    fs::remove_file(&file).unwrap();
    site.apply("innocent", site.ipv4(3), json!({}));
    site.apply("busy", site.ipv4(4), on_port(2222));
    site.await_page(site.ipv4(3));
    site.await_reason("busy", "Serving");
    site.await_tls(address, "default/shop");
    agent.await_log("its last good copy serves");
    agent.stop();
    let agent = site.start(&host);
    site.await_tls(address, "default/shop");

    // With the copy gone too, a proxy that dies comes back without that one port.
    agent.await_valid(3);
    fs::remove_dir_all(lab.folder().join(&host.name).join(mode).join("spares")).unwrap();
    agent.child(mode).signal(Signal::SIGKILL);
    assert!(site.await_reason("tls", "Rejected").ends_with(&format!("serving {address}:80/TCP")));
    site.await_page(address);
    site.certificate("default/shop");
    site.await_tls(address, "default/shop");

    // The same at a restart, without the API server, and with a port that a daemon has taken.
    agent.stop();
    fs::remove_dir_all(lab.folder().join(&host.name).join(mode).join("spares")).unwrap();
    fs::remove_file(&file).unwrap();
    let _daemon = eventually("the port is free", || {
        Ok(lab.on(&host.name, || TcpListener::bind("0.0.0.0:2222"))?)
    });
    site.cut_off_api(&host);
    let _agent = site.start(&host);
    site.await_page(address);
    site.await_page(site.ipv4(3));
}
