//! The files that Envoy reads.
//!
//! Envoy cannot give up root by itself, so it is started as an account that owns nothing. That
//! account can read neither the state directory nor the certificates, so it gets copies in `/run`.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, getegid, setegid};

use crate::programs::{Failure, certificates, replace_with_mode};

/// The user and group that Envoy runs as. Distributions leave this ID unassigned.
pub(crate) const ACCOUNT: u32 = 65532;

pub(crate) struct Workspace(PathBuf);

impl Workspace {
    /// The workspace that was last created for the mode's directory.
    pub(super) fn of(directory: &Path) -> Self {
        let path = directory.join(LINK);
        Self(fs::read_link(&path).unwrap_or(path))
    }

    /// Makes one for an Envoy that runs as `account`, or as the agent. An account can write only
    /// its socket there, and no stranger can enter.
    pub(crate) fn create(directory: &Path, account: Option<u32>) -> Result<(), Failure> {
        let link = directory.join(LINK);
        let path = match account {
            Some(_) => {
                format!("/run/lodestone{}", directory.to_string_lossy().replace('/', "_")).into()
            }
            None => link.clone(),
        };
        let create = || -> io::Result<()> {
            fs::remove_dir_all(&link).ok();
            for (folder, mode) in [("", 0o750), (FILES, 0o755), (ADMIN, 0o777)] {
                fs::create_dir_all(path.join(folder))?;
                fs::set_permissions(path.join(folder), Permissions::from_mode(mode))?;
            }
            let Some(account) = account else { return Ok(()) };
            // Without CAP_CHOWN, a file can be given only to a group that one is in.
            let own = getegid();
            setegid(Gid::from_raw(account))?;
            let given = chown(&path, None, Some(account));
            setegid(own)?;
            given.and_then(|()| symlink(&path, &link))
        };
        create().map_err(Failure::file(&path))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The folder for certificates and endpoints.
    pub(super) fn files(&self) -> PathBuf {
        self.path(FILES)
    }

    pub(super) fn admin_socket(&self) -> PathBuf {
        self.path(ADMIN).join("sock")
    }

    pub(super) fn write(
        &self,
        name: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
    ) -> Result<PathBuf, Failure> {
        let path = self.0.join(name);
        replace_with_mode(&path, content.as_ref(), 0o644).map(|()| path)
    }

    /// Copies the certificates that a configuration names. Returns it with the copies in their
    /// place, and their paths. A renewed certificate gets another path, so that a reload takes it.
    pub(super) fn import(&self, text: &str) -> Result<(String, HashSet<PathBuf>), Failure> {
        let mut copies = BTreeMap::new();
        for path in certificates::named(text) {
            // Envoy will say that it is missing.
            let Ok(content) = fs::read(path) else { continue };
            let copy = self.write(self.files().join(digest(&content)), content)?;
            copies.insert(path, copy);
        }
        let text = certificates::renamed(text, |it| Some(copies.get(it)?.display().to_string()));
        Ok((text, copies.into_values().collect()))
    }

    /// Removes all else from [`Self::files`].
    pub(super) fn retain(&self, files: &HashSet<PathBuf>) {
        let all = fs::read_dir(self.files()).into_iter().flatten().flatten().map(|it| it.path());
        for path in all.filter(|path| !files.contains(path)) {
            fs::remove_file(path).ok();
        }
    }
}

/// A name for some content, which is compared within this process only.
pub(super) fn digest(content: impl AsRef<[u8]>) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(content.as_ref());
    format!("{:016x}", hasher.finish())
}

const LINK: &str = "run";
const FILES: &str = "files";
const ADMIN: &str = "admin";
