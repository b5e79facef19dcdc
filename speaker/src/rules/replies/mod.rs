//! Replies leave by the link that the request came in on.
//!
//! `wanted` takes from the cluster which gateways serve which addresses, and `ways` finds them on
//! this node's links. `marks` numbers the ways, `table` marks their packets, and `policy` routes by
//! the mark. All five are pure, and `driver` makes the kernel follow.

mod driver;
mod marks;
mod policy;
mod table;
#[cfg(test)]
mod tests;
mod wanted;
mod ways;

pub(super) use self::driver::Replies;
pub(super) use self::marks::Mask;
pub(super) use self::wanted::{Wish, wishes};
