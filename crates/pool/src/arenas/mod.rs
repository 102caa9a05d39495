//! A pool's arenas: which of them serves a request, and what they owe each other.
//!
//! An arena has a *group* and a *class*. Long-lived buffers are a group of their own, and so pin none
//! of the temporaries' memory. So are textures where they cannot lie over mapped pages, and threads
//! that keep meeting at a lock. Within a group, small requests have another class than large ones.
//! An arena gives up its idle memory before another makes the pool's peak rise.

mod routes;
mod set;

pub use routes::{parts_of, token_of};
pub use set::Arenas;
