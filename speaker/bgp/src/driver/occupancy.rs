//! Notices another BGP daemon on this host, such as that of the Pod network.
//!
//! A router keeps one session for each address. With graceful restart it takes a second connection
//! for a restart and drops the first, so connecting would break the other daemon's routing.

use std::fs;
use std::time::Duration;

use lodestone_host::connections::{self, Connection, Owner};
use lodestone_host::interface_index;
use tokio::time::sleep;

use crate::{Failure, Path, Settings};

/// Fails if a BGP connection, made by either side, already joins the two ends of a path.
pub(super) async fn require_free(settings: &Settings, path: &Path) -> Result<(), Failure> {
    let mut earlier = None;
    while let Some(owner) = owner(settings, path) {
        if is_ours(owner) {
            return Err(Failure::Duplicate);
        }
        if earlier.replace(owner) == Some(owner) {
            return Err(Failure::Rival(path.addresses()));
        }
        sleep(SHORTEST_PEERING).await;
    }
    Ok(())
}

/// A kernel that cannot list its connections shows none.
fn owner(settings: &Settings, path: &Path) -> Option<Owner> {
    let joins_the_ends = |Connection { local, remote }| {
        (local.ip(), remote.ip()) == (path.local, path.remote)
            && (local.port() == settings.port || remote.port() == settings.port)
    };
    // Other VRFs and links may reuse the addresses.
    let scope = settings.vrf.as_deref().map_or(Some(0), interface_index)?;
    let owners = connections::owners(joins_the_ends).ok()?;
    owners.into_iter().find(|owner| [scope, path.interface].contains(&owner.device))
}

/// The sessions share a thread, so none has closed its socket since it was listed.
fn is_ours(owner: Owner) -> bool {
    let socket = format!("socket:[{}]", owner.inode);
    let mut files = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == *socket))
}

/// A connection that ends sooner is a check of the router's port, or an attempt that it refused.
const SHORTEST_PEERING: Duration = Duration::from_secs(1);
