//! The tensors that grow.

use super::library::{ggml_backend_tensor_memset, ggml_nbytes};
use super::tensor::{Handle, Tensor, parts_of};
use crate::meter::Refused;
use crate::vulkan::SparseBuffer;
use parking_lot::{Mutex, RwLock};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

pub type Shared = Arc<Mutex<Growing>>;

/// By the tensor's address, each with that of its cache's buffer.
static ALL: RwLock<BTreeMap<usize, (usize, Shared)>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// The `llama_context` that this thread is in a call of.
    pub static CONTEXT: Cell<Handle> = const { Cell::new(null_mut()) };
    /// Set when a write has been dropped for lack of memory.
    pub static LOST_A_WRITE: Cell<bool> = const { Cell::new(false) };
}

pub struct Growing {
    tensor: *mut Tensor,
    pub buffer: SparseBuffer,
    pub size: u64,
    pub streams: Vec<Stream>,
    /// The `llama_context` that it is of, or null before that has used it.
    pub context: Handle,
    /// llama.cpp has put off a copy between streams, whose source must stay until the next graph.
    pub has_pending_copy: bool,
}

#[derive(Clone, Default)]
pub struct Stream {
    /// It has lost a write, so no graph may read it until it is emptied.
    pub is_spoiled: bool,
    /// How many graphs in a row have needed fewer of its pages than it has.
    pub smaller_graphs: u32,
}

// SAFETY: ggml's objects belong to no thread.
unsafe impl Send for Growing {}

pub fn add(cache: Handle, growing: Growing) {
    let key = growing.tensor.addr();
    (ALL.write()).insert(key, (cache.addr(), Arc::new(Mutex::new(growing))));
}

pub fn remove(cache: Handle) -> Vec<Shared> {
    let mut all = ALL.write();
    let removed = all.extract_if(.., |_, (its, _)| *its == cache.addr());
    removed.map(|(_, (_, growing))| growing).collect()
}

pub fn of_cache(cache: Handle) -> Vec<Shared> {
    let is_of = |(its, growing): &(usize, Shared)| (*its == cache.addr()).then(|| growing.clone());
    ALL.read().values().filter_map(is_of).collect()
}

pub fn all() -> Vec<Shared> {
    ALL.read().values().map(|one| one.1.clone()).collect()
}

pub fn is_any() -> bool {
    !ALL.read().is_empty()
}

pub fn at(root: usize) -> Option<Shared> {
    ALL.read().get(&root).map(|one| one.1.clone())
}

/// The growing tensor that this is or is a view of, and where in that it starts.
///
/// # Safety
/// The tensor is valid or null.
pub unsafe fn under(tensor: *const Tensor) -> Option<(Shared, u64)> {
    // SAFETY: the caller's promise, and tensors grow only under a checked version.
    let (root, offset) =
        (is_any() && !tensor.is_null()).then(|| unsafe { Tensor::root(tensor) })?;
    Some((at(root.addr())?, offset))
}

impl Growing {
    /// # Safety
    /// The tensor lies at the start of the buffer, and outlives the result.
    pub unsafe fn new(tensor: *mut Tensor, buffer: SparseBuffer) -> Self {
        // SAFETY: the caller's promise.
        let (size, streams) = unsafe { (ggml_nbytes(tensor), (*tensor).shape[2]) };
        Self {
            tensor,
            buffer,
            size: size as u64,
            streams: vec![Stream::default(); streams.max(1) as usize],
            context: null_mut(),
            has_pending_copy: false,
        }
    }

    pub fn stream_size(&self) -> u64 {
        (self.size / self.streams.len() as u64).max(1)
    }

    pub fn bytes_of_stream(&self, stream: usize) -> Range<u64> {
        stream as u64 * self.stream_size()..(stream as u64 + 1) * self.stream_size()
    }

    fn clamped(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start.min(self.size)..bytes.end.min(self.size)
    }

    pub fn streams_of(&self, bytes: &Range<u64>) -> Range<usize> {
        parts_of(&self.clamped(bytes), self.stream_size())
    }

    pub fn pages_of(&self, bytes: &Range<u64>) -> Range<usize> {
        parts_of(&self.clamped(bytes), self.buffer.page_size())
    }

    /// The pages that have none of the tensor's other bytes.
    pub fn pages_within(&self, bytes: &Range<u64>) -> Range<usize> {
        let page = self.buffer.page_size();
        let end = match bytes.end >= self.size {
            true => self.size.div_ceil(page),
            false => bytes.end / page,
        };
        bytes.start.div_ceil(page) as usize..end as usize
    }

    /// The parts of a range that have memory, with neighbours joined.
    pub fn backed_parts(&self, bytes: &Range<u64>) -> Vec<Range<u64>> {
        let backed = self
            .pages_of(bytes)
            .filter(|&page| self.buffer.is_backed(page));
        self.parts(backed, bytes)
    }

    fn parts(&self, pages: impl Iterator<Item = usize>, within: &Range<u64>) -> Vec<Range<u64>> {
        let (mut parts, within) = (Vec::<Range<u64>>::new(), self.clamped(within));
        for page in pages.map(|page| self.buffer.bytes_of(page)) {
            let part = page.start.max(within.start)..page.end.min(within.end);
            match parts.last_mut() {
                Some(last) if last.end == part.start => last.end = part.end,
                _ => parts.push(part),
            }
        }
        parts
    }

    fn zero(&self, parts: Vec<Range<u64>>) {
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            let (offset, size) = (part.start as usize, (part.end - part.start) as usize);
            // SAFETY: the bytes are the tensor's, and have memory.
            unsafe { ggml_backend_tensor_memset(self.tensor, 0, offset, size) };
        }
    }

    /// Gives zeroed memory to those of the pages that lack it, and returns them.
    pub fn back(&mut self, pages: impl Iterator<Item = usize>) -> Result<Vec<usize>, Refused> {
        if !CONTEXT.get().is_null() {
            self.context = CONTEXT.get();
        }
        let new: Vec<_> = pages.filter(|&page| !self.buffer.is_backed(page)).collect();
        self.buffer.back(&new)?;
        self.zero(self.parts(new.iter().copied(), &(0..self.size)));
        Ok(new)
    }

    /// Backs a range for a write that has no way to fail. If the write must be dropped, says so to
    /// whoever would read it.
    pub fn back_for_write(&mut self, bytes: &Range<u64>) -> bool {
        let is_backed = self.back(self.pages_of(bytes)).is_ok();
        if !is_backed {
            LOST_A_WRITE.set(true);
            for stream in self.streams_of(bytes) {
                self.streams[stream].is_spoiled = true;
            }
        }
        is_backed
    }

    pub fn cover_holes(&mut self) -> Result<(), Refused> {
        let first = self.buffer.cover_holes()?;
        self.zero(self.parts(first.into_iter(), &(0..self.size)));
        Ok(())
    }

    /// Gives all its memory back, once no work uses it any more.
    pub fn retire(&mut self) {
        (self.size, self.context) = (0, null_mut());
        self.buffer.free_all();
    }

    /// Makes a range zeros, by giving back what pages it can.
    pub fn discard(&mut self, bytes: &Range<u64>) {
        self.buffer.release(self.pages_within(bytes));
        self.zero(self.backed_parts(bytes));
        for stream in self.streams_of(bytes) {
            let whole = self.bytes_of_stream(stream);
            if bytes.start <= whole.start && whole.end <= bytes.end {
                self.streams[stream] = Stream::default();
            }
        }
    }
}
