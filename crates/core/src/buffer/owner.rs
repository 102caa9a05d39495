//! Who hears of a buffer's free: its pool, or what it was cut from.

use crate::allocator::Block;
use crate::device::{Mark, StreamId, note_returned_part};
use crate::driver::Result;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

/// What few buffers need, kept out of the way of the rest.
#[doc(hidden)]
#[derive(Default)]
pub struct Notes {
    /// The declared streams besides the buffer's own.
    pub uses: Mutex<Vec<StreamId>>,
    /// Set once the buffer is read-only.
    pub(super) last_writes: OnceLock<Vec<Mark>>,
}

/// It keeps its buffers' memory, and stays alive until it has taken the last of them back.
#[doc(hidden)]
pub trait Owner: Send + Sync + Sized + 'static {
    /// Whether it is the `Whole` of a buffer that has been split.
    const IS_WHOLE: bool = false;

    /// The owner may end during the call, which is why it is no reference.
    ///
    /// # Safety
    /// The arguments are the parts of one live buffer, which is not used again.
    unsafe fn take_back(this: *const Self, block: &Block, notes: Option<Box<Notes>>) -> Result<()>;

    /// Hears that the buffer `id` has been declared on a further stream.
    fn note_use(&self, _id: u64, _stream: StreamId) {}
}

/// An owner that each of its buffers has a reference to, such as a slab.
#[doc(hidden)]
pub trait Parent: Send + Sync + 'static {
    const IS_WHOLE: bool = false;

    /// `streams` are all that may still have work on the block.
    fn take_back(self: Arc<Self>, block: &Block, streams: Vec<StreamId>);
}

impl<P: Parent> Owner for P {
    const IS_WHOLE: bool = <P as Parent>::IS_WHOLE;

    unsafe fn take_back(this: *const P, block: &Block, notes: Option<Box<Notes>>) -> Result<()> {
        let mut streams = notes.map_or(Vec::new(), |notes| notes.uses.into_inner());
        streams.push(block.stream);
        // SAFETY: `Buffer::with_parent` made the pointer from a reference of the buffer's own.
        Parent::take_back(unsafe { Arc::from_raw(this) }, block, streams);
        note_returned_part();
        Ok(())
    }
}

/// An [`Owner`]'s methods, with its type erased.
pub(super) struct OwnerCalls {
    pub take_back: unsafe fn(*const (), &Block, Option<Box<Notes>>) -> Result<()>,
    pub note_use: unsafe fn(*const (), u64, StreamId),
    pub is_whole: bool,
}

impl OwnerCalls {
    /// Those of an empty buffer.
    pub const NOBODY: Self = Self {
        take_back: |_, _, _| Ok(()),
        note_use: |_, _, _| (),
        is_whole: false,
    };

    /// Each takes a pointer to an `O`, for which the promise of [`Owner::take_back`] holds.
    pub const fn of<O: Owner>() -> Self {
        Self {
            // SAFETY: the caller's promise.
            take_back: |this, block, notes| unsafe { O::take_back(this.cast(), block, notes) },
            // SAFETY: an owner outlives its live buffers.
            note_use: |this, id, stream| unsafe { &*this.cast::<O>() }.note_use(id, stream),
            is_whole: O::IS_WHOLE,
        }
    }
}
