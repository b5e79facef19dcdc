//! Reaching the API server, losing it, and finding it changed.

#![cfg(target_os = "linux")]

mod reaching;
mod recovering;
