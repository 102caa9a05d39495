//! What goes over the socket: a header, and then the size of each piece. Each has one descriptor.

use bytemuck::{Pod, Zeroable};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use stowage_core::{Error, ErrorKind, Result};

pub const MAGIC: [u8; 8] = *b"STOWIPC1";

/// Its descriptor is the lifeline: the exporter keeps the memory while any copy of that is open.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    pub magic: [u8; 8],
    pub size: u64,
    /// Where the buffer starts in its first piece, or in the driver's allocation.
    pub offset: u64,
    /// The bytes of the pieces that follow. With none, the buffer is in the allocation `handle`.
    pub mapped_bytes: u64,
    pub handle: [u8; 64],
}

pub fn failure(error: impl Into<io::Error>) -> Error {
    let message = format!("could not pass a buffer over the socket: {}", error.into());
    Error::new(ErrorKind::InvalidInput, message)
}

/// A Unix socket takes a message this short whole or not at all.
pub fn send(socket: BorrowedFd<'_>, value: impl Pod, descriptor: BorrowedFd<'_>) -> Result<()> {
    let (mut space, descriptors) = (
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        [descriptor],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let bytes = [IoSlice::new(bytemuck::bytes_of(&value))];
    let sent = retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL));
    sent.map(drop).map_err(failure)
}

pub fn receive<T: Pod>(socket: BorrowedFd<'_>) -> Result<(T, OwnedFd)> {
    let (mut space, mut value) = (
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        T::zeroed(),
    );
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let bytes = &mut [IoSliceMut::new(bytemuck::bytes_of_mut(&mut value))];
    let received = retry_on_intr(|| recvmsg(socket, bytes, &mut control, RecvFlags::CMSG_CLOEXEC));
    let length = received.map_err(failure)?.bytes;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    match descriptor {
        Some(descriptor) if length == size_of::<T>() => Ok((value, descriptor)),
        _ if length == 0 => Err(failure(io::Error::other("the other process has closed it"))),
        _ => Err(not_a_buffer()),
    }
}

pub fn not_a_buffer() -> Error {
    failure(io::Error::other(
        "what came is no exported buffer, or this process has too many files open",
    ))
}
