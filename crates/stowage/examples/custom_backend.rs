//! A backend written outside Stowage: memory on the heap, with no addresses.

use std::sync::Mutex;
use std::time::Duration;
use stowage::executor::{Executor, Transfers};
use stowage::testing::Suite;
use stowage::{DeviceInfo, Error, ErrorKind, Result, Space};

struct Heap;

type Memory = Mutex<Vec<u8>>;

// SAFETY: each allocation is a vector of its own, and all work is done when its call returns.
unsafe impl Executor for Heap {
    type Memory = Memory;
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("heap", 0, "vectors", 1 << 30);
        info.synchronous = true;
        info.region_alignment = 1 << 30;
        info
    }

    fn allocate(&self, size: u64, _: Space) -> Result<Memory> {
        let mut bytes = Vec::new();
        let reserved = bytes.try_reserve_exact(size as usize);
        reserved.map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))?;
        bytes.resize(size as usize, 0xAA);
        Ok(Mutex::new(bytes))
    }

    unsafe fn free(&self, _: Memory) -> Result<()> {
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, _: &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, _: &(), _: Duration) -> Result<bool> {
        Ok(true)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }
}

fn with_range(place: (&Memory, u64), len: usize, work: impl FnOnce(&mut [u8])) -> Result<()> {
    work(&mut place.0.lock().unwrap()[place.1 as usize..][..len]);
    Ok(())
}

// SAFETY: each call touches exactly the range named.
unsafe impl Transfers<Heap> for Heap {
    unsafe fn fill(&self, _: &(), to: (&Memory, u64), len: u64, value: u8) -> Result<()> {
        with_range(to, len as usize, |bytes| bytes.fill(value))
    }

    unsafe fn upload(&self, _: &(), to: (&Memory, u64), data: &[u8]) -> Result<()> {
        with_range(to, data.len(), |bytes| bytes.copy_from_slice(data))
    }

    unsafe fn download(&self, _: &(), from: (&Memory, u64), data: &mut [u8]) -> Result<()> {
        with_range(from, data.len(), |bytes| data.copy_from_slice(bytes))
    }

    unsafe fn copy(
        &self,
        _: &(),
        to: (&Memory, u64),
        from: (&Memory, u64),
        len: u64,
    ) -> Result<()> {
        let mut data = Vec::new();
        with_range(from, len as usize, |bytes| data = bytes.to_vec())?;
        with_range(to, data.len(), |bytes| bytes.copy_from_slice(&data))
    }
}

fn main() {
    let report = Suite::new(|| Ok(Heap)).run();
    println!("{report}");
    report.assert_passed();
}

#[test]
fn the_example_runs() {
    main();
}
