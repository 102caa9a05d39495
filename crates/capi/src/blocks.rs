//! The block pool, with a count of references for each id.

use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, given, invalid};
use crate::streams::Streams;
use crate::{StowageDevice, StowageRequest};
use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;
use stowage::allocator::Lock;
use stowage::{BlockPool, SlabBlock};

/// Blocks of one size with small ids, for kernels that take block tables.
#[derive(Debug)]
pub struct StowageBlocks {
    /// One element for each reference.
    live: Lock<HashMap<u32, Vec<SlabBlock>>>,
    pool: BlockPool,
    streams: Arc<Streams>,
}

impl StowageBlocks {
    fn block(&self, id: u32) -> Outcome<SlabBlock> {
        live(
            self.live
                .lock()
                .get(&id)
                .and_then(|all| all.last().cloned()),
            id,
        )
    }

    fn keep(&self, block: SlabBlock) {
        self.live.lock().entry(block.id()).or_default().push(block);
    }
}

fn live(block: Option<SlabBlock>, id: u32) -> Outcome<SlabBlock> {
    block.ok_or_else(|| invalid(format_args!("no live block has the id {id}")))
}

/// Makes a pool of blocks of `request->size` bytes, a multiple of the device's alignment. Block
/// `id` is number `id % blocks_per_slab` of slab `id / blocks_per_slab`. Slabs are buffers of the
/// device, which come and go with their blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_blocks_create(
    device: Option<&StowageDevice>,
    request: *const StowageRequest,
    blocks_per_slab: u32,
    blocks: Option<&mut MaybeUninit<*mut StowageBlocks>>,
) -> StowageStatus {
    create(blocks, "blocks", || {
        let device = given(device, "device")?;
        Ok(StowageBlocks {
            live: Lock::default(),
            // SAFETY: the caller's promise.
            pool: unsafe {
                device.with_request(request, |block| device.pool.blocks(block, blocks_per_slab))
            }?,
            streams: device.streams.clone(),
        })
    })
}

/// Takes `count` blocks, each with one reference, or none. It writes `count` ids and addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_blocks_take(
    blocks: Option<&StowageBlocks>,
    count: usize,
    ids: *mut u32,
    addresses: *mut *mut c_void,
) -> StowageStatus {
    call(|| {
        let blocks = given(blocks, "blocks")?;
        if count != 0 && (ids.is_null() || addresses.is_null()) {
            return Err(invalid("`ids` or `addresses` is null"));
        }
        for (index, block) in blocks.pool.take(count)?.into_iter().enumerate() {
            let address = block.device_address().unwrap_or(0) as usize;
            // SAFETY: the caller's promise that each has room for `count`.
            unsafe {
                ids.add(index).write(block.id());
                addresses
                    .add(index)
                    .write(std::ptr::with_exposed_provenance_mut(address));
            }
            blocks.keep(block);
        }
        Ok(())
    })
}

/// Adds a reference to a block.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_blocks_retain(blocks: Option<&StowageBlocks>, id: u32) -> StowageStatus {
    call(|| {
        given(blocks, "blocks").and_then(|blocks| blocks.block(id).map(|block| blocks.keep(block)))
    })
}

/// Drops a reference. The last one frees the block, as stowage_free does a buffer.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_blocks_release(blocks: Option<&StowageBlocks>, id: u32) -> StowageStatus {
    call(|| {
        let block = (given(blocks, "blocks")?.live.lock().get_mut(&id)).and_then(Vec::pop);
        live(block, id).map(drop)
    })
}

/// As stowage_use_on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_blocks_use_on(
    blocks: Option<&StowageBlocks>,
    id: u32,
    stream: *mut c_void,
) -> StowageStatus {
    call(|| {
        let blocks = given(blocks, "blocks")?;
        // SAFETY: the caller's promise.
        let stream = unsafe { blocks.streams.get_or_default(stream) }?;
        Ok(blocks.block(id)?.use_on(&stream)?)
    })
}

/// Frees the pool and all its blocks. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_blocks_destroy(blocks: *mut StowageBlocks) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(blocks) }
}
