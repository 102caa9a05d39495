//! What an arena's lock guards.

use super::counts::Counts;
use super::free_lists::Heap;
use super::names::Names;
use crate::ranges::Spares;
use std::sync::Arc;
use stowage_core::Lock;

#[repr(align(128))]
pub struct Arena {
    pub contents: Lock<Contents>,
    pub counts: Counts,
}

pub struct Contents {
    pub heap: Heap,
    pub names: Names,
    /// Keeps the pool for this arena's buffers, once the pool's last handle has gone.
    pub keep_alive: Option<Arc<dyn Send + Sync>>,
}

impl Arena {
    pub fn new(alignment: u64, spares: Spares) -> Arc<Self> {
        let contents = Contents {
            heap: Heap::new(alignment, spares),
            names: Names::default(),
            keep_alive: None,
        };
        Arc::new(Self {
            contents: Lock::new(contents),
            counts: Counts::default(),
        })
    }
}
