//! The passwords of peers. Only the Secrets that peers name are read, and the allocator lets
//! speakers read no others.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use futures::future::select_all;
use k8s_openapi::api::core::v1::Secret;
use lodestone_bgp::Password;
use lodestone_crds::Peer;
use lodestone_crds::config::Credential;
use lodestone_crds::names::{SECRETS_ROLE, is_grantable_secret};
use lodestone_host::MAX_TCP_MD5_KEY;
use lodestone_runtime::{Change, Daemon, Source, Watch};
use tokio::time::{Instant, sleep_until};

pub(super) struct Secrets {
    daemon: Daemon,
    watched: BTreeMap<String, Watched>,
}

struct Watched {
    watch: Watch<Reading>,
    reading: Reading,
    started: Instant,
}

type Reading = Result<Password, Flaw>;

/// Why a peer's password cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.passwordSecret: the Secret {name:?} {flaw}")]
pub(super) struct NoPassword {
    name: String,
    pub(super) flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("has not been read yet")]
    Unread,
    #[error(
        "cannot be read; the allocator grants that in the Role {SECRETS_ROLE}, so check \
         that it runs, and see its log"
    )]
    Unreadable,
    #[error("has a name that is not valid, or that is Helm's; correct the name")]
    Misnamed,
    #[error("does not exist in the speakers' namespace; create it there")]
    Missing,
    #[error("is not of type {BASIC_AUTH}; create it again with that type")]
    WrongType,
    #[error("has no key named password; add one")]
    NoKey,
    #[error("holds a password of more than {MAX_TCP_MD5_KEY} bytes; shorten it")]
    TooLong,
}

impl Secrets {
    pub(super) fn new(daemon: &Daemon) -> Self {
        Self { daemon: daemon.clone(), watched: BTreeMap::new() }
    }

    /// Watches the Secrets of these peers, and no others.
    pub(super) fn watch(&mut self, peers: &[&Peer]) {
        let mut old = std::mem::take(&mut self.watched);
        for peer in peers {
            let Some(Credential::Secret(name)) = &peer.credential else { continue };
            // It would be awaited for ever.
            if !is_grantable_secret(name) {
                continue;
            }
            self.watched.entry(name.clone()).or_insert_with(|| {
                old.remove(name).unwrap_or_else(|| {
                    let source = Source::namespaced::<Secret>(&self.daemon.namespace).named(name);
                    let source = source.may_be_forbidden();
                    let watch = Watch::start(&self.daemon.client, source, |s| Some(read(s)));
                    Watched { watch, reading: Err(Flaw::Unread), started: Instant::now() }
                })
            });
        }
    }

    /// Whether some Secret has never been listed.
    pub(super) fn are_awaited(&self) -> bool {
        self.watched.values().any(|watched| !watched.watch.has_synced())
    }

    /// Waits for news of a Secret. Cancel safe.
    pub(super) async fn changed(&mut self) {
        if self.watched.is_empty() {
            return pending().await;
        }
        select_all(self.watched.values_mut().map(|watched| Box::pin(watched.advance()))).await;
    }

    pub(super) fn password(&self, peer: &Peer) -> Result<Option<Password>, NoPassword> {
        let password = match &peer.credential {
            None => return Ok(None),
            Some(Credential::Password(password)) => Password(password.expose().into()),
            Some(Credential::Secret(name)) => (self.watched.get(name))
                .map_or(Err(Flaw::Misnamed), |watched| watched.reading.clone())
                .map_err(|flaw| NoPassword { name: name.clone(), flaw })?,
        };
        Ok((!password.0.is_empty()).then_some(password))
    }
}

impl Watched {
    async fn advance(&mut self) {
        let is_unread = self.reading == Err(Flaw::Unread);
        let change = tokio::select! {
            change = self.watch.next() => change,
            () = sleep_until(self.started + LONGEST_WAIT), if is_unread => {
                return self.reading = Err(Flaw::Unreadable);
            }
        };
        match change {
            Change::Applied(_, reading) => self.reading = reading,
            Change::Deleted(_) => self.reading = Err(Flaw::Missing),
            Change::Synced if matches!(self.reading, Err(Flaw::Unread | Flaw::Unreadable)) => {
                self.reading = Err(Flaw::Missing)
            }
            Change::Synced | Change::Listing => {}
        }
    }
}

fn read(secret: Secret) -> Reading {
    if secret.type_.as_deref() != Some(BASIC_AUTH) {
        return Err(Flaw::WrongType);
    }
    let stored = secret.data.and_then(|mut data| data.remove("password")).ok_or(Flaw::NoKey)?.0;
    // `echo` and editors add these, and no router takes them as part of a password.
    let mut key = stored.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&stored);
    while let [rest @ .., b'\r' | b'\n'] = key {
        key = rest;
    }
    if key.len() > MAX_TCP_MD5_KEY { Err(Flaw::TooLong) } else { Ok(Password(key.into())) }
}

const BASIC_AUTH: &str = "kubernetes.io/basic-auth";
/// How long the allocator may take to grant a Secret before that is reported as a fault.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn reading(kind: &str, key: &str, value: &str) -> Reading {
        let data = [(key.to_owned(), ByteString(value.into()))].into();
        read(Secret { type_: Some(kind.into()), data: Some(data), ..Secret::default() })
    }

    #[test]
    fn a_password_saved_from_a_file_reads_as_a_typed_one() {
        for saved in ["two words", "two words\n", "\u{feff}two words\r\n"] {
            assert_eq!(reading(BASIC_AUTH, "password", saved), Ok(Password("two words".into())));
        }
    }

    #[test]
    fn each_flaw_is_named() {
        assert_eq!(reading("Opaque", "password", "x"), Err(Flaw::WrongType));
        assert_eq!(reading(BASIC_AUTH, "username", "x"), Err(Flaw::NoKey));
        assert_eq!(reading(BASIC_AUTH, "password", &"x".repeat(81)), Err(Flaw::TooLong));
    }
}
