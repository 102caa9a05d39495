//! Virtual memory management.

use crate::backing::Backing;
use crate::memory::{Extent, Kind, Memory};
use crate::state::*;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::fd::{IntoRawFd, RawFd};
use std::sync::Arc;

pub const PAGE: u64 = 2 << 20;
const RDMA_CAPABLE: u32 = 1 << 8;
const ADDRESS_SPACE: u64 = 1 << 47;

#[derive(Default)]
pub struct Pages {
    /// Sizes by address.
    pub reservations: BTreeMap<u64, u64>,
    pub physical: HashMap<u64, Physical>,
}

pub struct Physical {
    device: usize,
    backing: Arc<Backing>,
    properties: Properties,
    sharing: Sharing,
    released: bool,
    mappings: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Private,
    Exportable,
    /// It counts where it was made.
    Imported,
}

/// The words of a `CUmemAllocationProp`: type, handle types, location, two of zeros, and two of flags.
type Properties = [u32; 8];
/// The words of a `CUmemAccessDesc`: location and flags.
type Access = [u32; 3];

fn device_of(properties: Option<&Properties>) -> Outcome<usize> {
    match properties {
        // The one handle type is a file descriptor.
        Some(&[1, 0 | 1, 1, device, 0, 0, 0 | RDMA_CAPABLE, 0]) if (device as usize) < DEVICES => {
            Ok(device as usize)
        }
        _ => Err(Fault::Violation(
            INVALID_VALUE,
            "not the properties of plain device memory",
        )),
    }
}

fn reopen(descriptor: RawFd) -> std::io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .open(format!("/proc/self/fd/{descriptor}"))
}

fn whole_pages(address: u64, size: u64) -> Outcome {
    let whole = (1..=ADDRESS_SPACE).contains(&size) && (address | size).is_multiple_of(PAGE);
    rule(whole, INVALID_VALUE, "addresses and sizes are whole pages")
}

impl Memory {
    fn is_unmapped(&self, address: u64, size: u64) -> bool {
        self.extent_at(address).is_none()
            && self.extents.range(address..address + size).next().is_none()
    }

    /// The starts of the mappings that make up a range exactly.
    fn mappings(&self, address: u64, size: u64) -> Outcome<Vec<u64>> {
        whole_pages(address, size)?;
        let (mut starts, mut at) = (Vec::new(), address);
        while at < address + size
            && let Some(extent) = self.extents.get(&at)
            && matches!(extent.kind, Kind::Mapping { .. })
        {
            starts.push(at);
            at += extent.size;
        }
        rule(
            at == address + size,
            INVALID_VALUE,
            "the range is whole mappings",
        )
        .map(|()| starts)
    }

    /// Changes a handle, and frees its memory once it is both released and unmapped.
    fn update(&mut self, handle: u64, change: impl FnOnce(&mut Physical)) {
        let Some(physical) = self.pages.physical.get_mut(&handle) else {
            return;
        };
        change(physical);
        if physical.released && physical.mappings == 0 {
            if physical.sharing != Sharing::Imported {
                self.used[physical.device] -= physical.backing.size();
            }
            self.pages.physical.remove(&handle);
        }
    }

    fn handle(&self, handle: u64) -> Outcome<&Physical> {
        (self.pages.physical.get(&handle).filter(|one| !one.released))
            .ok_or(Fault::Violation(INVALID_VALUE, "the handle is not alive"))
    }
}

entry_points! {
    fn cuMemGetAllocationGranularity(_state, size: Out<u64>, of: Option<&Properties>, option: u32) {
        device_of(of)?;
        rule(option < 2, INVALID_VALUE, "no such option")?;
        size.set(PAGE)
    }

    fn cuMemAddressReserve(state, address: Out<u64>, size: u64, align: u64, _hint: u64, flags: u64) {
        state.current()?;
        if size > ADDRESS_SPACE - state.memory.pages.reservations.values().sum::<u64>() {
            return Err(Fault::Answer(OUT_OF_MEMORY));
        }
        whole_pages(0, size)?;
        let valid = flags == 0 && (align == 0 || align.is_power_of_two());
        rule(valid, INVALID_VALUE, "no flags, and an alignment that is a power of two")?;
        let start = state.memory.addresses(size, align.max(PAGE));
        state.memory.pages.reservations.insert(start, size);
        address.set(start)
    }

    fn cuMemAddressFree(state, address: u64, size: u64) {
        state.current()?;
        let exact = state.memory.pages.reservations.get(&address) == Some(&size);
        rule(exact, INVALID_VALUE, "exactly what was reserved is freed")?;
        rule(state.memory.is_unmapped(address, size), INVALID_VALUE, "pages are still mapped")?;
        state.memory.pages.reservations.remove(&address);
        Ok(())
    }

    fn cuMemCreate(state, handle: Out<u64>, size: u64, of: Option<&Properties>, flags: u64) {
        state.current()?;
        state.check_capture_mode()?;
        let device = device_of(of)?;
        whole_pages(0, size).and(rule(flags == 0, INVALID_VALUE, "the flags are zero"))?;
        let asks_for_rdma = of.is_some_and(|of| of[6].to_ne_bytes()[1] != 0);
        if state.is_wsl && asks_for_rdma {
            return Err(Fault::Answer(UNKNOWN));
        }
        state.memory.charge(device, size)?;
        let (number, backing) = (state.unique(), Backing::new(size));
        let sharing = if of.is_some_and(|of| of[1] == 1) { Sharing::Exportable } else { Sharing::Private };
        let physical = Physical { device, backing, properties: of.copied().unwrap_or_default(), sharing, released: false, mappings: 0 };
        state.memory.pages.physical.insert(number, physical);
        handle.set(number)
    }

    fn cuMemExportToShareableHandle(state, descriptor: Out<RawFd>, handle: u64, kind: u32, flags: u64) {
        state.current()?;
        let physical = state.memory.handle(handle)?;
        let valid = (kind, flags) == (1, 0) && physical.sharing == Sharing::Exportable;
        rule(valid, INVALID_VALUE, "a file descriptor, as was asked for when the handle was made")?;
        let file = physical.backing.share().and_then(reopen);
        descriptor.set(file.map_err(|_| Fault::Answer(OUT_OF_MEMORY))?.into_raw_fd())
    }

    fn cuMemImportFromShareableHandle(state, handle: Out<u64>, descriptor: isize, kind: u32) {
        let (_, device) = state.current()?;
        rule(kind == 1, INVALID_VALUE, "the handle is a file descriptor")?;
        let backing = (reopen(descriptor as RawFd).and_then(Backing::of_file))
            .map_err(|_| Fault::Violation(INVALID_VALUE, "the descriptor is not of exported memory"))?;
        let physical = Physical { device, backing, properties: [1, 1, 1, device as u32, 0, 0, 0, 0], sharing: Sharing::Imported, released: false, mappings: 0 };
        let number = state.unique();
        state.memory.pages.physical.insert(number, physical);
        handle.set(number)
    }

    fn cuMemGetAllocationPropertiesFromHandle(state, properties: Out<Properties>, handle: u64) {
        properties.set(state.memory.handle(handle)?.properties)
    }

    fn cuMemRelease(state, handle: u64) {
        state.current()?;
        state.memory.handle(handle)?;
        state.memory.update(handle, |physical| physical.released = true);
        Ok(())
    }

    fn cuMemMap(state, address: u64, size: u64, offset: u64, handle: u64, flags: u64) {
        state.current()?;
        state.check_capture_mode()?;
        whole_pages(address, size)?;
        let memory = &mut state.memory;
        let physical = memory.handle(handle)?;
        let (device, backing) = (physical.device, physical.backing.clone());
        let whole = offset == 0 && flags == 0 && size == backing.size();
        rule(whole, INVALID_VALUE, "a handle is mapped whole, with no flags")?;
        let around = memory.pages.reservations.range(..=address).next_back();
        let reserved = around.is_some_and(|(start, len)| address + size <= start + len);
        let free = reserved && memory.is_unmapped(address, size);
        rule(free, INVALID_VALUE, "the range is reserved and unmapped")?;
        let kind = Kind::Mapping { handle, accessible: [false; DEVICES] };
        memory.extents.insert(address, Extent { kind, device, size, backing });
        memory.update(handle, |physical| physical.mappings += 1);
        Ok(())
    }

    fn cuMemSetAccess(state, address: u64, size: u64, access: *const Access, count: usize) {
        state.current()?;
        rule(!access.is_null() && count != 0, INVALID_VALUE, "some device gets access")?;
        // SAFETY: the caller gave `count` of them.
        let all = unsafe { std::slice::from_raw_parts(access, count) };
        let is_full = |&[kind, device, flags]: &Access| (kind, flags) == (1, 3) && (device as usize) < DEVICES;
        rule(all.iter().all(is_full), INVALID_VALUE, "each is a device, and gets access in full")?;
        for start in state.memory.mappings(address, size)? {
            if let Some(Extent { kind: Kind::Mapping { accessible, .. }, .. }) =
                state.memory.extents.get_mut(&start)
            {
                all.iter().for_each(|access| accessible[access[1] as usize] = true);
            }
        }
        Ok(())
    }

    // It waits for no work, and takes the memory from under any.
    fn cuMemUnmap(state, address: u64, size: u64) {
        let (_, device) = state.current()?;
        state.check_no_capture_on(device)?;
        let starts = state.memory.mappings(address, size)?;
        if let Err(Fault::Violation(_, rule)) = state.check_idle(address..address + size) {
            state.violate("cuMemUnmap", rule);
        }
        for start in starts {
            if let Some(Extent { kind: Kind::Mapping { handle, .. }, .. }) =
                state.memory.extents.remove(&start)
            {
                state.memory.update(handle, |physical| physical.mappings -= 1);
            }
        }
        Ok(())
    }
}
