//! An executor with one chosen flaw. Its memory is bounds-checked vectors behind locks and is never
//! mapped on the host, so no flaw can harm the test process.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use stowage_core::{
    DeviceInfo, Error, ErrorKind, Executor, Paging, Piece, Result, Space, Textures, Transfers,
    VirtualMemory,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    None,
    LargestAboveTotal,
    RoundsForEver,
    Misaligned,
    Leaks,
    FreeFails,
    FreesOnlyOnItsThread,
    SharedMemory,
    FenceAlwaysPasses,
    FenceNeverPasses,
    OrderAfterDoesNothing,
    FillsWholeWords,
    FillOvertakes,
    UploadOvertakes,
    UploadIgnoresOffset,
    DownloadIgnoresOffset,
    CopyDropsLastByte,
    CopyStopsAt16MiB,
    UnmapTakesNextPage,
    RemapWipesTheGap,
    AliasCopies,
    UnmapWipesAliases,
    AliasWaits,
    IgnoresPitch,
    RowsOverlap,
    Panics,
}

const TOTAL: u64 = 1 << 30;
const PAGE: u64 = 64 << 10;

type Page = Arc<Mutex<Vec<u8>>>;

/// A sparse vector, so that a huge reservation costs nothing.
#[derive(Clone, Default)]
struct Bytes(Arc<Mutex<std::collections::HashMap<u64, Page>>>);

impl Bytes {
    fn page(&self, at: u64) -> Page {
        let new = || Arc::new(Mutex::new(vec![0; PAGE as usize]));
        self.0.lock().entry(at / PAGE).or_insert_with(new).clone()
    }

    fn visit(&self, offset: u64, len: u64, mut visit: impl FnMut(usize, &mut [u8])) {
        let mut at = offset;
        while at < offset + len {
            let page = self.page(at);
            let mut page = page.lock();
            let count = (PAGE - at % PAGE).min(offset + len - at);
            let part = &mut page[(at % PAGE) as usize..][..count as usize];
            visit((at - offset) as usize, part);
            at += count;
        }
    }

    fn write(&self, offset: u64, data: &[u8]) {
        self.visit(offset, data.len() as u64, |done, part| {
            part.copy_from_slice(&data[done..][..part.len()]);
        });
    }

    fn read(&self, offset: u64, data: &mut [u8]) {
        self.visit(offset, data.len() as u64, |done, part| {
            data[done..][..part.len()].copy_from_slice(part);
        });
    }

    fn fill(&self, offset: u64, len: u64, value: u8) {
        self.visit(offset, len, |_, part| part.fill(value));
    }
}

#[derive(Clone)]
pub struct Memory {
    bytes: Bytes,
    address: u64,
    size: u64,
    thread: std::thread::ThreadId,
}

/// Says whether it has finished, and is called until it has.
type Work = Box<dyn FnMut() -> bool + Send>;
pub type Queue = Arc<Mutex<VecDeque<Work>>>;
pub type Flag = Arc<AtomicBool>;

/// Lets a stalled stream go on when dropped.
pub struct Release(Flag);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Work runs only when something waits for it.
pub struct Flawed {
    flaw: Flaw,
    queues: Mutex<Vec<Queue>>,
    taken: AtomicU64,
    next_address: AtomicU64,
    shared: Bytes,
}

impl Flawed {
    pub fn new(flaw: Flaw) -> Self {
        Self {
            flaw,
            queues: Mutex::default(),
            taken: 0.into(),
            next_address: (1 << 30).into(),
            shared: Bytes::default(),
        }
    }

    pub fn stall(&self, stream: &Queue) -> Result<Release> {
        let release = Release(Flag::default());
        wait_for(stream, release.0.clone());
        Ok(release)
    }

    fn memory(&self, size: u64, span: u64) -> Memory {
        let address = (self.next_address).fetch_add(span.next_multiple_of(PAGE), SeqCst);
        self.taken.fetch_add(size, SeqCst);
        Memory {
            bytes: self.pick(Flaw::SharedMemory, self.shared.clone(), Bytes::default()),
            address: address + self.pick(Flaw::Misaligned, 8, 0),
            size,
            thread: std::thread::current().id(),
        }
    }

    pub fn pick<T>(&self, flaw: Flaw, wrong: T, right: T) -> T {
        if self.flaw == flaw { wrong } else { right }
    }

    fn reached(&self, flag: &Flag, timeout: Duration) -> bool {
        let start = Instant::now();
        loop {
            for queue in self.queues.lock().iter() {
                let mut queue = queue.lock();
                while queue.pop_front_if(|work| work()).is_some() {}
            }
            if flag.load(SeqCst) || start.elapsed() >= timeout {
                return flag.load(SeqCst);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn finish(&self, stream: &Queue) -> Result<()> {
        self.reached(&self.record_fence(stream)?, Duration::MAX);
        Ok(())
    }
}

fn wait_for(stream: &Queue, flag: Flag) {
    stream.lock().push_back(Box::new(move || flag.load(SeqCst)));
}

fn queue(stream: &Queue, work: impl Fn() + Send + 'static) -> Result<()> {
    stream.lock().push_back(Box::new(move || {
        work();
        true
    }));
    Ok(())
}

// SAFETY: the flaws break this contract on purpose, but no pointer to the memory ever exists.
unsafe impl Executor for Flawed {
    type Memory = Memory;
    type Stream = Queue;
    type Fence = Flag;

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("flawed", 0, "a test device", TOTAL);
        info.largest_allocation = self.pick(Flaw::LargestAboveTotal, 2 * TOTAL, TOTAL);
        let mut paging = Paging::new(PAGE);
        paging.aliasing = true;
        info.paging = Some(paging);
        info
    }

    fn allocate(&self, size: u64, space: Space) -> Result<Memory> {
        match space {
            Space::Device => Ok(self.memory(size, size)),
            _ => Err(Error::new(ErrorKind::Unsupported, "no pinned memory")),
        }
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let elsewhere = memory.thread != std::thread::current().id();
        if self.flaw == Flaw::FreeFails || self.flaw == Flaw::FreesOnlyOnItsThread && elsewhere {
            return Err(Error::new(ErrorKind::Driver, "invalid context"));
        }
        (self.taken).fetch_sub(self.pick(Flaw::Leaks, 0, memory.size), SeqCst);
        Ok(())
    }

    fn create_stream(&self) -> Result<Queue> {
        assert_ne!(self.flaw, Flaw::Panics, "no streams today");
        let queue = Queue::default();
        self.queues.lock().push(queue.clone());
        Ok(queue)
    }

    fn record_fence(&self, stream: &Queue) -> Result<Flag> {
        let fence = Flag::default();
        let flag = fence.clone();
        queue(stream, move || flag.store(true, SeqCst)).map(|()| fence)
    }

    fn wait_fence(&self, fence: &Flag, timeout: Duration) -> Result<bool> {
        Ok(match self.flaw {
            Flaw::FenceAlwaysPasses => true,
            Flaw::FenceNeverPasses => self.reached(&Flag::default(), timeout),
            _ => self.reached(fence, timeout),
        })
    }

    fn order_after(&self, stream: &Queue, fence: &Flag) -> Result<()> {
        if self.flaw != Flaw::OrderAfterDoesNothing {
            wait_for(stream, fence.clone());
        }
        Ok(())
    }

    fn round_size(&self, size: u64, _: Space) -> u64 {
        size + self.pick(Flaw::RoundsForEver, 256, 0)
    }

    fn device_address(&self, memory: &Memory) -> Option<u64> {
        Some(memory.address)
    }

    fn free_memory(&self) -> Option<u64> {
        Some(TOTAL.saturating_sub(self.taken.load(SeqCst)))
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        Some(self)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        Some(self)
    }
}

type Place<'a> = (&'a Memory, u64);

// SAFETY: as above.
unsafe impl Transfers<Self> for Flawed {
    unsafe fn fill(&self, on: &Queue, (to, at): Place, len: u64, value: u8) -> Result<()> {
        let len = self.pick(Flaw::FillsWholeWords, len.next_multiple_of(4), len);
        let to = to.bytes.clone();
        if self.flaw == Flaw::FillOvertakes {
            to.fill(at, len, value);
            return Ok(());
        }
        queue(on, move || to.fill(at, len, value))
    }

    unsafe fn upload(&self, on: &Queue, (to, at): Place, data: &[u8]) -> Result<()> {
        if self.flaw != Flaw::UploadOvertakes {
            self.finish(on)?;
        }
        (to.bytes).write(self.pick(Flaw::UploadIgnoresOffset, at & !255, at), data);
        Ok(())
    }

    unsafe fn download(&self, on: &Queue, (from, at): Place, data: &mut [u8]) -> Result<()> {
        self.finish(on)?;
        (from.bytes).read(self.pick(Flaw::DownloadIgnoresOffset, at & !255, at), data);
        Ok(())
    }

    unsafe fn copy(&self, on: &Queue, (to, at): Place, from: Place, len: u64) -> Result<()> {
        let len = self.pick(Flaw::CopyDropsLastByte, len - 1, len);
        let len = self.pick(Flaw::CopyStopsAt16MiB, len.min(16 << 20), len);
        let (to, source, source_at) = (to.bytes.clone(), from.0.bytes.clone(), from.1);
        queue(on, move || {
            let mut data = vec![0; len as usize];
            source.read(source_at, &mut data);
            to.write(at, &data);
        })
    }
}

// SAFETY: as above.
unsafe impl VirtualMemory<Self> for Flawed {
    fn reserve(&self, size: u64) -> Result<Memory> {
        Ok(self.memory(0, size))
    }

    fn create(&self, size: u64) -> Result<Piece> {
        Ok(Piece::new(size, (Bytes::default(), AtomicU64::new(0))))
    }

    unsafe fn map(&self, pieces: &[&Piece], (to, mut offset): Place) -> Result<()> {
        if self.flaw == Flaw::AliasWaits {
            let queues = self.queues.lock().clone();
            queues.iter().try_for_each(|queue| self.finish(queue))?;
        }
        for piece in pieces {
            let (bytes, times_mapped) = piece.handle::<(Bytes, AtomicU64)>()?;
            if times_mapped.fetch_add(1, SeqCst) != 0 && self.flaw == Flaw::RemapWipesTheGap {
                to.bytes.fill(0, offset, 0);
            }
            for at in (0..piece.size()).step_by(PAGE as usize) {
                let mut page = bytes.page(at);
                if self.flaw == Flaw::AliasCopies {
                    let copy = page.lock().clone();
                    page = Arc::new(Mutex::new(copy));
                }
                to.bytes.0.lock().insert((offset + at) / PAGE, page);
            }
            offset += piece.size();
        }
        Ok(())
    }

    unsafe fn unmap(&self, piece: &Piece, (within, offset): Place) -> Result<()> {
        let size = self.pick(Flaw::UnmapTakesNextPage, piece.size() + PAGE, piece.size());
        if self.flaw == Flaw::UnmapWipesAliases {
            within.bytes.fill(offset, size, 0);
        }
        let pages = offset / PAGE..(offset + size) / PAGE;
        pages.for_each(|page| _ = within.bytes.0.lock().remove(&page));
        Ok(())
    }

    unsafe fn destroy(&self, _: Piece) -> Result<()> {
        Ok(())
    }
}
