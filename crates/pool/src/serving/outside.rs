//! Shows a pool's observer memory that is held beside the pool, as offloaded weights are.

use crate::front::{Event, Pool};
use stowage_core::StreamId;

impl Pool {
    /// No buffer of the pool may have this `id`.
    #[doc(hidden)]
    pub fn observe_alloc(&self, id: u64, size: u64, stream: StreamId, name: &str) {
        let name = Some(name);
        self.shared.observe(|| Event::Alloc {
            id,
            size,
            stream,
            name,
        });
    }

    #[doc(hidden)]
    pub fn observe_free(&self, id: u64, stream: StreamId) {
        self.shared.observe(|| Event::Free { id, stream });
    }
}
