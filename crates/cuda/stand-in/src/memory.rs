//! Allocations, and the bytes behind an address.

use crate::backing::{Backing, Part};
use crate::pages::{PAGE, Pages};
use crate::state::*;
use crate::work::finish;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Device addresses start above any of the host's.
pub const DEVICE_BASE: u64 = 1 << 58;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device {
        context: usize,
    },
    Pinned {
        context: usize,
    },
    /// An allocation of another process.
    Imported,
    Mapping {
        handle: u64,
        accessible: [bool; DEVICES],
    },
}

/// Addresses with bytes behind them.
pub struct Extent {
    pub kind: Kind,
    pub device: usize,
    pub size: u64,
    pub backing: Arc<Backing>,
}

#[derive(Default)]
pub struct Memory {
    pub extents: BTreeMap<u64, Extent>,
    pub used: [u64; DEVICES],
    pub peak: [u64; DEVICES],
    /// The memory of each device, if it is not the usual.
    pub total: Option<u64>,
    /// Whether the first device may touch the second's allocations. It does not cover mappings.
    pub peers: [[bool; DEVICES]; DEVICES],
    pub has_no_peers: bool,
    pub pages: Pages,
    addresses_used: u64,
}

impl Memory {
    /// New addresses that have `alignment` and no more, with a gap before them.
    pub fn addresses(&mut self, size: u64, alignment: u64) -> u64 {
        let start = self.addresses_used.next_multiple_of(2 * alignment) + alignment;
        self.addresses_used = start + size;
        DEVICE_BASE + start
    }

    pub fn total(&self) -> u64 {
        self.total.unwrap_or(TOTAL_MEMORY)
    }

    pub fn charge(&mut self, device: usize, size: u64) -> Outcome {
        if size > self.total() - self.used[device] {
            return Err(Fault::Answer(OUT_OF_MEMORY));
        }
        self.used[device] += size;
        self.peak[device] = self.peak[device].max(self.used[device]);
        Ok(())
    }

    pub fn extent_at(&self, address: u64) -> Option<(u64, &Extent)> {
        let (&start, extent) = self.extents.range(..=address).next_back()?;
        (address - start < extent.size).then_some((start, extent))
    }

    pub fn is_pageable(&self, address: u64) -> bool {
        address < DEVICE_BASE && self.extent_at(address).is_none()
    }

    /// The bytes behind a range, if `device` may touch all of it. Only mappings join up.
    pub fn resolve(&self, range: Range<u64>, device: usize) -> Option<Vec<Part>> {
        let backing = None;
        if self.is_pageable(range.start) {
            return (range.start != 0).then(|| vec![Part { backing, range }]);
        }
        let (mut parts, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let (start, extent) = self.extent_at(at)?;
            let end = range.end.min(start + extent.size);
            let whole = at == range.start && end == range.end;
            let is_in_reach = extent.device == device || self.peers[device][extent.device];
            match extent.kind {
                Kind::Pinned { .. } if whole => return Some(vec![Part { backing, range }]),
                Kind::Device { .. } | Kind::Imported if whole && is_in_reach => {}
                Kind::Mapping { accessible, .. } if accessible[device] => {}
                _ => return None,
            }
            parts.push(Part {
                backing: Some(extent.backing.clone()),
                range: at - start..end - start,
            });
            at = end;
        }
        Some(parts)
    }
}

/// An allocation of over half a page takes whole pages.
fn taken(size: u64) -> u64 {
    match size > PAGE / 2 {
        true => size.saturating_add(PAGE - 1) / PAGE * PAGE,
        false => size,
    }
}

impl State {
    fn allocate(&mut self, size: u64) -> Outcome<u64> {
        let (context, device) = self.current()?;
        rule(size != 0, INVALID_VALUE, "the size is above zero")?;
        self.memory.charge(device, taken(size))?;
        let address = self.memory.addresses(size, crate::textures::ALIGNMENT);
        let extent = Extent {
            kind: Kind::Device { context },
            device,
            size,
            backing: Backing::new(size),
        };
        self.memory.extents.insert(address, extent);
        Ok(address)
    }

    pub fn free(&mut self, address: u64, kind: Kind) -> Outcome {
        let extent = self.memory.extents.get(&address);
        let text = "not a live allocation of this kind and context";
        let &Extent { size, device, .. } = (extent.filter(|extent| extent.kind == kind))
            .ok_or(Fault::Violation(INVALID_VALUE, text))?;
        self.check_idle(address..address + size)?;
        self.memory.extents.remove(&address);
        if matches!(kind, Kind::Device { .. }) {
            self.memory.used[device] -= taken(size);
        }
        Ok(())
    }
}

/// A free may wait for the whole device and its peers, but nothing may rely on that.
fn wait_and_free(state: &mut Locked, address: u64, kind: fn(usize) -> Kind) -> Outcome {
    let (context, device) = state.current()?;
    state.check_no_capture_on(device)?;
    let extent = state.memory.extents.get(&address);
    state.check_idle(address..address + extent.map_or(0, |extent| extent.size))?;
    let ends = state.unfinished(|other| other == device || state.memory.peers[other][device]);
    state.waiting_frees += u64::from(!ends.is_empty());
    finish(state, &ends)?;
    state.free(address, kind(context))
}

entry_points! {
    fn cuMemGetInfo_v2(state, free: Out<u64>, total: Out<u64>) {
        let (_, device) = state.current()?;
        let all = state.memory.total();
        free.set(all - state.memory.used[device]).and(total.set(all))
    }

    fn cuPointerGetAttribute(state, value: Out<()>, attribute: u32, address: u64) {
        let (_, extent) = state.memory.extent_at(address).ok_or(Fault::Answer(INVALID_VALUE))?;
        match attribute {
            // The kind of memory, host or device; the address for kernels; and the device's ordinal.
            2 => value.cast().set(if matches!(extent.kind, Kind::Pinned { .. }) { 1u32 } else { 2 }),
            3 => value.cast().set(address),
            9 => value.cast().set(extent.device as u32),
            _ => Err(Fault::Violation(INVALID_VALUE, "the stand-in lacks this attribute")),
        }
    }

    fn cuMemAlloc_v2(state, address: Out<u64>, size: u64) {
        state.check_capture_mode()?;
        address.set(state.allocate(size)?)
    }

    fn cuMemFree_v2(state, address: u64) {
        wait_and_free(state, address, |context| Kind::Device { context })
    }

    // These two take and give back at once: there is no pool, and no pending use is allowed.
    fn cuMemAllocAsync(state, address: Out<u64>, size: u64, stream: usize) {
        state.stream(stream)?;
        address.set(state.allocate(size)?)
    }

    fn cuMemFreeAsync(state, address: u64, stream: usize) {
        state.stream(stream)?;
        let (context, _) = state.current()?;
        state.free(address, Kind::Device { context })
    }

    fn cuMemHostAlloc(state, pointer: Out<u64>, size: u64, flags: u32) {
        let (context, device) = state.current()?;
        state.check_capture_mode()?;
        rule(size != 0 && flags < 8, INVALID_VALUE, "a size above zero, and known flags")?;
        if size > TOTAL_MEMORY {
            return Err(Fault::Answer(OUT_OF_MEMORY));
        }
        let backing = Backing::new(size + 512);
        let address = (backing.start().expose_provenance() as u64).next_multiple_of(512);
        let kind = Kind::Pinned { context };
        state.memory.extents.insert(address, Extent { kind, device, size, backing });
        pointer.set(address)
    }

    fn cuMemFreeHost(state, address: u64) {
        wait_and_free(state, address, |context| Kind::Pinned { context })
    }
}
