//! A pool's events, as they happen.

use stowage_core::StreamId;
/// Hears of a pool's events, on the thread that causes each, with no lock held. A buffer's `Free`
/// comes before any `Alloc` that reuses its id.
pub trait Observer: Send + Sync + 'static {
    /// Takes one event. It must not panic, since frees happen in drops.
    fn observe(&self, event: Event<'_>);
}

/// Something that happened to a buffer that is not empty. Its `id` is [`Buffer::id`](stowage_core::Buffer::id).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are those of the request")]
pub enum Event<'a> {
    /// A buffer was handed out.
    #[non_exhaustive]
    Alloc {
        id: u64,
        size: u64,
        stream: StreamId,
        name: Option<&'a str>,
    },
    /// A buffer was declared in use on another stream.
    #[non_exhaustive]
    Use { id: u64, stream: StreamId },
    /// A buffer was freed.
    #[non_exhaustive]
    Free { id: u64, stream: StreamId },
    /// A request with retry did not fit.
    #[non_exhaustive]
    OutOfMemory {
        size: u64,
        stream: StreamId,
        name: Option<&'a str>,
    },
}
