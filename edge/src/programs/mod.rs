//! The programs that carry the traffic: how each is checked, started and reloaded.

mod certificates;
mod envoy;
mod haproxy;
mod health;
mod instance;
mod keepalived;
mod process;

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

pub(crate) use self::instance::Instance;
use crate::service::Socket;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Haproxy,
    Envoy,
    Keepalived,
    Nftables,
}

impl Program {
    /// Its name in the settings, in metrics and as a built-in template.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "haproxy",
            Self::Envoy => "envoy",
            Self::Keepalived => "keepalived",
            Self::Nftables => "nftables",
        }
    }

    /// Its last good configuration.
    pub(crate) fn file(self, directory: &Path) -> PathBuf {
        directory.join(match self {
            Self::Haproxy => "haproxy.cfg",
            Self::Envoy => "envoy.yaml",
            Self::Keepalived => "keepalived.conf",
            Self::Nftables => "nftables.conf",
        })
    }

    /// The ports that a configuration listens on, with any that a template has added.
    pub(crate) fn listeners(self, text: &str) -> Vec<Socket> {
        match self {
            Self::Haproxy => haproxy::listeners(text),
            Self::Envoy => envoy::listeners(text),
            Self::Keepalived | Self::Nftables => Vec::new(),
        }
    }

    fn executable(self) -> &'static str {
        if self == Self::Nftables { "nft" } else { self.name() }
    }

    /// The arguments that check the file whose path follows them.
    fn check_arguments(self) -> &'static [&'static str] {
        match self {
            Self::Haproxy | Self::Nftables => &["-c", "-f"],
            Self::Envoy => &["--mode", "validate", "--log-level", "error", "--config-path"],
            Self::Keepalived => &["--config-test", "--use-file"],
        }
    }

    /// Writes what the daemon needs before each start, and returns its arguments.
    fn prepare(self, directory: &Path) -> Result<Vec<String>, Failure> {
        match self {
            Self::Haproxy => haproxy::prepare(directory),
            Self::Envoy => envoy::prepare(directory),
            Self::Keepalived => Ok(keepalived::prepare(directory)),
            Self::Nftables => Ok(Vec::new()),
        }
    }

    /// Whether the daemon is up and working.
    async fn answers(self, directory: &Path) -> bool {
        match self {
            Self::Haproxy => haproxy::answers(directory).await,
            Self::Envoy => envoy::answers(directory).await,
            Self::Keepalived => keepalived::answers(directory),
            Self::Nftables => true,
        }
    }
}

/// Why a configuration is not in use.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A template cannot be parsed or rendered.
    #[error("bad template: {0}")]
    Template(String),
    /// A file cannot be read or written.
    #[error("cannot use {}: {error}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The kernel's reason.
        error: io::Error,
    },
    /// A program cannot be run.
    #[error("cannot run {program}: {error}; install it, or set `{program}.command`")]
    Missing {
        /// The program.
        program: &'static str,
        /// The kernel's reason.
        error: io::Error,
    },
    /// A program refuses a configuration, in its checker or at a reload.
    #[error("{program} refuses the configuration: {reason}")]
    Refused {
        /// The program.
        program: &'static str,
        /// What it said.
        reason: String,
    },
    /// A program neither took nor refused a configuration in time.
    #[error("{0} does not answer; its own messages are in this log")]
    Silent(&'static str),
}

impl Failure {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { path: path.to_owned(), error }
    }

    fn refused(program: Program, reason: impl ToString) -> Self {
        Self::Refused { program: program.name(), reason: reason.to_string() }
    }
}

/// Replaces a file so that a reader, even after a power cut, finds all of the old or of the new.
pub(crate) fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Failure> {
    replace_with_mode(path, content.as_ref(), 0o600)
}

fn replace_with_mode(path: &Path, content: &[u8], mode: u32) -> Result<(), Failure> {
    let partial = path.with_added_extension("partial");
    File::create(&partial)
        .and_then(|mut file| {
            file.set_permissions(Permissions::from_mode(mode))?;
            file.write_all(content).and_then(|()| file.sync_data())
        })
        .and_then(|()| fs::rename(&partial, path))
        .map_err(Failure::file(path))
}

/// Sends one request to a daemon's control socket and reads until the daemon closes it.
async fn ask(socket: &Path, request: &str) -> Option<String> {
    let exchange = async {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    timeout(ANSWER_TIME, exchange).await.ok()?.ok()
}

/// Asks until there is an answer.
async fn poll<T, F: Future<Output = Option<T>>>(
    program: Program,
    question: impl Fn() -> F,
) -> Result<T, Failure> {
    let answer = async {
        loop {
            match question().await {
                Some(answer) => return answer,
                None => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    timeout(TIMEOUT, answer).await.map_err(|_| Failure::Silent(program.name()))
}

const ANSWER_TIME: Duration = Duration::from_secs(2);
/// How long a check, a start or a reload may take.
const TIMEOUT: Duration = Duration::from_secs(60);
