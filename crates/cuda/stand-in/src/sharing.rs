//! Memory that other devices and other processes use.

use crate::backing::Backing;
use crate::memory::{Extent, Kind};
use crate::state::*;
use crate::work::{Work, range};
use std::fs::File;

/// A `CUipcMemHandle`: the process, its descriptor of the memory's file, and the address there.
#[repr(C)]
struct Handle([u64; 8]);

impl State {
    fn device_of(&self, context: usize) -> Outcome<usize> {
        let found = self.contexts.get(&context).map(|context| context.device);
        found.ok_or(Fault::Violation(
            INVALID_CONTEXT,
            "the context is not alive",
        ))
    }
}

entry_points! {
    fn cuCtxEnablePeerAccess(state, peer: usize, flags: u32) {
        let ((_, device), peer) = (state.current()?, state.device_of(peer)?);
        rule(flags == 0 && device != peer, INVALID_VALUE, "no flags, and another device")?;
        match std::mem::replace(&mut state.memory.peers[device][peer], true) {
            true => Err(Fault::Answer(PEER_ALREADY_ENABLED)),
            false => Ok(()),
        }
    }

    fn cuMemcpyPeerAsync(state, to: u64, to_context: usize, from: u64, from_context: usize, len: u64, stream: usize) {
        let to = (range(to, len)?, state.device_of(to_context)?);
        let from = (range(from, len)?, state.device_of(from_context)?);
        state.queue(stream, Work::PeerCopy { to, from }).map(drop)
    }

    // As the real driver does, it takes any address, and gives the handle of the whole allocation.
    fn cuIpcGetMemHandle(state, handle: Out<Handle>, address: u64) {
        state.current()?;
        let found = state.memory.extent_at(address);
        let (start, extent) = (found.filter(|(_, extent)| matches!(extent.kind, Kind::Device { .. })))
            .ok_or(Fault::Violation(INVALID_VALUE, "only memory of cuMemAlloc has such a handle"))?;
        let file = extent.backing.share().map_err(|_| Fault::Answer(OUT_OF_MEMORY))?;
        handle.set(Handle([std::process::id().into(), file as u64, start, 0, 0, 0, 0, 0]))
    }

    fn cuIpcOpenMemHandle_v2(state, address: Out<u64>, handle: Handle, _flags: u32) {
        let ((_, device), Handle([process, descriptor, ..])) = (state.current()?, handle);
        rule(process != u64::from(std::process::id()), INVALID_CONTEXT, "the handle is this process's own")?;
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"));
        let backing = (file.and_then(Backing::of_file))
            .map_err(|_| Fault::Violation(INVALID_HANDLE, "the handle's memory is gone"))?;
        let size = backing.size();
        let start = state.memory.addresses(size, crate::textures::ALIGNMENT);
        state.memory.extents.insert(start, Extent { kind: Kind::Imported, device, size, backing });
        address.set(start)
    }

    fn cuIpcCloseMemHandle(state, address: u64) {
        state.current()?;
        state.free(address, Kind::Imported)
    }
}
