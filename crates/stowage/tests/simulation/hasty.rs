//! The mock, with every fence wait taken out.

use std::time::Duration;
use stowage::executor::{Executor, Transfers};
use stowage::{DeviceInfo, Result, Space};
use stowage_mock::{Mock, MockFence, MockMemory, MockStream};

pub struct Hasty(pub Mock);

type Place<'a> = (&'a MockMemory, u64);

// SAFETY: it breaks the promise on fences, but the mock checks each access and has no real races.
unsafe impl Executor for Hasty {
    type Memory = MockMemory;
    type Stream = MockStream;
    type Fence = MockFence;

    fn wait_fence(&self, _: &MockFence, _: Duration) -> Result<bool> {
        Ok(true)
    }

    fn info(&self) -> DeviceInfo {
        self.0.info()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<MockMemory> {
        self.0.allocate(size, space)
    }

    unsafe fn free(&self, memory: MockMemory) -> Result<()> {
        // SAFETY: the mock checks.
        unsafe { self.0.free(memory) }
    }

    fn create_stream(&self) -> Result<MockStream> {
        self.0.create_stream()
    }

    fn record_fence(&self, stream: &MockStream) -> Result<MockFence> {
        self.0.record_fence(stream)
    }

    fn order_after(&self, stream: &MockStream, fence: &MockFence) -> Result<()> {
        self.0.order_after(stream, fence)
    }

    fn device_address(&self, memory: &MockMemory) -> Option<u64> {
        self.0.device_address(memory)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }
}

// SAFETY: every call goes to the mock, which checks it.
unsafe impl Transfers<Hasty> for Hasty {
    unsafe fn fill(&self, stream: &MockStream, to: Place<'_>, len: u64, value: u8) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.fill(stream, to, len, value) }
    }

    unsafe fn upload(&self, stream: &MockStream, to: Place<'_>, data: &[u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.upload(stream, to, data) }
    }

    unsafe fn download(&self, stream: &MockStream, from: Place<'_>, data: &mut [u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.download(stream, from, data) }
    }

    unsafe fn copy(
        &self,
        stream: &MockStream,
        to: Place<'_>,
        from: Place<'_>,
        len: u64,
    ) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.copy(stream, to, from, len) }
    }
}
