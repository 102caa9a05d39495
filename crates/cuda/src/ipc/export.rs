//! Sends a buffer to another process, and keeps its memory while that has it open.

use super::wire::{self, Header, MAGIC, failure};
use crate::Cuda;
use crate::error::{call, invalid};
use crate::memory::Kind;
use crate::structures::IpcHandle;
use once_cell::race::OnceBox;
use std::collections::HashMap;
use std::io::{ErrorKind::WouldBlock, Read};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::internal::{Parent, background};
use stowage_core::{
    Block, Buffer, Error, ErrorKind, Lock, LockGuard, Result, Space, StreamId, VirtualMemory,
};

const LOOK_EVERY: Duration = Duration::from_millis(10);

/// The owner of an exported buffer. The kernel tells it when every importer has closed its end of
/// the lifeline, or has died.
struct Exported {
    whole: Buffer,
    lifeline: UnixStream,
}

/// The importers' end of each live buffer's lifeline, by the buffer's id.
fn far_ends() -> LockGuard<'static, HashMap<u64, Arc<UnixStream>>> {
    static FAR_ENDS: OnceBox<Lock<HashMap<u64, Arc<UnixStream>>>> = OnceBox::new();
    FAR_ENDS.get_or_init(Box::default).lock()
}

impl Exported {
    /// Becomes the buffer's owner, unless it has been exported before. Returns the far end.
    fn adopt(buffer: &mut Buffer) -> Result<Arc<UnixStream>> {
        if let Some(far_end) = far_ends().get(&buffer.id()) {
            return Ok(far_end.clone());
        }
        let (lifeline, far_end) = UnixStream::pair().map_err(failure)?;
        lifeline.set_nonblocking(true).map_err(failure)?;
        let (whole, far_end) = (std::mem::take(buffer), Arc::new(far_end));
        let owner = Arc::new(Self { whole, lifeline });
        // SAFETY: the owner keeps the whole, which is used for nothing else.
        *buffer = unsafe {
            owner
                .whole
                .suballocate(0, owner.whole.size(), owner.clone())
        };
        buffer.absorb_and_mark(owner.whole.streams().collect());
        far_ends().insert(buffer.id(), far_end.clone());
        Ok(far_end)
    }

    fn is_open_elsewhere(&self) -> bool {
        match (&self.lifeline).read(&mut [0]) {
            Ok(length) => length != 0,
            Err(error) => error.kind() == WouldBlock,
        }
    }
}

impl Parent for Exported {
    fn take_back(self: Arc<Self>, _: &Block, streams: Vec<StreamId>) {
        self.whole.absorb_and_mark(streams);
        let far_end = far_ends().remove(&self.whole.id());
        drop(far_end);
        if self.is_open_elsewhere() {
            background::run(LOOK_EVERY, move || {
                self.is_open_elsewhere().then_some(LOOK_EVERY)
            });
        }
    }
}

impl Cuda {
    /// Sends a buffer over a Unix socket, for another process to [`import`](Self::import_buffer). It
    /// first waits for the work that is queued on the buffer, and blocks as the socket does.
    ///
    /// Even if the buffer is dropped, its memory is neither reused nor moved until every importer
    /// has closed it or has ended. The driver shares whole pages, so send it only to a process
    /// that may see the buffer's neighbours.
    pub fn export_buffer(buffer: &mut Buffer, socket: impl AsFd) -> Result<()> {
        let (cuda, socket) = (Self::exporter_of(buffer)?.clone(), socket.as_fd());
        let (start, size) = (buffer.offset(), buffer.size());
        let mut header = Header {
            magic: MAGIC,
            size,
            offset: start,
            mapped_bytes: 0,
            handle: [0; 64],
        };
        let mut piece = None;
        match buffer.memory::<Self>() {
            Some(memory) if matches!(memory.kind, Kind::Device { .. }) => {
                let (calls, mut handle) = (cuda.ipc_calls()?, IpcHandle([0; 64]));
                // SAFETY: the pointer is to a local, and the address is of a live allocation.
                cuda.context.run(|_| unsafe {
                    call!(calls, cuIpcGetMemHandle(&mut handle, memory.address))
                })?;
                header.handle = handle.0;
            }
            _ => {
                let end = Self::export_piece(buffer, start + size - 1)?.0.end;
                let (first, _) = piece.insert(Self::export_piece(buffer, start)?);
                (header.offset, header.mapped_bytes) = (start - first.start, end - first.start);
            }
        }
        buffer.synchronize()?;
        wire::send(socket, header, Exported::adopt(buffer)?.as_fd())?;
        // One at a time, since a large buffer has more pieces than a process may have files open.
        while let Some((Range { start: from, end }, descriptor)) = piece.take() {
            wire::send(socket, end - from, descriptor.as_fd())?;
            piece = (end < start + size)
                .then(|| Self::export_piece(buffer, end))
                .transpose()?;
        }
        Ok(())
    }

    /// The piece of a buffer at an offset in its reservation: its range there, and a descriptor.
    #[doc(hidden)]
    pub fn export_piece(buffer: &Buffer, offset: u64) -> Result<(Range<u64>, OwnedFd)> {
        let cuda = Self::exporter_of(buffer)?;
        let exported = buffer.region().and_then(|region| {
            region.with_piece_at(offset, |start, piece| {
                // SAFETY: the piece is of the buffer's device, whose executor this is.
                Ok((start..start + piece.size(), unsafe { cuda.export(piece) }?))
            })
        });
        exported.unwrap_or_else(|| Err(invalid(format!("{buffer:?} has no mapped memory there"))))
    }

    fn exporter_of(buffer: &Buffer) -> Result<&Self> {
        let cuda = buffer.device().and_then(|device| device.executor::<Self>());
        let (Some(cuda), Some(region), Some(Space::Device)) =
            (cuda, buffer.region(), buffer.space())
        else {
            return Err(invalid(format!(
                "{buffer:?} is not a CUDA device's own memory"
            )));
        };
        if region.account.ledger.can_sleep() {
            let message = "memory that another process has open must stay where it is, so a buffer of a budget that can sleep cannot be sent there";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(cuda)
    }
}
