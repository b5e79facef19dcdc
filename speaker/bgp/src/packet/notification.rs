//! NOTIFICATION (RFC 4271 4.5).

use std::fmt;

use bytes::BytesMut;

use super::{NOTIFICATION, take_value, write_message};

/// The reason for ending a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    /// The kind of error.
    pub code: u8,
    /// The error within its kind.
    pub subcode: u8,
    /// Details, whose form depends on the error.
    pub data: Vec<u8>,
}

impl Notification {
    pub(crate) const NOT_SYNCHRONIZED: Self = Self::new(1, 1);
    pub(crate) const BAD_LENGTH: Self = Self::new(1, 2);
    pub(crate) const BAD_TYPE: Self = Self::new(1, 3);
    pub(crate) const MALFORMED_OPEN: Self = Self::new(2, 0);
    pub(crate) const BAD_VERSION: Self = Self::new(2, 1);
    pub(crate) const BAD_PEER_AS: Self = Self::new(2, 2);
    pub(crate) const BAD_IDENTIFIER: Self = Self::new(2, 3);
    pub(crate) const UNSUPPORTED_PARAMETER: Self = Self::new(2, 4);
    pub(crate) const BAD_HOLD_TIME: Self = Self::new(2, 6);
    pub(crate) const UNSUPPORTED_CAPABILITY: Self = Self::new(2, 7);
    pub(crate) const MALFORMED_ATTRIBUTES: Self = Self::new(3, 1);
    pub(crate) const BAD_OPTIONAL_ATTRIBUTE: Self = Self::new(3, 9);
    pub(crate) const BAD_NETWORK: Self = Self::new(3, 10);
    pub(crate) const HOLD_TIMER_EXPIRED: Self = Self::new(4, 0);
    pub(crate) const UNEXPECTED_IN_OPEN_SENT: Self = Self::new(5, 1);
    pub(crate) const UNEXPECTED_IN_OPEN_CONFIRM: Self = Self::new(5, 2);
    pub(crate) const UNEXPECTED_IN_ESTABLISHED: Self = Self::new(5, 3);
    pub(crate) const SHUTDOWN: Self = Self::new(6, 2);
    pub(crate) const DECONFIGURED: Self = Self::new(6, 3);
    pub(crate) const RESET: Self = Self::new(6, 4);
    pub(crate) const RECONFIGURED: Self = Self::new(6, 6);
    pub(crate) const BFD_DOWN: Self = Self::new(6, 10);
    pub(crate) const SEND_HOLD_TIMER_EXPIRED: Self = Self::new(8, 0);

    pub(crate) const fn new(code: u8, subcode: u8) -> Self {
        Self { code, subcode, data: Vec::new() }
    }

    pub(crate) fn with_data(self, data: &[u8]) -> Self {
        Self { data: data.to_vec(), ..self }
    }

    /// Whether the two are the same but for their data.
    pub(crate) fn is(&self, other: &Self) -> bool {
        (self.code, self.subcode) == (other.code, other.subcode)
    }

    /// Whether, as the answer to an OPEN, it leaves the cause open.
    pub(crate) fn is_vague(&self) -> bool {
        !matches!((self.code, self.subcode), (2, 1..=7 | 11) | (6, 1..=4 | 6..=10))
    }

    pub(crate) fn write(&self, out: &mut BytesMut) {
        write_message(out, NOTIFICATION, &[&[self.code, self.subcode], &self.data[..]].concat());
    }

    fn meaning(&self) -> &'static str {
        match (self.code, self.subcode) {
            (1, 1) => "the stream is not BGP",
            (1, 2) => "bad message length",
            (1, 3) => "unknown message type",
            (1, _) => "bad message header",
            (2, 1) => "unsupported BGP version",
            (2, 2) => "wrong AS, check the one that the router expects of this node",
            (2, 3) => "unacceptable router ID",
            (2, 4) => "unsupported optional parameter",
            (2, 6) => "unacceptable hold time",
            (2, 7) => "a required capability or address family is missing",
            (2, 11) => "BGP role mismatch",
            (2, _) => "malformed OPEN",
            (3, 8) => "unacceptable next hop",
            (3, _) => "malformed UPDATE",
            (4, _) => "hold timer expired",
            (5, _) => "message out of order",
            (6, 1) => "its limit on the number of prefixes is reached",
            (6, 2) => "shut down by its administrator",
            (6, 3) => "this neighbour was removed from its configuration",
            (6, 4) => "reset by its administrator",
            (6, 5) => "connection rejected, check that it lists this node's address as a neighbour",
            (6, 6) => "its configuration changed",
            (6, 7) => "it already has a session with this address, perhaps with another daemon",
            (6, 8) => "it is out of resources",
            (6, 9) => "hard reset",
            (6, 10) => "BFD went down",
            (8, _) => "send hold timer expired",
            _ => "no known reason",
        }
    }
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {}/{})", self.meaning(), self.code, self.subcode)?;
        // RFC 9003: an administrator may leave a message.
        if matches!((self.code, self.subcode), (6, 2 | 4))
            && let Some(text @ [_, ..]) = take_value(&mut &self.data[..], false)
        {
            write!(f, ": {:?}", String::from_utf8_lossy(text))?;
        }
        Ok(())
    }
}
