//! The pure parts together, against a simulated API server and on virtual time.

mod choosing;
mod keeping;
mod model;
mod oracle;
mod stored;
mod world;
mod writing;
