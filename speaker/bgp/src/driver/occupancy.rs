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

/// Fails if a BGP session, opened by either side, already joins the two ends of a path.
pub(super) async fn require_free(settings: &Settings, path: &Path) -> Result<(), Failure> {
    // A connection with no session may be about to have one, or be someone's test of the port.
    if is_connected(settings, path)? {
        sleep(OPENING_TIME).await;
        is_connected(settings, path)?;
    }
    Ok(())
}

fn is_connected(settings: &Settings, path: &Path) -> Result<bool, Failure> {
    let owners = owners(settings, path).unwrap_or_default();
    if owners.iter().any(|&owner| is_ours(owner)) {
        Err(Failure::Duplicate)
    } else if owners.iter().any(|owner| owner.exchanged >= OPEN_AND_KEEPALIVE) {
        Err(Failure::Rival(path.addresses()))
    } else {
        Ok(!owners.is_empty())
    }
}

/// A kernel that cannot list its connections shows none.
fn owners(settings: &Settings, path: &Path) -> Option<Vec<Owner>> {
    let joins_the_ends = |Connection { local, remote }| {
        (local.ip(), remote.ip()) == (path.local, path.remote)
            && (local.port() == settings.port || remote.port() == settings.port)
    };
    // Other VRFs and links may reuse the addresses.
    let scope = settings.vrf.as_deref().map_or(Some(0), interface_index)?;
    let mut owners = connections::owners(joins_the_ends).ok()?;
    owners.retain(|owner| [scope, path.interface].contains(&owner.device));
    Some(owners)
}

/// The sessions share a thread, so none has closed its socket since it was listed.
fn is_ours(owner: Owner) -> bool {
    let socket = format!("socket:[{}]", owner.inode);
    let mut files = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == *socket))
}

/// The fewest bytes that each end of a session has sent (RFC 4271 4.2 and 4.4).
const OPEN_AND_KEEPALIVE: u64 = 29 + 19;
const OPENING_TIME: Duration = Duration::from_secs(1);
