//! Kubeconfigs, certificates, proxies and OpenID Connect, as kubectl takes them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use lodestone_tests::speakers::{await_line, cluster_of};
use lodestone_tests::{Lab, Output, binary};
use serde_json::{Value, json};

fn status(lab: &Lab, variables: &[String]) -> Output {
    let mut command = lab.command("client", "env");
    command.args([
        "-u",
        "no_proxy",
        "-u",
        "NO_PROXY",
        "-u",
        "https_proxy",
        "-u",
        "HTTPS_PROXY",
        "-u",
        "http_proxy",
        "-u",
        "HTTP_PROXY",
    ]);
    Output::of(command.args(variables).args([binary(), "status"]), "")
}

fn kubeconfig(lab: &Lab, edit: impl FnOnce(&mut Value)) -> String {
    let mut config =
        serde_saphyr::from_str(&fs::read_to_string(lab.kubeconfig()).unwrap()).unwrap();
    edit(&mut config);
    lab.write("edited.kubeconfig", &config.to_string())
}

/// Serves HTTP on the router, and passes on the text of each request.
fn serve(
    lab: &Lab,
    port: u16,
    answer: impl Fn(&str, TcpStream) -> io::Result<()> + Send + 'static,
) -> Receiver<String> {
    let listener = lab.on("router", || TcpListener::bind(("0.0.0.0", port))).unwrap();
    let (sender, requests) = mpsc::channel();
    lab.thread_on("router", move || {
        for stream in listener.incoming().flatten().take(20) {
            let mut reader = BufReader::new(&stream);
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let mut request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let length =
                request.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            reader.take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
            sender.send(request.clone()).ok();
            answer(&request, stream).unwrap();
        }
    });
    requests
}

#[test]
#[ignore = "needs the lab"]
fn a_list_of_kubeconfigs_may_have_a_missing_file_and_an_empty_context() {
    let lab = cluster_of(&[]);
    let empty = lab.write("empty.kubeconfig", "apiVersion: v1\nkind: Config\ncurrent-context: ''");
    for first in [format!("{empty}.missing"), empty] {
        status(&lab, &[format!("KUBECONFIG={first}:{}", lab.kubeconfig().display())]).unwrap();
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_client_certificate_with_no_extensions_is_taken_and_so_is_its_renewal() {
    let lab = cluster_of(&[]);
    let folder = lab.folder().join("pki").display().to_string();
    // Before OpenSSL 3.2, this makes a certificate of version 1.
    let issue = |signer: &str| {
        let script = format!(
            "cd {folder}
             openssl req -newkey rsa:2048 -nodes -subj /O=system:masters/CN=me -keyout me.key -out me.csr
             openssl x509 -req -in me.csr {signer} -out me.crt"
        );
        lab.run("cp", &script);
    };
    let path = kubeconfig(&lab, |config| {
        let [certificate, key] = ["crt", "key"].map(|ending| format!("{folder}/me.{ending}"));
        config["users"][0]["user"] = json!({"client-certificate": certificate, "client-key": key});
    });
    issue("-signkey me.key");
    let flags = ["allocator", "--kubeconfig", &path, "--pod-name=a", "--namespace=metallb-system"];
    let allocator = lab.spawn("allocator", "cp", &[&[binary()], &flags[..]].concat());
    await_line(&allocator, "refuses these credentials");
    issue("-CA ca.crt -CAkey ca.key");
    status(&lab, &[format!("KUBECONFIG={path}")]).unwrap();
    lab.apply_web_service("site", json!({}));
    lab.await_addresses("site", 1);
}

#[test]
#[ignore = "needs the lab"]
fn a_proxy_is_used_unless_the_server_is_exempt_and_its_password_is_never_shown() {
    let lab = cluster_of(&[]);
    let requests = serve(&lab, 3128, |request, mut client| {
        let server = TcpStream::connect(request.split(' ').nth(1).unwrap())?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        }
        Ok(())
    });
    let (live, dead) =
        ("http://me:secret@198.18.0.1:3128", "HTTPS_PROXY=http://me:secret@127.0.0.1:9".to_owned());
    status(&lab, &[dead.clone(), "NO_PROXY=198.18.0.2".into()]).unwrap();
    status(&lab, &["HTTPS_PROXY=127.0.0.1:9/".into(), "NO_PROXY=*".into()]).unwrap();
    let refused = status(&lab, std::slice::from_ref(&dead));
    assert!(
        refused.stderr.contains("the proxy http://127.0.0.1:9")
            && !refused.stderr.contains("secret"),
        "{refused:?}"
    );

    let named =
        kubeconfig(&lab, |config| config["clusters"][0]["cluster"]["proxy-url"] = json!(live));
    for variables in [
        vec![format!("https_proxy={live}")],
        vec![format!("KUBECONFIG={named}"), dead, "NO_PROXY=*".into()],
    ] {
        status(&lab, &variables).unwrap();
        let request = requests.try_recv().expect("a request");
        assert!(
            request.starts_with("CONNECT 198.18.0.2:6443")
                && request.contains("Basic bWU6c2VjcmV0"),
            "{request}"
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn an_expired_oidc_token_is_refreshed_once_and_stored_for_kubectl() {
    let lab = cluster_of(&[]);
    lab.kubectl(&["create", "serviceaccount", "person"]);
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        "person",
        "--clusterrole=cluster-admin",
        "--serviceaccount=default:person",
    ]);
    let token = lab.kubectl(&["create", "token", "person"]).trim().to_owned();
    let issued = json!({"token_endpoint": "http://198.18.0.1:5556/token", "id_token": token, "refresh_token": "second-refresh"});
    let requests =
        serve(&lab, 5556, move |_, mut client| write!(client, "HTTP/1.0 200 OK\r\n\r\n{issued}"));
    let settings = json!({
        "idp-issuer-url": "http://198.18.0.1:5556", "client-id": "cluster", "client-secret": "hush",
        // It expired in 1970.
        "id-token": "e30.eyJleHAiOjF9.e30", "refresh-token": "first-refresh",
    });
    let path = kubeconfig(&lab, |config| {
        config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": settings}})
    });
    for _ in 0..2 {
        status(&lab, &[format!("KUBECONFIG={path}")]).unwrap();
    }
    let requests = Vec::from_iter(requests.try_iter());
    assert!(
        matches!(&requests[..], [_, refresh] if refresh.ends_with("refresh_token=first-refresh")),
        "{requests:?}"
    );
    assert!(fs::read_to_string(&path).unwrap().contains("second-refresh"));
    lab.kubectl(&["--kubeconfig", &path, "get", "nodes"]);
}
