//! Buffers that are only read from now on.

use super::handle::Buffer;
use std::ops::Deref;
use std::sync::Arc;

/// A [`Buffer`] that nothing writes any more, such as weights. Clones are the same memory.
///
/// A read waits for the work that was queued before [`Buffer::share`], and never for another read.
#[derive(Debug, Clone)]
pub struct SharedBuffer(Arc<Buffer>);

impl Buffer {
    /// Makes the buffer read-only for good. No kernel queued from now on may write it.
    pub fn share(self) -> SharedBuffer {
        if let Some(device) = self.device() {
            let writes = self.marks();
            // A fence that is recorded later would also cover the reads queued meanwhile.
            writes
                .iter()
                .for_each(|&mark| _ = device.0.timelines.all_pass(&[mark], Default::default()));
            self.notes_or_new().last_writes.get_or_init(|| writes);
        }
        SharedBuffer(Arc::new(self))
    }
}

impl Deref for SharedBuffer {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.0
    }
}
