use std::fs;

use serde_json::{Value, json};

use crate::lodestone;

const POOL: &str = "\
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: lan
  namespace: metallb-system
spec:
  addresses:
    - 192.0.2.0/24
";
const ADVERTISEMENT: &str = "\
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata: {name: lan, namespace: metallb-system}
";
const CLEAN: &str = "Checked 2 objects: 0 errors, 0 warnings.\n";

fn check(input: impl AsRef<[u8]>) -> (i32, String) {
    lodestone(&["check", "-f", "-"], input)
}

#[track_caller]
fn assert_says(input: &str, code: i32, text: &str) {
    let (actual, printed) = check(input);
    assert!(actual == code && printed.contains(text), "exit {actual}: {printed}");
}

#[test]
fn a_file_reads_the_same_however_it_is_saved() {
    let text = format!("{POOL}---\n{ADVERTISEMENT}");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 8] = [
        text.clone().into(),
        text.replace('\n', "\r\n").into(),
        format!("\u{feff}{text}").into(),
        utf16,
        format!("---\n# nothing\n---\n{text}spec:\n---\n").into(),
        text.replace("192.0.2.0/24", "' 192.0.2.0/24 '").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into(),
        format!("{:#}\n{}", objects[0], objects[1]).into(),
    ];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(check(form), (0, CLEAN.into()), "form {index}");
    }
    assert!(check(b"# caf\xe9\n").1.contains("save it as UTF-8"));
}

#[test]
fn a_finding_names_the_file_the_object_and_the_field() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("more")).unwrap();
    fs::write(folder.path().join("README.md"), "not: [yaml").unwrap();
    fs::write(folder.path().join("a.yaml"), format!("{POOL}---\n{ADVERTISEMENT}")).unwrap();
    fs::write(folder.path().join("more/b.yml"), format!("\n\n{}", POOL.replace("lan", "other")))
        .unwrap();
    let path = folder.path().to_str().unwrap();
    assert_eq!(lodestone(&["check", "-f", path], ""), (0, CLEAN.into()));

    let (code, printed) = lodestone(&["check", "-R", "-f", path], "");
    let expected = "more/b.yml:3: IPAddressPool other: spec.addresses[0]: \"192.0.2.0/24\" overlaps IPAddressPool lan";
    assert!(code == 1 && printed.contains(expected), "{printed}");

    let report: Value =
        serde_json::from_str(&lodestone(&["-o", "json", "check", "-Rf", path], "").1).unwrap();
    assert_eq!(
        (&report["valid"], &report["findings"][0]["reason"]),
        (&json!(false), &json!("Conflict"))
    );
}

#[test]
fn each_slip_of_the_hand_is_an_error_that_names_its_fix() {
    for (right, wrong, text) in [
        ("addresses", "adresses", "spec.adresses: unknown field; did you mean addresses?"),
        ("spec:\n", "spec:\n  avoidBuggyIps: true\n", "did you mean avoidBuggyIPs?"),
        ("spec:\n", "autoAssign: false\nspec:\n", "indent it under spec"),
        ("spec:\n", "spec:\n  autoAssign: 'false'\n", "true or false, with no quotes"),
        ("namespace:", "namepsace:", "did you mean namespace?"),
        ("metallb-system", "default", "\"default\" is ignored; use metallb-system"),
        ("name: lan", "name: My_Pool", "use lower-case letters"),
        ("IPAddressPool", "IpAddressPool", "did you mean IPAddressPool?"),
        ("v1beta1", "v1", "use metallb.io/v1beta1"),
        ("metallb.io", "metalb.io", "use metallb.io/v1beta1"),
        ("    - 192", "    192", "must be a list"),
        ("0/24", "10-20", "\"192.0.2.10-20\" is not made of whole IP addresses"),
        ("    - 192", "\t- 192", "<stdin>:8: "),
        ("spec:\n", "spec:\n  addresses: []\n", "duplicate"),
    ] {
        let input = format!("{}---\n{ADVERTISEMENT}", POOL.replace(right, wrong));
        assert_says(&input, 1, text);
        assert_says(&input, 1, " 1 error,");
    }
}

#[test]
fn the_namespace_flag_says_where_the_configuration_belongs() {
    let elsewhere = format!("{POOL}---\n{ADVERTISEMENT}").replace("metallb-system", "lb");
    assert_eq!(lodestone(&["check", "-n", "lb", "-f", "-"], elsewhere), (0, CLEAN.into()));
    assert_says(
        &POOL.replace("  namespace: metallb-system\n", ""),
        0,
        "apply with -n metallb-system",
    );
}

#[test]
fn what_is_valid_but_does_nothing_is_a_warning() {
    let input = format!("{POOL}---\n{ADVERTISEMENT}spec: {{ipAddressPools: [lann]}}");
    assert_says(&input, 0, "there is no IPAddressPool \"lann\"; did you mean lan?");
    assert_says(&input, 0, "IPAddressPool lan: no advertisement covers it");
}

#[test]
fn other_kinds_are_skipped_but_a_services_requests_are_read() {
    let foreign =
        "{apiVersion: projectcalico.org/v3, kind: BGPPeer, metadata: {name: a}, spec: {peerIP: b}}";
    assert_says(foreign, 0, "Checked 0 objects and skipped 1");
    let service = |annotation: &str| {
        let metadata = format!("{{name: web, annotations: {{{annotation}}}}}");
        format!(
            "{POOL}---\n{{apiVersion: v1, kind: Service, metadata: {metadata}, spec: {{type: LoadBalancer}}}}"
        )
    };
    assert_says(
        &service("metallb.io/loadBalancerIP: 192.0.2.1"),
        1,
        "did you mean metallb.io/loadBalancerIPs?",
    );
    assert_says(&service("metallb.io/loadBalancerIPs: 192.0.2.1/32"), 1, "\"192.0.2.1/32\"");
    assert_says(&service("metallb.io/loadBalancerIPs: 198.51.100.1"), 0, "is in no pool");
    let foreign = service("kube-vip.io/loadbalancerIPs: 192.0.2.1");
    assert_says(&foreign, 0, "is kube-vip's, and is not read; write metallb.io/loadBalancerIPs");
}

#[test]
fn a_slip_in_a_service_is_named_in_plain_words() {
    let service = "\
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports:
    - port: 80
      targetPort: 8080
";
    for (right, wrong, code, text) in [
        ("port: 80", "port: '80'", 1, "spec.ports[0].port: is text, but must be a whole number"),
        ("8080", "'8080'", 1, "targetPort: is a number in quotes; remove the quotes"),
        ("name: web", "labels: {v: 1}", 1, "labels.v: is a number, but must be text"),
        ("Service", "Servcie", 1, "did you mean Service?"),
        ("spec:", "spec:\n  externalIPs: [192.0.2.1]", 0, "192.0.2.1, which is not announced"),
    ] {
        assert_says(&service.replace(right, wrong), code, text);
    }
}

#[test]
fn a_no_break_space_is_named_where_it_matters_and_nowhere_else() {
    for (right, wrong, line) in [
        ("name: lan", "name:\u{a0}lan", 4),
        ("kind: ", "kind:\u{a0}", 2),
        ("spec:", "spec\u{a0}:", 6),
        ("addresses:", "addresses:\u{a0}", 7),
        ("  addresses", "\u{a0} addresses", 7),
        ("- 192", "-\u{a0}192", 8),
    ] {
        let input = format!("{}---\n{ADVERTISEMENT}", POOL.replace(right, wrong));
        assert_says(&input, 1, &format!("<stdin>:{line}: has a no-break space"));
        assert_says(&input, 1, " 1 error, 0 warnings");
    }
    let french = POOL.replace("spec:", "  annotations: {note: 'Attention\u{a0}: ici'}\nspec:");
    assert_says(&format!("{french}---\n{ADVERTISEMENT}"), 0, CLEAN);
}

#[test]
fn a_folder_may_hold_files_that_are_no_manifests() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("pool.yaml", &*format!("{POOL}---\n{ADVERTISEMENT}")),
        ("values.yaml", "kind: DaemonSet\nspeaker: {logLevel: debug}"),
        ("kustomization.yaml", "resources: [pool.yaml]"),
        ("Chart.yaml", "apiVersion: v2\nname: site"),
        ("patch.yaml", "[{op: remove, path: /spec}]"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let check =
        |name: &str| lodestone(&["check", "-f", folder.path().join(name).to_str().unwrap()], "");
    let (code, printed) = check("");
    assert!(code == 0 && printed.starts_with("Checked 2 objects and skipped 4"), "{printed}");
    assert_eq!(check("values.yaml").0, 1, "a file that is named is meant to be a manifest");
    fs::write(folder.path().join("slip.yaml"), POOL.replace("kind:", "Kind:")).unwrap();
    assert!(check("").1.contains("error: "));
}

#[test]
fn neither_a_password_nor_a_control_character_is_printed() {
    for password in ["31415926", "\"31415926", "[31415926"] {
        let spec =
            format!("spec:\n  myASN: 1\n  peerASN: 2\n  interface: a\n  password: {password}\n");
        let (code, printed) = check(format!(
            "apiVersion: metallb.io/v1beta2\nkind: BGPPeer\nmetadata: {{name: p}}\n{spec}"
        ));
        assert!(code == 1 && !printed.contains("31415926"), "{printed}");
    }
    let (code, printed) = check(POOL.replace("name: lan", r#"name: "a\e[2J""#));
    assert!(code == 1 && !printed.contains('\x1b'), "{printed}");
}

#[test]
fn input_that_cannot_be_read_exits_with_2() {
    let folder = tempfile::tempdir().unwrap();
    let (code, printed) = lodestone(&["check", "-f", folder.path().to_str().unwrap()], "");
    assert!(code == 2 && printed.contains("holds no .yaml"), "{printed}");
    let (code, printed) = lodestone(&["check", "-f", "absent.yaml"], "");
    assert!(code == 2 && printed.contains("absent.yaml"), "{printed}");
    assert_says("# nothing\n", 2, "holds no object");
    let (code, printed) = check(vec![b'#'; 33 << 20]);
    assert!(code == 2 && printed.contains("larger than 32 MiB"), "{printed}");
}
