//! Keeps the Role by which speakers read their passwords and their key, and no other Secret.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use kube::Api;
use kube::api::{Patch, PatchParams};
use lodestone_crds::BGPPeer;
use lodestone_crds::names::{SECRETS_ROLE, is_grantable_secret};
use lodestone_runtime::{Backoff, Daemon, LogOnce, Mirror, Source, Watch, bounded};
use serde_json::json;
use tracing::{info, warn};

use crate::service::FIELD_MANAGER;

/// Does nothing where the Role is absent, as when someone else provides the speakers' permissions.
pub(super) async fn grant(daemon: Daemon) {
    let Daemon { client, namespace, .. } = &daemon;
    let source = Source::namespaced::<BGPPeer>(namespace);
    let mut peers = Mirror::new(Watch::start(client, source, |peer| Some(secrets_of(&peer))));
    let source = Source::namespaced::<Role>(namespace).named(SECRETS_ROLE).may_be_forbidden();
    let mut roles = Mirror::new(Watch::start(client, source, Some::<Role>));
    // Not the Pods, since a node can create a mirror Pod with any arguments.
    let source = Source::namespaced::<DaemonSet>(namespace).may_be_forbidden();
    let mut keys = Mirror::new(Watch::start(client, source, |set| Some(keys_of(&set))));
    let (mut backoff, mut complaint) = (Backoff::default(), LogOnce::default());
    loop {
        let named = peers.objects().values().chain(keys.objects().values());
        let secrets = BTreeSet::from_iter(named.flatten().cloned());
        let wanted = rules_for(&secrets);
        let outdated = roles.objects().values().find(|role| {
            let is_current =
                peers.watch().is_synced() && keys.watch().is_synced() && roles.watch().is_synced();
            is_current && role.rules.as_deref().unwrap_or_default() != wanted
        });
        let mut has_failed = false;
        if let Some(role) = outdated {
            let metadata = json!({"resourceVersion": role.metadata.resource_version});
            let patch = Patch::Merge(json!({"metadata": metadata, "rules": wanted}));
            let params =
                PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
            let api = Api::<Role>::namespaced(client.kube(), namespace);
            match bounded(api.patch(SECRETS_ROLE, &params, &patch)).await {
                Ok(_) => {
                    info!(?secrets, "the speakers may read these Secrets");
                    complaint.clear();
                    backoff.reset();
                }
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => {
                    has_failed = true;
                    if complaint.is_new(error.code()) {
                        warn!(
                            "cannot write the rules of the Role {SECRETS_ROLE}: {error}; retrying"
                        );
                    }
                }
            }
        }
        tokio::select! {
            _ = peers.changed() => {}
            _ = keys.changed() => {}
            _ = roles.changed() => {}
            () = backoff.pause(), if has_failed => {}
        }
    }
}

/// Leaves out what the admission policy refuses, so that one peer cannot cost the others theirs.
fn secrets_of(peer: &BGPPeer) -> Vec<String> {
    peer.secret_names().filter(|name| is_grantable_secret(name)).collect()
}

/// The manifests grant the key that they ship, but a site may have named another.
fn keys_of(set: &DaemonSet) -> Vec<String> {
    let pods = set.spec.iter().flat_map(|spec| &spec.template.spec);
    let mut names = Vec::new();
    for speaker in pods.flat_map(|pod| &pod.containers).filter(|it| it.name == "speaker") {
        let words = speaker.args.iter().flatten().flat_map(|word| word.splitn(2, '='));
        let by_flag = words.skip_while(|&word| word != "--ml-secret-name").nth(1);
        let variable = speaker.env.iter().flatten().rfind(|it| it.name == "METALLB_ML_SECRET_NAME");
        names.extend(by_flag.or_else(|| variable?.value.as_deref()));
    }
    names.into_iter().filter(|name| is_grantable_secret(name)).map(String::from).collect()
}

/// A rule with no names would grant every Secret.
fn rules_for(secrets: &BTreeSet<String>) -> Vec<PolicyRule> {
    Vec::from_iter((!secrets.is_empty()).then(|| PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["secrets".into()]),
        resource_names: Some(secrets.iter().cloned().collect()),
        verbs: vec!["list".into(), "watch".into()],
        non_resource_urls: None,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(current: &str, accepted: &str) -> Vec<String> {
        let [spec, accepted] =
            [current, accepted].map(|it| json!({"passwordSecret": {"name": it}}));
        let peer = json!({"metadata": {}, "spec": spec, "status": {"acceptedSpec": accepted}});
        secrets_of(&serde_json::from_value(peer).unwrap())
    }

    #[test]
    fn the_secret_of_the_spec_that_is_still_in_effect_stays_readable() {
        assert_eq!(secrets("new", "old"), ["new", "old"]);
    }

    #[test]
    fn the_key_is_the_one_that_the_speaker_would_choose() {
        for (container, args, expected) in [
            ("speaker", json!(["speaker"]), &["shipped"][..]),
            ("speaker", json!(["speaker", "--ml-secret-name=own"]), &["own"]),
            ("speaker", json!(["--ml-secret-name", "own", "--port=0"]), &["own"]),
            ("other", json!(["--ml-secret-name=own"]), &[]),
        ] {
            let env = json!([{"name": "METALLB_ML_SECRET_NAME", "value": "shipped"}]);
            let pod = json!({"containers": [{"name": container, "args": args, "env": env}]});
            let set = json!({"spec": {"selector": {}, "template": {"spec": pod}}});
            assert_eq!(keys_of(&serde_json::from_value(set).unwrap()), expected);
        }
    }

    #[test]
    fn nothing_grants_every_secret_or_one_of_helm() {
        for name in ["", " ", "*", "a,b", "sh.helm.release.v1.lodestone.v1"] {
            assert_eq!(secrets(name, name), [""; 0], "{name}");
        }
        assert_eq!(rules_for(&BTreeSet::new()), []);
    }
}
