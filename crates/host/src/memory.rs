//! Pages from the operating system.

use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::ptr::NonNull;
use stowage_core::{Error, ErrorKind, Result, Size};

pub(crate) const HUGE_PAGE: u64 = 2 << 20;

/// An anonymous mapping of the host.
#[derive(Debug)]
pub struct HostMemory {
    mapping: MmapRaw,
    /// The bytes skipped to reach a huge page. They are never touched, so never resident.
    skip: usize,
}

impl HostMemory {
    pub(crate) fn allocate(size: u64) -> Result<Self> {
        Self::map(size, MmapOptions::new())
    }

    pub(crate) fn map(size: u64, mut options: MmapOptions) -> Result<Self> {
        let huge = cfg!(target_os = "linux") && size >= HUGE_PAGE;
        let len = size
            .checked_add(if huge { HUGE_PAGE } else { 0 })
            .and_then(|len| usize::try_from(len).ok());
        let len = len.ok_or_else(|| refusal("map", size, &io::ErrorKind::OutOfMemory.into()))?;
        let mapping = MmapRaw::from(
            options
                .len(len)
                .map_anon()
                .map_err(|error| refusal("map", size, &error))?,
        );
        let skip = if huge {
            mapping.as_ptr().align_offset(HUGE_PAGE as usize)
        } else {
            0
        };
        #[cfg(target_os = "linux")]
        if huge {
            // Only whole huge pages, or the last would make bytes resident that nobody counted. A
            // kernel without them refuses, and small pages serve.
            let _ = mapping.advise_range(
                memmap2::Advice::HugePage,
                skip,
                (size / HUGE_PAGE * HUGE_PAGE) as usize,
            );
        }
        Ok(Self { mapping, skip })
    }

    /// The first byte.
    pub fn start(&self) -> NonNull<u8> {
        // SAFETY: a mapping is not at null, and `skip` lies within it.
        unsafe { NonNull::new_unchecked(self.mapping.as_mut_ptr().add(self.skip)) }
    }

    pub(crate) fn at(&self, offset: u64) -> *mut u8 {
        self.start().as_ptr().wrapping_add(offset as usize)
    }
}

pub(crate) fn refusal(verb: &str, size: u64, error: &io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::OutOfMemory {
        ErrorKind::OutOfMemory
    } else {
        ErrorKind::Driver
    };
    Error::new(
        kind,
        format!("the system could not {verb} {}: {error}", Size(size)),
    )
}

/// The system's page size and its physical memory.
#[cfg(unix)]
pub(crate) fn page_size_and_total() -> (u64, u64) {
    // SAFETY: `sysconf` only reads.
    let [page, pages] =
        [libc::_SC_PAGESIZE, libc::_SC_PHYS_PAGES].map(|name| unsafe { libc::sysconf(name) });
    (page as u64, (page as u64).saturating_mul(pages as u64))
}

/// The system's page size and its physical memory.
#[cfg(not(unix))]
pub(crate) fn page_size_and_total() -> (u64, u64) {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    (4096, system.total_memory())
}
