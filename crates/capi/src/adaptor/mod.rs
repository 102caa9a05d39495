//! Calls for the adaptors that ship in one wheel with the library. They are declared in
//! `include/stowage_adaptor.h`, which is not installed, and any release may change them.

mod budgets;
mod buffers;
mod device;
mod layout;
/// cbindgen:ignore
mod numpy;
mod pinned;
mod segments;
mod thread;
