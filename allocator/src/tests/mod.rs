//! The pure parts together, against a simulated API server and on virtual time.

mod auditor;
mod choosing;
mod cost;
mod keeping;
mod model;
mod oracle;
mod returning;
mod skipping;
mod stored;
mod tenants;
mod world;
mod writing;
