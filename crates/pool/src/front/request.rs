//! What a caller asks of a pool.

use std::time::Duration;
use stowage_core::{Space, Stream};

/// The size of a buffer to allocate, and how. A plain byte count converts into one.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    pub(crate) size: u64,
    pub(crate) alignment: u64,
    pub(crate) space: Option<Space>,
    pub(crate) stream: Option<&'a Stream>,
    pub(crate) name: Option<&'a str>,
    pub(crate) retry: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) waits_for_threads: bool,
    pub(crate) long_lived: bool,
    pub(crate) zeroed: bool,
    pub(crate) for_textures: bool,
    pub(crate) unmapped: bool,
}

impl<'a> Request<'a> {
    /// Asks for `size` bytes on the device's default stream, with retry.
    #[inline]
    pub fn new(size: u64) -> Self {
        Self {
            size,
            alignment: 1,
            space: None,
            stream: None,
            name: None,
            retry: true,
            timeout: None,
            waits_for_threads: true,
            long_lived: false,
            zeroed: false,
            for_textures: false,
            unmapped: false,
        }
    }

    /// Replaces the size.
    #[inline]
    pub fn size(self, size: u64) -> Self {
        Self { size, ..self }
    }

    /// Asks for more than the device's own alignment: a power of two, up to 1 GiB.
    #[inline]
    pub fn alignment(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// Chooses the memory space. A platform picks its pool by it; a pool refuses any but its own.
    #[inline]
    pub fn space(self, space: Space) -> Self {
        Self {
            space: Some(space),
            ..self
        }
    }

    /// Names the stream that will use the buffer. Any other needs [`Buffer::use_on`](stowage_core::Buffer::use_on).
    #[inline]
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self {
            stream: Some(stream),
            ..self
        }
    }

    /// Names the buffer in out-of-memory errors, leak reports, snapshots and recordings.
    #[inline]
    pub fn name(self, name: &'a str) -> Self {
        Self {
            name: Some(name),
            ..self
        }
    }

    /// Without retry, a request that does not fit fails with no wait, callback or log. That suits
    /// optional scratch memory.
    #[inline]
    pub fn retry(self, retry: bool) -> Self {
        Self { retry, ..self }
    }

    /// Sets how long the request waits for memory, in place of the device's
    /// [retry timeout](stowage_core::Device::set_retry_timeout). With zero it still calls the pressure
    /// callback and the evictors, but waits neither for memory nor for its turn.
    #[inline]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// With false, the request waits only if memory has run out, and then only for streams to finish
    /// with what has been freed: not for other threads, nor for its turn. PyTorch's allocator does so.
    #[inline]
    pub fn wait_for_threads(self, waits_for_threads: bool) -> Self {
        Self {
            waits_for_threads,
            ..self
        }
    }

    /// Keeps the buffer apart from temporaries, so that weights do not pin their memory.
    #[inline]
    pub fn long_lived(self, long_lived: bool) -> Self {
        Self { long_lived, ..self }
    }

    /// Fills the buffer with zeros on its stream. Otherwise it holds stale bytes.
    #[inline]
    pub fn zeroed(self, zeroed: bool) -> Self {
        Self { zeroed, ..self }
    }

    /// Says that textures will be laid over the buffer. Where they cannot lie over mapped pages, as
    /// on Vulkan, the `paged` pool then gives other memory.
    #[inline]
    pub fn for_textures(self, for_textures: bool) -> Self {
        Self {
            for_textures,
            ..self
        }
    }

    /// Has even the `paged` pool give a part of one ordinary driver allocation, for a library that
    /// cannot use mapped pages. In a budget that can sleep, all memory is mapped.
    #[inline]
    pub fn unmapped(self, unmapped: bool) -> Self {
        Self { unmapped, ..self }
    }

    /// The space asked for.
    #[inline]
    pub fn requested_space(&self) -> Space {
        self.space.unwrap_or_default()
    }

    /// The stream that was named.
    pub fn requested_stream(&self) -> Option<&'a Stream> {
        self.stream
    }

    /// The alignment asked for, or 1.
    pub fn requested_alignment(&self) -> u64 {
        self.alignment
    }

    /// Whether it [retries](Self::retry).
    pub fn retries(&self) -> bool {
        self.retry
    }

    /// Whether it is [zeroed](Self::zeroed).
    pub fn is_zeroed(&self) -> bool {
        self.zeroed
    }

    /// The request without its stream and name, to keep for later.
    pub(crate) fn options(&self) -> Request<'static> {
        Request {
            stream: None,
            name: None,
            ..*self
        }
    }
}

impl From<u64> for Request<'_> {
    #[inline]
    fn from(size: u64) -> Self {
        Self::new(size)
    }
}
