//! The memory that a tensor and its views share.
//!
//! Every access takes one lock and goes through one [`Buffer`] or [`Image`], which orders streams.
//! Another thread's access is waited for. A thread's own would never end, so it is an error.

use crate::idle_images::Lease;
use crate::invalid;
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use stowage_core::{Buffer, Device, Result};

#[derive(Debug)]
pub(crate) struct Storage {
    /// Empty for an image with its own memory, which the lock guards all the same.
    buffer: RwLock<Buffer>,
    borrowers: Mutex<Vec<ThreadId>>,
    pub lease: Option<Lease>,
    pub device: Device,
}

/// The buffer under a tensor, for launching kernels. While it lives, a write through any view of
/// that buffer waits, or is an error on this thread.
///
/// It cannot outlive its tensor:
/// ```compile_fail,E0505
/// # mod stowage { pub use stowage_tensor as tensor; }
/// fn launch(tensor: stowage::tensor::Tensor) {
///     let buffer = tensor.buffer().unwrap();
///     drop(tensor);
///     buffer.device_address();
/// }
/// ```
#[derive(Debug)]
pub struct BufferRef<'a> {
    guard: RwLockReadGuard<'a, Buffer>,
    _borrower: Borrower<'a>,
}

pub(crate) struct BufferMut<'a> {
    pub buffer: RwLockWriteGuard<'a, Buffer>,
    _borrower: Borrower<'a>,
}

#[derive(Debug)]
struct Borrower<'a>(&'a Storage, ThreadId);

impl Storage {
    pub fn new(buffer: Buffer, lease: Option<Lease>, device: &Device) -> Arc<Self> {
        Arc::new(Self {
            buffer: RwLock::new(buffer),
            borrowers: Mutex::default(),
            lease,
            device: device.clone(),
        })
    }

    pub fn shared(&self) -> Result<BufferRef<'_>> {
        let (_borrower, again) = self.enter();
        let guard = match again {
            true => self.buffer.try_read_recursive().ok_or_else(|| {
                invalid("this thread holds a host slice of the same memory; finish with that first")
            })?,
            false => self.buffer.read_recursive(),
        };
        Ok(BufferRef { guard, _borrower })
    }

    pub fn exclusive(&self) -> Result<BufferMut<'_>> {
        let (_borrower, again) = self.enter();
        if again {
            return Err(invalid(
                "this thread holds a host slice or `buffer()` of the same memory; finish with that first",
            ));
        }
        let buffer = self.buffer.write();
        Ok(BufferMut { buffer, _borrower })
    }

    /// Also says whether this thread has a borrow already.
    fn enter(&self) -> (Borrower<'_>, bool) {
        let (me, mut borrowers) = (thread::current().id(), self.borrowers.lock());
        let again = borrowers.contains(&me);
        borrowers.push(me);
        (Borrower(self, me), again)
    }
}

impl Drop for Borrower<'_> {
    fn drop(&mut self) {
        let mut borrowers = self.0.borrowers.lock();
        if let Some(index) = borrowers.iter().position(|&thread| thread == self.1) {
            borrowers.swap_remove(index);
        }
    }
}

impl Deref for BufferRef<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.guard
    }
}
