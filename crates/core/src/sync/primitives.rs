//! What `loom` replaces when it explores interleavings.

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};
#[cfg(not(loom))]
pub(crate) use std::{
    sync::atomic::{AtomicBool, AtomicU64},
    thread::sleep,
};

#[cfg(loom)]
pub(crate) fn sleep(_: std::time::Duration) {
    loom::thread::yield_now();
}
