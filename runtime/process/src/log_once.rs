//! Keeps a lasting failure from filling the log.

/// Remembers the kind of failure that was last logged.
#[derive(Debug)]
pub struct LogOnce<Kind = ()>(Option<Kind>);

impl<Kind: PartialEq> LogOnce<Kind> {
    /// Notes a failure, and returns whether it is news.
    pub fn is_new(&mut self, kind: Kind) -> bool {
        let is_new = self.0.as_ref() != Some(&kind);
        self.0 = Some(kind);
        is_new
    }

    /// Notes a success, and returns whether it ends a failure.
    pub fn clear(&mut self) -> bool {
        self.0.take().is_some()
    }
}

impl<Kind> Default for LogOnce<Kind> {
    fn default() -> Self {
        Self(None)
    }
}
