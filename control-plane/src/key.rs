//! The members' shared key.

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;

use ring::hmac;

/// It differs between clusters, even if their files do not.
pub(crate) struct Key(hmac::Key);

#[derive(Debug, thiserror::Error)]
pub enum InvalidKey {
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is longer than {LONGEST} bytes")]
    Long,
    #[error("it is not UTF-8 text")]
    Binary,
    #[error("it has {0} characters, and needs {SHORTEST}")]
    Short(usize),
}

impl Key {
    pub(crate) fn read(path: &Path, cluster: IpAddr) -> Result<Self, InvalidKey> {
        let mut bytes = Vec::new();
        if File::open(path)?.take(LONGEST as u64 + 1).read_to_end(&mut bytes)? > LONGEST {
            return Err(InvalidKey::Long);
        }
        Self::new(str::from_utf8(&bytes).map_err(|_| InvalidKey::Binary)?, cluster)
    }

    /// What an editor may add does not count: a byte order mark, and the kind and amount of space.
    pub(crate) fn new(text: &str, cluster: IpAddr) -> Result<Self, InvalidKey> {
        let text = Vec::from_iter(text.trim_start_matches('\u{feff}').split_whitespace()).join(" ");
        match text.chars().count() {
            length @ ..SHORTEST => Err(InvalidKey::Short(length)),
            _ => {
                Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, format!("{cluster} {text}").as_bytes())))
            }
        }
    }

    /// The secret that seals the election's messages. No packet begins with these bytes.
    pub(crate) fn of_election(&self) -> hmac::Tag {
        self.sign(b"election")
    }

    pub(crate) fn sign(&self, bytes: &[u8]) -> hmac::Tag {
        hmac::sign(&self.0, bytes)
    }

    pub(crate) fn has_signed(&self, bytes: &[u8], tag: &[u8]) -> bool {
        hmac::verify(&self.0, bytes, tag).is_ok()
    }
}

const SHORTEST: usize = 32;
const LONGEST: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8], host: u8) -> Result<Vec<u8>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let key = Key::read(file.path(), [192, 0, 2, host].into()).map_err(|it| it.to_string())?;
        Ok(key.of_election().as_ref().into())
    }

    #[test]
    fn the_text_and_the_address_make_the_key_however_the_file_was_saved() {
        let clean = read(b"0123456789abcdef\n0123456789abcdef", 9).unwrap();
        let saved = "\u{feff} 0123456789abcdef\r\n0123456789abcdef \r\n\r\n";
        assert_eq!(read(saved.as_bytes(), 9).unwrap(), clean);
        assert_ne!(read(saved.as_bytes(), 10).unwrap(), clean);
        assert_ne!(read(saved.replace('a', "A").as_bytes(), 9).unwrap(), clean);
    }

    #[test]
    fn a_file_that_is_no_key_is_refused_with_the_cause() {
        let short = format!("{}\n", "é".repeat(31));
        assert_eq!(read(short.as_bytes(), 9).unwrap_err(), "it has 31 characters, and needs 32");
        assert_eq!(read(&[0xff; 40], 9).unwrap_err(), "it is not UTF-8 text");
        assert_eq!(read(&[b'a'; LONGEST + 1], 9).unwrap_err(), "it is longer than 65536 bytes");
    }
}
