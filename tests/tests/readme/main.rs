//! The README's commands, as a new user runs them.

#![cfg(target_os = "linux")]

mod command;
mod coverage;
mod deploy;
