//! The contents of device memory.

use memmap2::MmapRaw;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

/// So many equal bytes.
pub type Run = (u64, u8);

pub struct Backing {
    size: u64,
    contents: Mutex<Contents>,
}

enum Contents {
    /// The value from each offset up to the next. Memory that is only filled and copied within the
    /// device stays so, and then costs the same at any size.
    Runs(BTreeMap<u64, u8>),
    Bytes(Vec<u8>),
    /// Other processes can open it.
    Shared(File, MmapRaw),
}

fn value_at(runs: &BTreeMap<u64, u8>, offset: u64) -> u8 {
    runs.range(..=offset).next_back().map_or(0, |run| *run.1)
}

fn runs_in(runs: &BTreeMap<u64, u8>, range: Range<u64>) -> Vec<Run> {
    let ends = runs.range(range.clone()).map(|run| *run.0);
    let mut start = range.start;
    let run = |end| {
        let start = std::mem::replace(&mut start, end);
        (end - start, value_at(runs, start))
    };
    let all = ends.chain([range.end]).map(run);
    all.filter(|run| run.0 != 0).collect()
}

impl Backing {
    pub fn new(size: u64) -> Arc<Self> {
        let contents = Contents::Runs(BTreeMap::new()).into();
        Arc::new(Self { size, contents })
    }

    /// Another process's memory.
    pub fn of_file(file: File) -> io::Result<Arc<Self>> {
        let map = MmapRaw::map_raw(&file)?;
        Ok(Arc::new(Self {
            size: map.len() as u64,
            contents: Contents::Shared(file, map).into(),
        }))
    }

    /// Moves the bytes into a file with no name, if they are not in one yet.
    pub fn share(&self) -> io::Result<RawFd> {
        self.start();
        let contents = &mut *self.contents.lock();
        if let Contents::Bytes(bytes) = contents {
            let mut file = tempfile::tempfile()?;
            file.write_all(bytes)?;
            let map = MmapRaw::map_raw(&file)?;
            *contents = Contents::Shared(file, map);
        }
        match contents {
            Contents::Shared(file, _) => Ok(file.as_raw_fd()),
            _ => unreachable!("it has just been shared"),
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes, which take host memory from now on.
    pub fn start(&self) -> *mut u8 {
        let contents = &mut *self.contents.lock();
        loop {
            match contents {
                Contents::Shared(_, map) => return map.as_mut_ptr(),
                Contents::Bytes(bytes) => return bytes.as_mut_ptr(),
                Contents::Runs(runs) => {
                    let (mut bytes, mut at) = (vec![0; self.size as usize], 0);
                    for (len, value) in runs_in(runs, 0..self.size) {
                        if value != 0 {
                            bytes[at..][..len as usize].fill(value);
                        }
                        at += len as usize;
                    }
                    *contents = Contents::Bytes(bytes);
                }
            }
        }
    }
}

/// Bytes that lie side by side on the host.
pub struct Part {
    /// Without one, the range is of the host's addresses.
    pub backing: Option<Arc<Backing>>,
    pub range: Range<u64>,
}

impl Part {
    pub fn bytes(&self) -> *mut [u8] {
        let (offset, len) = (self.range.start, self.range.end - self.range.start);
        let start = match &self.backing {
            Some(backing) => backing.start().wrapping_add(offset as usize),
            None => std::ptr::with_exposed_provenance_mut(offset as usize),
        };
        std::ptr::slice_from_raw_parts_mut(start, len as usize)
    }

    /// `None` if it is kept as bytes.
    pub fn runs(&self) -> Option<Vec<Run>> {
        match &*self.backing.as_ref()?.contents.lock() {
            Contents::Runs(runs) => Some(runs_in(runs, self.range.clone())),
            _ => None,
        }
    }

    /// # Safety
    /// A range of the host's addresses is writable.
    pub unsafe fn fill(&self, value: u8) {
        if let Some(backing) = &self.backing
            && let Contents::Runs(runs) = &mut *backing.contents.lock()
        {
            let after = value_at(runs, self.range.end);
            runs.extract_if(self.range.clone(), |_, _| true).count();
            runs.extend([(self.range.start, value), (self.range.end, after)]);
        } else {
            // SAFETY: the caller's promise, or the backing's own bytes.
            unsafe { (*self.bytes()).fill(value) };
        }
    }
}
