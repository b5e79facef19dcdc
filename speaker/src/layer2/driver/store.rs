//! What a speaker leaves for the next one on its node, which may start with no API server.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lodestone_host::Exclusions;
use lodestone_mesh::{Election, Input};
use lodestone_runtime::LogOnce;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

/// What the driver has been told, other than the election's inputs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Setup {
    pub key: Option<Vec<u8>>,
    pub interfaces: Interfaces,
}

/// Which interfaces the configuration excludes, and which it asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::layer2) struct Interfaces {
    /// The valid text of the ConfigMap, if there is one.
    pub exclusions: Option<String>,
    pub listed: Vec<String>,
    pub pools: Vec<RangeInclusive<IpAddr>>,
}

impl Interfaces {
    pub(super) fn to_exclusions(&self) -> Exclusions {
        let patterns = self.exclusions.as_deref().and_then(|text| Exclusions::parse(text).ok());
        patterns.unwrap_or_default().asking_for(self.listed.clone(), self.pools.clone())
    }
}

/// Saves in the background, a short while after each change.
pub(super) struct Store {
    writer: watch::Sender<Vec<u8>>,
    digest: u64,
    due: Option<Instant>,
}

impl Store {
    /// What a speaker of this version saved. Any other's file is left alone: the API has it all.
    pub(super) fn load(folder: &Path) -> Option<(Setup, Vec<Input>)> {
        let bytes = fs::read(folder.join(FILE)).ok()?;
        let (setup, mut rest) = postcard::take_from_bytes(bytes.strip_prefix(HEADER)?).ok()?;
        let mut inputs = Vec::new();
        while !rest.is_empty() {
            let input;
            (input, rest) = postcard::take_from_bytes(rest).ok()?;
            inputs.push(input);
        }
        Some((setup, inputs))
    }

    pub(super) fn start(folder: PathBuf) -> Self {
        let (writer, mut waiting) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut complaint = LogOnce::default();
            while waiting.changed().await.is_ok() {
                let (path, bytes) = (folder.join(FILE), waiting.borrow_and_update().clone());
                if let Ok(Err(error)) =
                    tokio::task::spawn_blocking(move || write(&path, &bytes)).await
                    && complaint.is_new(error.kind())
                {
                    let folder = folder.display();
                    warn!(
                        "cannot save to {folder}, so a restart will need the API server: {error}"
                    );
                }
            }
        });
        Self { writer, digest: 0, due: None }
    }

    /// Saves if that is due. `was_told` says that the driver has had new input.
    pub(super) fn update(
        &mut self,
        setup: &Setup,
        election: &Election,
        was_told: bool,
        now: Instant,
    ) {
        if std::mem::replace(&mut self.digest, election.digest()) != self.digest || was_told {
            // The work is in proportion to the addresses, so its pace is too.
            let delay = SHORTEST_DELAY + DELAY_PER_ADDRESS * election.addresses().len() as u32;
            self.due.get_or_insert(now + delay);
        }
        if self.due.take_if(|due| *due <= now).is_some() {
            let start = postcard::to_extend(setup, HEADER.to_vec());
            let bytes =
                election.snapshot().fold(start, |bytes, it| postcard::to_extend(&it, bytes?));
            self.writer.send_replace(bytes.expect("a Vec takes anything"));
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }
}

/// The file holds the speakers' key, and is replaced whole.
fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_extension("new");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    file.write_all(bytes)?;
    fs::rename(partial, path)
}

const FILE: &str = "layer2";
const HEADER: &[u8] = concat!("lodestone ", env!("CARGO_PKG_VERSION"), " state 4\n").as_bytes();
const SHORTEST_DELAY: Duration = Duration::from_millis(50);
const DELAY_PER_ADDRESS: Duration = Duration::from_micros(200);
