//! A process's folder in `$TMPDIR`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tracing::debug;

/// Only its owner can enter it, since plans hold secrets. It is removed when it is dropped, or
/// after a kill when the next one is made.
pub(super) struct WorkFolder {
    folder: TempDir,
    _lock: File,
}

impl WorkFolder {
    pub(super) fn new() -> io::Result<Self> {
        for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.file_type().is_ok_and(|it| it.is_dir())
                && let Err(error) = remove_if_abandoned(&entry.path())
            {
                debug!("leaving {}: {error}", entry.path().display());
            }
        }
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    // An empty one may be about to be locked.
    if fs::read_dir(path)?.next().is_some() {
        File::open(path)?.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

const PREFIX: &str = "lodestone-provider-";
