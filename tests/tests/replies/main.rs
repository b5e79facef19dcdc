//! Replies leave by the link that the request came in on.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, reason = "these tests run on real time")]

mod layer2;
mod lifecycle;
mod peers;
mod site;
