//! The commands of the README and the manual, as a new user runs them.

#![cfg(target_os = "linux")]

mod command;
mod coverage;
mod deploy;
mod links;
mod tutorial;
