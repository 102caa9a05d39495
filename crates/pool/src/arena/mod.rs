//! One lock over free lists by stream, the names of live buffers, and their counters. It holds
//! nothing of any one policy: when nothing fits, a [`Refill`] is asked.

mod counts;
mod free_lists;
mod lanes;
mod locked;
mod names;
mod quick_lists;
mod refill;
mod shared;

pub use counts::Counts;
pub use free_lists::{Effort, Heap};
pub use locked::{Arena, Contents};
pub use names::Names;
pub use refill::{BackedParts, MakeRoom, Refill};
pub use shared::{PATIENCE_FOR_OTHERS, SharedHeap, check, decline, is_refusal};
