//! Names for a stream, and for a moment in its work.

use crate::driver::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Names a stream for the life of the process, which a raw handle does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(u32);

impl StreamId {
    /// No unfinished work. Every block of a synchronous device has this.
    pub const NONE: Self = Self(0);

    pub(super) fn unique() -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let message = "a process can make at most 2^32 streams";
        NEXT.fetch_update(Relaxed, Relaxed, |id| id.checked_add(1))
            .map(Self)
            .map_err(|_| Error::new(ErrorKind::Unsupported, message))
    }
}

impl From<StreamId> for u64 {
    #[inline]
    fn from(id: StreamId) -> Self {
        id.0.into()
    }
}

/// The work that had been queued on a stream at some moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    pub(crate) stream: StreamId,
    pub(crate) tick: u64,
}

impl Mark {
    /// Its stream, and a number that rises with that stream's later marks.
    #[doc(hidden)]
    pub fn position(self) -> (StreamId, u64) {
        (self.stream, self.tick)
    }
}
