//! The certificates that a proxy's configuration names, and spare copies of those that it loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::{Failure, replace};

/// The paths of the certificates, keys and like files in a configuration.
pub(super) fn named(text: &str) -> BTreeSet<&str> {
    let words = || text.split(is_separator).filter(|word| !word.is_empty());
    let pairs = words().zip(words().skip(1)).filter(|(keyword, path)| {
        ["crt", "ca-file", "filename"].contains(keyword)
            && path.starts_with('/')
            && !path.contains("/../")
    });
    pairs.map(|(_, path)| path).collect()
}

/// Files by their paths.
pub(crate) type Contents = BTreeMap<String, Vec<u8>>;

pub(super) fn read(text: &str) -> Contents {
    named(text).into_iter().filter_map(|path| Some((path.into(), fs::read(path).ok()?))).collect()
}

/// Replaces each word for which `rename` has another.
pub(super) fn renamed(text: &str, rename: impl Fn(&str) -> Option<String>) -> String {
    let mut result = String::with_capacity(text.len());
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        result.push_str(rename(word).as_deref().unwrap_or(word));
        result.push_str(&piece[word.len()..]);
    }
    result
}

fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || "{},:\"'".contains(c)
}

/// A proxy cannot reload or restart without every certificate that it uses. So that the loss of one
/// costs nothing, each is copied to the same path under a folder of the state directory.
pub(super) struct Spares {
    folder: String,
}

impl Spares {
    pub(super) fn new(directory: &Path) -> Self {
        Self { folder: format!("{}/spares", directory.display()) }
    }

    /// The files of a configuration that differ from their spares, or are gone.
    pub(super) fn outdated(&self, text: &str) -> BTreeSet<String> {
        let differs = |path: &&str| {
            fs::read(self.spare(path)).is_ok_and(|spare| fs::read(path).ok() != Some(spare))
        };
        self.originals(text).into_iter().filter(differs).map(str::to_owned).collect()
    }

    /// The configuration with spares for the `unusable` files, and for no others.
    pub(super) fn substitute(&self, text: &str, unusable: &BTreeSet<String>) -> String {
        renamed(text, |word| {
            let path = word.strip_prefix(&self.folder).unwrap_or(word);
            match unusable.contains(path) {
                true => Some(self.spare(path)),
                false => (path != word).then(|| path.to_owned()),
            }
        })
    }

    /// Copies the files that a loaded configuration names. One that has been written since it was
    /// `checked` may be broken, so it is copied as it was then.
    pub(super) fn refresh(&self, text: &str, checked: &Contents) -> Result<(), Failure> {
        for path in named(text).into_iter().filter(|path| !path.starts_with(&self.folder)) {
            let spare = self.spare(path);
            let content = checked.get(path).cloned().or_else(|| fs::read(path).ok());
            let (Some(content), spare) = (content, Path::new(&spare)) else { continue };
            if fs::read(spare).ok().as_ref() != Some(&content) {
                spare.parent().map_or(Ok(()), fs::create_dir_all).map_err(Failure::file(spare))?;
                replace(spare, content)?;
            }
        }
        Ok(())
    }

    /// Removes the copies that only the `old` configuration needs.
    pub(super) fn prune(&self, old: &str, new: &str) {
        for path in self.originals(old).difference(&self.originals(new)) {
            fs::remove_file(self.spare(path)).ok();
        }
    }

    fn originals<'a>(&self, text: &'a str) -> BTreeSet<&'a str> {
        named(text).into_iter().map(|it| it.strip_prefix(&self.folder).unwrap_or(it)).collect()
    }

    fn spare(&self, path: &str) -> String {
        format!("{}{path}", self.folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_stands_in_while_its_file_is_gone_and_goes_with_its_last_use() {
        let folder = tempfile::tempdir().unwrap();
        let (spares, file) = (Spares::new(folder.path()), folder.path().join("a.pem"));
        let text = format!("bind :443 crt {0}\nkey: {{filename: \"{0}\"}}\n", file.display());
        fs::write(&file, "key").unwrap();
        spares.refresh(&text, &Contents::new()).unwrap();
        assert!(spares.outdated(&text).is_empty());
        let checked = read(&text);
        fs::write(&file, "half a key").unwrap();
        spares.refresh(&text, &checked).unwrap();

        fs::remove_file(&file).unwrap();
        let spared = spares.substitute(&text, &spares.outdated(&text));
        let [spare] = Vec::from_iter(named(&spared))[..] else { panic!("{spared}") };
        assert_eq!(fs::read_to_string(spare).unwrap(), "key");
        assert_eq!(spares.substitute(&spared, &spares.outdated(&spared)), spared);
        assert_eq!(spares.substitute(&spared, &BTreeSet::new()), text);

        spares.prune(&spared, "");
        assert!(!Path::new(spare).exists());
    }
}
