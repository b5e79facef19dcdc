//! The election's guarantees, shown on seeded virtual clusters.

mod campaign;
mod counters;
mod deaths;
mod evenness;
mod faults;
mod invariants;
mod links;
mod network;
mod node;
mod ownership;
mod world;
