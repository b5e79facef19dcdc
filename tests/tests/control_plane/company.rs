//! How members find each other, and what they make of other hosts.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use lodestone_tests::{Signal, binary, eventually, holds_for, manual, prometheus, promptly};
use serde_json::Value;

use crate::site::{KEY, Site, await_log};

#[test]
#[ignore = "needs root"]
fn members_meet_by_ipv6_alone_and_through_one_peer_where_multicast_does_not_pass() {
    let site = Site::new(6);
    let (lab, hosts, address) = (site.lab, site.hosts.each_ref(), site.addresses[1]);
    let fails_over = || {
        site.await_health();
        let old = eventually("there is one holder", || lab.holder_among(&hosts, address));
        lab.unplug(&old);
        promptly("another serves", || {
            ensure!(
                lab.fetch("far", address)?.node == lab.holder_among(&site.others(&old), address)?
            );
            Ok(())
        });
        lab.replug(&old);
    };
    let members = hosts.map(|host| site.start_with(host, &[address], KEY, &[]));
    fails_over();
    drop(members);

    let _filter = lab.drop_at_switch("multicast", &[r#"iifname "m6*" ip daddr 224.0.0.0/4"#]);
    let peer = format!("--peer={}", lab.ipv4(hosts[0]));
    let _members = hosts.map(|host| site.start_with(host, &site.addresses, KEY, &[&peer]));
    fails_over();
}

#[test]
#[ignore = "needs root"]
fn a_member_with_another_key_says_so_and_takes_nothing_and_prometheus_tells() {
    let site = Site::new(7);
    let (lab, [first, second, odd]) = (site.lab, site.hosts.each_ref());
    let start =
        |host, key: &str| site.start_with(host, &site.addresses, key, &["--http-port=7475"]);
    let saved_on_windows = format!("\u{feff}{}", KEY.replace('\n', "\r\n"));
    let members = [start(first, KEY), start(second, &saved_on_windows)];
    lab.await_healthy_members(&[first, second]);
    let holder = site.holder();

    let stranger = start(odd, &KEY.to_uppercase());
    await_log(&members[0], "198.18.0.73 has the same --address and another key");
    await_log(&stranger, "198.18.0.71 has the same --address and another key");
    await_log(
        &stranger,
        &format!("the MAC 02:00:00:00:00:{:02x} answers", 71 + site.index(&holder)),
    );
    site.stays_with(&holder);
    assert!(!(members[0].log() + &stranger.log()).to_lowercase().contains("any text"));
    let asked = lab
        .try_run("client", &format!("{} control-plane status --member 198.18.0.71:7475", binary()));
    assert!(asked.code == Some(1) && asked.stdout.contains("another key"), "{asked:?}");

    let job = manual::section("control-plane.md", "Metrics and alerts", "yaml");
    let job: Value = serde_saphyr::from_str(&job.replace("198.18.16.", "198.18.0.7")).unwrap();
    let rules = include_str!("../../../manifests/chart/monitoring/alerts.yaml");
    let jobs = vec![job["scrape_configs"][0].clone()];
    let _prometheus = prometheus::start(lab, jobs, serde_saphyr::from_str(rules).unwrap());
    prometheus::await_alert(lab, "LodestoneControlPlaneProblem", "reason='KeyMismatch'");
    let known = prometheus::ask(lab, "label/__name__/values", "limit=0").unwrap().to_string();
    let ours = |text| {
        let names = prometheus::metric_names(text);
        BTreeSet::from_iter(names.filter(|name| name.starts_with("lodestone_control_plane_")))
    };
    assert_eq!(ours(&known), ours(include_str!("../../../docs/reference.md")));
    eventually("one holder raises no alert", || {
        let quiet = "count(lodestone_control_plane_holder) == 6
                     unless on () ALERTS{alertname='LodestoneControlPlaneHolders'}";
        ensure!(!prometheus::query(lab, quiet)?.is_empty());
        Ok(())
    });

    let sides = r#"iifname { m71, m72, m73 } oifname { m71, m72, m73 } ether type { arp, ip6 }"#;
    let deafness = lab.drop_at_switch("unheard", &[sides]);
    prometheus::await_alert(lab, "LodestoneControlPlaneHolders", "ip='198.18.16.7'");
    drop((deafness, stranger));
    let _mended = start(odd, KEY);
    site.await_health();
    site.holder();
}

#[test]
#[ignore = "needs root"]
fn keepalived_keeps_its_address_until_it_is_stopped() {
    let site = Site::new(8);
    let (lab, host, [v4, v6]) = (site.lab, &site.hosts[0], site.addresses);
    lab.need(&["keepalived"]);
    let configuration = format!(
        "vrrp_instance api {{\n interface eth0\n virtual_router_id 8\n advert_int 1\n priority 255\n state MASTER
         virtual_ipaddress {{\n {v4}/18\n }}\n virtual_ipaddress_excluded {{\n {v6}/128\n }}\n}}\n"
    );
    let file = lab.write("keepalived.conf", &configuration);
    let command = ["keepalived", "--dont-fork", "--log-console", "--vrrp", "--use-file", &file];
    let keepalived = lab.spawn("keepalived", host, &command);
    assert_eq!(&site.holder(), host);

    let mut members = Vec::from(site.hosts.each_ref().map(|host| site.start(host)));
    for address in site.addresses {
        await_log(
            &members[0],
            &format!("{address} is not taken, because something else has put it on this node"),
        );
        await_log(
            &members[1],
            &format!("{address} is not taken, because the host with the MAC 02:00:00:00:00:51"),
        );
    }
    members[0].process().signal(Signal::SIGTERM);
    promptly("it exits", || members[0].exit_code());
    members.remove(0);
    members.insert(0, site.start(host));
    site.stays_with(host);
    assert!(!lab.run(host, &format!("ip -o address show to {v4}")).contains("dynamic"));

    keepalived.process().signal(Signal::SIGTERM);
    site.await_health();
    let holder = site.holder();

    lab.plug("squatter", 89);
    lab.run("squatter", &format!("ip address add {v4}/18 dev eth0"));
    await_log(&members[site.index(&holder)], "MAC 02:00:00:00:00:59 answers for 198.18.16.8 too");
    assert!(lab.has_address(&holder, v4));
}

#[test]
#[ignore = "needs root"]
fn what_keeps_a_member_from_working_is_named() {
    let site = Site::new(9);
    let (lab, host) = (site.lab, &site.hosts[0]);
    let (key, short) = (lab.write("good.key", KEY), lab.write("short.key", "secret\n"));
    let refusal = |wrapper: &str, key: &str| {
        let command = format!("control-plane --address 198.18.16.9 --key-file {key}");
        let output = lab.try_run(host, &format!("timeout 30 {wrapper} {} {command}", binary()));
        assert_eq!(output.code, Some(1), "{output:?}");
        output.stderr
    };
    assert!(refusal("", &short).contains("short.key\" is no key: it has 6 characters"));
    assert!(refusal("", "/dev/zero").contains("longer than"));
    assert!(refusal("setpriv --bounding-set=-net_admin", &key).contains("NET_ADMIN"));
    assert!(refusal("setpriv --bounding-set=-net_raw", &key).contains("NET_RAW"));
    let status = lab.try_run(host, &format!("{} control-plane status", binary()));
    assert!(status.code == Some(2) && status.stderr.contains("run this on a member"), "{status:?}");

    let own = site.start_with(host, &[lab.ipv4(host).into()], KEY, &[]);
    await_log(&own, "198.18.0.91 is not taken, because it is the first address of eth0");
    own.process().signal(Signal::SIGTERM);
    promptly("it exits", || own.exit_code());
    assert!(lab.has_address(host, lab.ipv4(host).into()));
    drop(own);

    let address = "198.18.200.9".parse().unwrap();
    let member = site.start_with(host, &[address], KEY, &[]);
    await_log(&member, "has an address in the subnet of 198.18.200.9");
    holds_for(Duration::from_secs(2), "it waits", || {
        ensure!(!lab.has_address(host, address));
        Ok(())
    });
    lab.run(host, "ip address add 198.18.200.1/24 dev eth0");
    promptly("it takes the address", || lab.holder_among(&[host], address));
    assert!(refusal("", &key).contains("UDP port 7947"));
}

#[test]
#[ignore = "needs root"]
fn a_closed_port_gives_the_holder_no_rival_and_a_missing_family_costs_no_rank() {
    let site = Site::new(1);
    let (lab, [first, second, third], [v4, v6]) = (site.lab, site.hosts.each_ref(), site.addresses);
    lab.run(first, "ip -6 address flush dev eth0 scope global");
    let holder = site.start(first);
    await_log(&holder, &format!("has an address in the subnet of {v6}"));
    let holds = || {
        ensure!(&lab.holder_among(&site.hosts, v4)? == first);
        Ok(())
    };
    eventually("the first has it", holds);
    let others = [second, third].map(|host| site.start(host));
    holds_for(Duration::from_secs(5), "members with both families take nothing", holds);

    let _inward = lab.drop_at_switch("inward", &[&format!("oifname {first} udp dport 7947")]);
    await_log(&holder, "the member at 198.18.0.12 is not heard");
    let _outward = lab.drop_at_switch("outward", &[&format!("iifname {first} udp dport 7947")]);
    await_log(&others[0], "the member at 198.18.0.11 is not heard");
    holds_for(Duration::from_secs(6), "it has no rival", holds);
    holder.process().signal(Signal::SIGKILL);
    eventually("another takes over", || site.server_among(&[second, third]));
}
