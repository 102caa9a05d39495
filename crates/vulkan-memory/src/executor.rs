//! The device as the pools see it.

use crate::driver::{ALIGNMENT, Driver, Memory};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;
use stowage::executor::Executor;
use stowage::{DeviceInfo, Result, Space};

thread_local! {
    /// The device, by its address, and the memory type of the pool that this thread is asking.
    static ASKED: Cell<Option<(usize, u32)>> = const { Cell::new(None) };
}

/// Each memory type has a pool, and all share one device and its limits.
pub(crate) struct Types {
    pub driver: Arc<Driver>,
    /// Of the platform's own pool, which takes memory unasked if it preallocates.
    pub main: u32,
}

/// Makes a request of the pool of a memory type. A pool takes regions on its caller's thread.
pub(crate) fn asking<T>(driver: &Arc<Driver>, memory_type: u32, request: impl FnOnce() -> T) -> T {
    struct Outer(Option<(usize, u32)>);
    impl Drop for Outer {
        fn drop(&mut self) {
            ASKED.set(self.0);
        }
    }
    // An evictor may make a request within this one.
    let _outer = Outer(ASKED.replace(Some((Arc::as_ptr(driver).addr(), memory_type))));
    request()
}

// SAFETY: each allocation is memory of its own. Its streams take no work, and a pool gets a range
// back only when the engine has finished with it.
unsafe impl Executor for Types {
    /// A forked child drops it without freeing it.
    type Memory = ManuallyDrop<Memory>;
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        self.driver.info.clone()
    }

    fn allocate(&self, size: u64, _: Space) -> Result<Self::Memory> {
        let asked = ASKED
            .get()
            .filter(|asked| asked.0 == Arc::as_ptr(&self.driver).addr());
        let memory_type = asked.map_or(self.main, |asked| asked.1);
        self.driver
            .allocate(size, memory_type, None)
            .map(ManuallyDrop::new)
    }

    unsafe fn free(&self, memory: Self::Memory) -> Result<()> {
        drop(ManuallyDrop::into_inner(memory));
        Ok(())
    }

    fn round_size(&self, size: u64, _: Space) -> u64 {
        size.checked_next_multiple_of(ALIGNMENT).unwrap_or(size)
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, (): &(), _: Duration) -> Result<bool> {
        Ok(true)
    }
}
