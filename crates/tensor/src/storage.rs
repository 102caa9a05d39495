//! The memory that a tensor and its views share.
//!
//! Every access takes one lock and goes through one [`Buffer`] or [`Image`], which orders streams.
//! Another thread's access is waited for. A thread's own would never end, so it is an error.

use crate::idle_images::Lease;
use crate::invalid;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;
use stowage_core::internal::ForkCheck;
use stowage_core::{Buffer, Device, Result};

#[derive(Debug)]
pub(crate) struct Storage {
    /// Empty for an image with its own memory, which the lock guards all the same.
    buffer: RwLock<Buffer>,
    fork: ForkCheck,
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
struct Borrower<'a>(&'a Storage);

thread_local! {
    /// The storages that this thread has borrowed, once for each borrow.
    static BORROWED: RefCell<Vec<*const Storage>> = const { RefCell::new(Vec::new()) };
}

impl Storage {
    pub fn new(buffer: Buffer, lease: Option<Lease>, device: &Device) -> Arc<Self> {
        Arc::new(Self {
            buffer: RwLock::new(buffer),
            fork: ForkCheck::default(),
            lease,
            device: device.clone(),
        })
    }

    pub fn shared(&self) -> Result<BufferRef<'_>> {
        let (_borrower, again) = self.enter();
        let may_wait = self.may_wait();
        let guard = match self.buffer.try_read_recursive() {
            Some(guard) => guard,
            None if again => {
                return Err(invalid(
                    "this thread holds a host slice of the same memory; finish with that first",
                ));
            }
            None => may_wait.map(|()| self.buffer.read_recursive())?,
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
        self.may_wait()?;
        let buffer = self.buffer.write();
        Ok(BufferMut { buffer, _borrower })
    }

    fn may_wait(&self) -> Result<()> {
        self.fork.check(|| !self.buffer.is_locked())
    }

    /// Also says whether this thread has a borrow already.
    fn enter(&self) -> (Borrower<'_>, bool) {
        let again = BORROWED.try_with(|borrowed| {
            let (this, mut borrowed) = (std::ptr::from_ref(self), borrowed.borrow_mut());
            let again = borrowed.contains(&this);
            borrowed.push(this);
            again
        });
        (Borrower(self), again.unwrap_or(false))
    }
}

impl Drop for Borrower<'_> {
    fn drop(&mut self) {
        _ = BORROWED.try_with(|borrowed| {
            let mut borrowed = borrowed.borrow_mut();
            if let Some(index) = borrowed.iter().rposition(|&one| std::ptr::eq(one, self.0)) {
                borrowed.swap_remove(index);
            }
        });
    }
}

impl Deref for BufferRef<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.guard
    }
}
