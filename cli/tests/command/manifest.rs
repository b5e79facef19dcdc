//! `lodestone manifest`.

use serde_json::{Value, json};

use crate::lodestone;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn printed(arguments: &[&str]) -> Vec<Value> {
    let (code, text) = lodestone(&[&["manifest"], arguments].concat(), "");
    assert_eq!(code, 0, "{text}");
    serde_saphyr::from_multiple(&text).unwrap()
}

/// The shipped manifest, with a change to the Pods of both daemons.
fn shipped(change: impl Fn(&mut Value)) -> Vec<Value> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../lodestone.yaml")).unwrap();
    let pods = objects.iter_mut().filter_map(|object| object.pointer_mut("/spec/template/spec"));
    assert_eq!(pods.map(change).count(), 2);
    objects
}

#[test]
fn only_the_image_differs_from_the_shipped_manifest() {
    let digest = format!("sha256:{}", "0f".repeat(32));
    let as_given = [
        "registry.example.com:5000/team/lodestone:v1_a.b-c",
        &format!("registry.example.com/lodestone@{digest}"),
        &format!("[2001:db8::1]:5000/lodestone:1@{digest}"),
        // YAML 1.1, which kubectl reads, would take this for a number.
        "1:20",
    ];
    let completed = [
        (" localhost:5000/lodestone\r\n", format!("localhost:5000/lodestone:{VERSION}")),
        ("Registry.Example.com/lodestone", format!("Registry.Example.com/lodestone:{VERSION}")),
    ];
    let cases = as_given.map(|image| (image, image.to_owned())).into_iter().chain(completed);
    for (given, image) in cases {
        let expected = shipped(|pod| pod["containers"][0]["image"] = json!(image));
        assert!(printed(&["--image", given]) == expected, "{given}");
    }
}

#[test]
fn pull_secrets_reach_both_daemons() {
    let expected = shipped(|pod| pod["imagePullSecrets"] = json!([{"name": "no"}, {"name": "1"}]));
    let arguments = ["--image=lodestone", "--image-pull-secret=no", "--image-pull-secret=1"];
    assert!(printed(&arguments) == expected);
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let long = "a".repeat(256);
    for (arguments, cause) in [
        (&["manifest"][..], "--image"),
        (&["manifest", "--image", ""], "REGISTRY/NAME"),
        (&["manifest", "--image", "https://example.com/lodestone"], "leave out \"https://\""),
        (&["manifest", "--image", "example.com/Lodestone"], "lower-case"),
        (&["manifest", "--image", "example.com/lodestone/"], "ends in a slash"),
        (&["manifest", "--image", "example.com/lodestone:"], "a tag has"),
        (&["manifest", "--image", "example.com/lodestone@sha256:abc"], "a digest is"),
        (&["manifest", "--image", "a\n          command: [sh]"], "REGISTRY/NAME"),
        (&["manifest", "--image", &long], "255"),
        (&["manifest", "--image=a", "--image-pull-secret=a, b"], "a Secret's name"),
        (&["-n", "mine", "manifest", "--image=a"], "metallb-system"),
    ] {
        let (code, said) = lodestone(arguments, "");
        assert!(code == 2 && said.contains(cause) && !said.contains("kind:"), "{said}");
    }
}
