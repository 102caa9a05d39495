//! Blocks of one size with small ids, for kernels that take block tables.

use crate::front::{Pool, Request, allocate_slow};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use stowage_core::internal::{DeviceCore, Parent};
use stowage_core::{Block, Buffer, Error, ErrorKind, Lock, Mark, Result, Size, Stream, StreamId};

/// Hands out blocks of one size, each with a small id. It works on every backend, from any thread.
///
/// Blocks lie in *slabs*, which are buffers of a [`Pool`]. Block `id` is number
/// `id % blocks_per_slab` of slab `id / blocks_per_slab`. A slab is allocated when no block is
/// free, and goes back to the pool with its last block.
pub struct BlockPool {
    pool: Pool,
    stream: Stream,
    name: Option<String>,
    options: Request<'static>,
    block_size: u64,
    blocks_per_slab: u32,
    slabs: Arc<Lock<Slabs>>,
}

#[derive(Default)]
struct Slabs {
    /// By number, of the slabs that have any free block.
    free: BTreeMap<u32, Free>,
    /// The numbers of slabs that have gone, which are used again with their ids.
    unused_numbers: BTreeSet<u32>,
    numbers_made: u32,
}

struct Slab {
    whole: Buffer,
    number: u32,
    block_size: u64,
    blocks: u32,
    all: Arc<Lock<Slabs>>,
}

struct Free {
    slab: Weak<Slab>,
    /// Blocks from this index up have never been taken.
    untouched: u32,
    /// By index, each with the work of other streams than the block pool's.
    returned: BTreeMap<u32, Vec<Mark>>,
}

/// One block. Clones share it, and the last one gives it back.
#[derive(Debug, Clone)]
pub struct SlabBlock {
    id: u32,
    buffer: Arc<Buffer>,
}

impl Slabs {
    /// Takes the free block with the lowest id. The caller drops its slab outside the lock.
    fn pop(&mut self) -> Option<(Arc<Slab>, u32, Vec<Mark>)> {
        loop {
            let mut entry = self.free.first_entry()?;
            let free = entry.get_mut();
            // Without a slab, another thread is dropping its last block.
            let Some(slab) = free.slab.upgrade() else {
                entry.remove();
                continue;
            };
            let (index, marks) = free.returned.pop_first().unwrap_or_else(|| {
                free.untouched += 1;
                (free.untouched - 1, Vec::new())
            });
            if free.returned.is_empty() && free.untouched == slab.blocks {
                entry.remove();
            }
            return Some((slab, index, marks));
        }
    }
}

impl Slab {
    fn free_from(self: &Arc<Self>, untouched: u32) -> Free {
        Free {
            slab: Arc::downgrade(self),
            untouched,
            returned: BTreeMap::new(),
        }
    }

    fn put_back(self: &Arc<Self>, index: u32, marks: Vec<Mark>) {
        let free = &mut self.all.lock().free;
        let own = (free.entry(self.number)).or_insert_with(|| self.free_from(self.blocks));
        own.returned.insert(index, marks);
    }
}

impl Parent for Slab {
    fn take_back(self: Arc<Self>, block: &Block, streams: Vec<StreamId>) {
        let index = (block.offset() - self.whole.offset()) / self.block_size;
        self.put_back(index as u32, self.whole.absorb_and_mark(streams));
        // A request for a slab may be waiting, which this block can spare.
        (self.whole.device()).inspect(|device| DeviceCore::of(device).connection.note_progress());
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        let all = &mut *self.all.lock();
        all.free.remove(&self.number);
        all.unused_numbers.insert(self.number);
    }
}

impl Pool {
    /// Makes a block pool, which holds nothing yet. The request is that of one block: its size, a
    /// multiple of the device's alignment, and its stream, name, retry and timeout.
    pub fn blocks<'a>(
        &self,
        block: impl Into<Request<'a>>,
        blocks_per_slab: u32,
    ) -> Result<BlockPool> {
        let (block, alignment): (Request<'_>, _) = (block.into(), self.shared.alignment);
        self.check_is_plain(&block, "a block")?;
        if block.size == 0 || !block.size.is_multiple_of(alignment) || blocks_per_slab == 0 {
            return Err(Error::invalid(format!(
                "a slab has at least one block, of a multiple of {alignment} bytes, not {blocks_per_slab} of {}",
                block.size
            )));
        }
        let slab_size = block.size.saturating_mul(blocks_per_slab.into());
        self.shared.account().check_can_fit(slab_size)?;
        let stream = block
            .stream
            .cloned()
            .map_or_else(|| self.device().default_stream(), Ok)?;
        stream.checked_order_on(self.device())?;
        Ok(BlockPool {
            pool: self.clone(),
            stream,
            name: block.name.map(Into::into),
            options: block.options(),
            block_size: block.size,
            blocks_per_slab,
            slabs: Arc::default(),
        })
    }

    /// Refuses the options that only a pool's own buffers have.
    pub(super) fn check_is_plain(&self, request: &Request<'_>, what: &str) -> Result<()> {
        let is_aligned =
            request.alignment.is_power_of_two() && request.alignment <= self.shared.alignment;
        let unzeroed = if request.zeroed {
            ", and cannot be zeroed by request"
        } else {
            ""
        };
        match is_aligned
            && !request.zeroed
            && request.space.is_none_or(|space| space == self.space())
        {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "{what} has its pool's space and its device's alignment{unzeroed}"
            ))),
        }
    }
}

impl BlockPool {
    /// Takes `count` blocks, or none. The lowest free ids come first, so that the last slabs empty
    /// as load falls. A slab is waited for, and refused, as any request to the pool is. Blocks that
    /// evictors or other threads give back meanwhile serve as well.
    pub fn take(&self, count: usize) -> Result<Vec<SlabBlock>> {
        let (account, bytes) = (
            self.pool.shared.account(),
            self.block_size.saturating_mul(count as u64),
        );
        account.core().connection.check_alive()?;
        let most = account
            .ledger
            .lowest_limit_bytes()
            .unwrap_or(u64::MAX)
            .min(account.device.info().total_memory);
        if bytes > most || count > u32::MAX as usize {
            let (size, most) = (Size(self.block_size), Size(most));
            let message = format!("{count} blocks of {size} can never fit in {most}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let blocks = RefCell::new(Vec::new());
        let take_free = || self.take_free(&mut blocks.borrow_mut(), count);
        while !take_free()? {
            match self.add_slab(&|| take_free().unwrap_or(true)) {
                // It would go with its last block, so it is kept until it has a first.
                Ok(_slab) => _ = take_free()?,
                Err(_) if take_free()? => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(blocks.into_inner())
    }

    /// Gives a block for writing. If it is shared, `block` first becomes a new one with a copy of
    /// its contents, and so with another id.
    pub fn make_mut<'a>(&self, block: &'a mut SlabBlock) -> Result<&'a mut Buffer> {
        if block.get_mut().is_none()
            && let Some(mut copy) = self.take(1)?.pop()
        {
            if let Some(target) = copy
                .get_mut()
                .filter(|_| self.pool.device().has_transfers())
            {
                target.copy_from(&self.stream, 0, block, 0, self.block_size)?;
            }
            *block = copy;
        }
        block
            .get_mut()
            .ok_or_else(|| Error::invalid("the block is shared"))
    }

    /// Adds free blocks until there are `count`, and says whether there are.
    fn take_free(&self, blocks: &mut Vec<SlabBlock>, count: usize) -> Result<bool> {
        while blocks.len() < count {
            let Some((slab, index, marks)) = self.slabs.lock().pop() else {
                return Ok(false);
            };
            if let Err(error) = self.stream.order_after_marks(&marks) {
                slab.put_back(index, marks);
                return Err(error);
            }
            let offset = u64::from(index) * self.block_size;
            blocks.push(SlabBlock {
                id: slab.number * self.blocks_per_slab + index,
                // SAFETY: the block was free and has been taken, and the slab owns the whole.
                buffer: Arc::new(unsafe {
                    slab.whole
                        .suballocate(offset, self.block_size, slab.clone())
                }),
            });
        }
        Ok(true)
    }

    fn add_slab(&self, is_unneeded: &dyn Fn() -> bool) -> Result<Arc<Slab>> {
        let size = self.block_size * u64::from(self.blocks_per_slab);
        let mut request = (self.options.size(size).stream(&self.stream)).long_lived(true);
        request.name = self.name.as_deref();
        let whole = allocate_slow(&self.pool.shared, &request, is_unneeded)?;
        let slabs = &mut *self.slabs.lock();
        let number = slabs
            .unused_numbers
            .pop_first()
            .unwrap_or(slabs.numbers_made);
        if (u64::from(number) + 1) * u64::from(self.blocks_per_slab) > u32::MAX.into() {
            let message = "a block pool has fewer than 2^32 blocks";
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        slabs.numbers_made = slabs.numbers_made.max(number + 1);
        let slab = Arc::new(Slab {
            whole,
            number,
            block_size: self.block_size,
            blocks: self.blocks_per_slab,
            all: self.slabs.clone(),
        });
        slabs.free.insert(number, slab.free_from(0));
        Ok(slab)
    }
}

impl SlabBlock {
    /// The number that stands for it in a block table. No other live block of its pool has it.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Gives it for writing, unless it is shared.
    pub fn get_mut(&mut self) -> Option<&mut Buffer> {
        Arc::get_mut(&mut self.buffer)
    }
}

impl Deref for SlabBlock {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl fmt::Debug for BlockPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "BlockPool({} x {})",
            self.blocks_per_slab,
            Size(self.block_size)
        )
    }
}
