//! `lodestone control-plane manifest`, and the flags that it shares with the daemon.

use serde_json::{Value, json};

use crate::lodestone;

const LEAST: [&str; 6] = [
    "control-plane",
    "manifest",
    "--image=example.com/lodestone",
    "--address",
    " 192.0.2.9",
    "--key-file",
];

#[test]
fn the_pod_takes_the_flags_as_text_and_mounts_the_key_by_its_full_path() {
    let url = "--health-url=http://localhost/$(HOME)?a=b";
    let (code, text) = lodestone(&[&LEAST[..], &["odd: \"key\"\n", url]].concat(), "");
    assert_eq!(code, 0);
    let spec = &serde_saphyr::from_str::<Value>(&text).unwrap()["spec"];
    let key = std::env::current_dir().unwrap().join("odd: \"key\"\n").display().to_string();
    let container = &spec["containers"][0];
    let arguments = [
        "control-plane",
        "--address=192.0.2.9",
        &format!("--key-file={key}"),
        &url.replace('$', "$$"),
    ];
    assert_eq!(container["args"], json!(arguments));
    assert_eq!(container["image"], concat!("example.com/lodestone:", env!("CARGO_PKG_VERSION")));
    assert_eq!(
        [&container["volumeMounts"][0]["mountPath"], &spec["volumes"][0]["hostPath"]["path"]],
        [&json!(key); 2]
    );
}

#[test]
fn flags_that_the_daemon_would_refuse_give_no_pod() {
    for (flag, fix) in [
        ("--address=192.0.2.10", "at most one of each family"),
        ("--peer=192.0.2.9", "the members' own addresses"),
        ("--health-url=localhost:6443", "write http://"),
    ] {
        let (code, error) = lodestone(&[&LEAST[..], &["key", flag]].concat(), "");
        assert!(code == 2 && !error.contains("kind: Pod") && error.contains(fix), "{error}");
    }
}

#[test]
fn the_daemon_names_the_flags_that_it_lacks() {
    for flags in [&[][..], &["--port=1"], &["--address=192.0.2.9"]] {
        let (code, error) = lodestone(&[&["control-plane"], flags].concat(), "");
        assert!(code == 2 && error.contains("--key-file"), "{error}");
    }
}
