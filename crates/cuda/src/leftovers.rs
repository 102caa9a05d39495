//! Gives back later what the driver has failed to take back, when the caller cannot ask again.

use crate::driver::Driver;
use crate::error::{call, invalid};
use cudarc::driver::sys::CUdeviceptr;
use parking_lot::Mutex;
use stowage_core::{ErrorKind, Result};

/// `CUDA_ERROR_INVALID_VALUE`.
const UNKNOWN_TO_THE_DRIVER: i64 = 1;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Release {
    Mapping(CUdeviceptr, usize),
    Handle(u64),
    Addresses(CUdeviceptr, usize),
    Device(CUdeviceptr),
    Pinned(CUdeviceptr),
}

impl Release {
    /// # Safety
    /// It is alive in the current context, and no work will touch it any more.
    unsafe fn run(self, driver: &Driver) -> Result<()> {
        let pages = || (driver.pages.as_ref()).ok_or_else(|| invalid("this driver maps no pages"));
        // SAFETY: the caller's promise, and each kind goes back the way it came.
        unsafe {
            match self {
                Self::Mapping(at, size) => call!(pages()?, cuMemUnmap(at, size)),
                Self::Handle(handle) => call!(pages()?, cuMemRelease(handle)),
                Self::Addresses(at, size) => call!(pages()?, cuMemAddressFree(at, size)),
                Self::Device(at) => call!(driver.calls, cuMemFree_v2(at)),
                Self::Pinned(at) => call!(driver.calls, cuMemFreeHost(at as _)),
            }
        }
    }

    /// Such a call may also wait for the whole device.
    fn is_allocation(self) -> bool {
        matches!(self, Self::Device(_) | Self::Pinned(_))
    }
}

/// Oldest first, so that a range's mappings go before its addresses.
#[derive(Debug, Default)]
pub(crate) struct Leftovers(Mutex<Vec<Release>>);

impl Leftovers {
    /// Makes the calls in order. Those that fail are kept, and the first failure is returned.
    ///
    /// # Safety
    /// Each is alive in the current context, and nothing else will use or release it.
    pub unsafe fn release(
        &self,
        driver: &Driver,
        releases: impl IntoIterator<Item = Release>,
    ) -> Result<()> {
        let is_mapping = |release: &Release| matches!(release, Release::Mapping(..));
        let (mut result, mut kept) = (Ok(()), Vec::new());
        let mut is_mapped = self.0.lock().iter().any(is_mapping);
        for release in releases {
            if is_mapped && matches!(release, Release::Addresses(..)) {
                kept.push(release);
                continue;
            }
            // SAFETY: the caller's promise, and no addresses go while a mapping is left.
            let Err(error) = (unsafe { release.run(driver) }) else {
                continue;
            };
            // An address that the driver does not know may be another allocation's by the next try.
            let is_gone =
                release.is_allocation() && error.driver_code() == Some(UNKNOWN_TO_THE_DRIVER);
            if !is_gone && error.kind() != ErrorKind::DeviceLost {
                is_mapped |= is_mapping(&release);
                kept.push(release);
            }
            result = result.and(Err(error));
        }
        if !kept.is_empty() {
            self.0.lock().extend(kept);
        }
        result
    }

    /// Tries again, with only the calls that cannot wait for the device unless it `may_wait`.
    ///
    /// # Safety
    /// The context of the leftovers is current.
    pub unsafe fn retry(&self, driver: &Driver, may_wait: bool) {
        let is_due = |release: &mut Release| may_wait || !release.is_allocation();
        let due: Vec<_> = self.0.lock().extract_if(.., is_due).collect();
        // SAFETY: the promise made when each was first released. Its failure was reported then.
        _ = unsafe { self.release(driver, due) };
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
