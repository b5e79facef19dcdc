//! Runs OpenTofu.

mod backend;
mod module;
mod plan;
mod process;
mod session;
mod work_folder;

use std::io;

pub(crate) use self::module::Module;
pub use self::module::ModuleOptions;
pub(crate) use self::plan::Plan;
pub(crate) use self::process::Stop;
pub(crate) use self::session::{Mode, Session};

/// Why OpenTofu did not do what was asked. The text holds no secret that is known as one.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// What it said, or what is wrong with the module.
    #[error("{0}")]
    Said(String),
    /// It ran out of time, or was killed.
    #[error("{0}")]
    CutShort(String),
    /// It was told to stop.
    #[error("OpenTofu was stopped")]
    Stopped,
    /// A file, a port or the program is unusable.
    #[error("cannot {action}: {error}")]
    Io {
        /// What was tried.
        action: String,
        /// What came of it.
        error: io::Error,
    },
}

impl Failure {
    /// For `map_err`.
    fn to(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { action: action.into(), error }
    }
}
