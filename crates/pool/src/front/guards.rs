//! The debug setting: guard bytes round each buffer, and poison in freed memory.

use stowage_core::internal::{DeviceCore, Native, Transfer};
use stowage_core::{Block, Error, ErrorKind, Result, Size, StreamId, Supply};

const GUARD: u8 = 0xFD;
/// All ones is NaN in every floating-point format that has one.
const POISON: u8 = 0xFF;

/// Writes the guards of a new block, and says whether it could. During a capture it cannot.
pub(super) fn write(supply: &Supply, outer: &Block, guard: u64) -> bool {
    let fill = |at| {
        run_alone(supply, outer, &[], |to| Transfer::Fill {
            to: (to, at),
            len: guard,
            value: GUARD,
        })
    };
    fill(outer.offset())
        .and_then(|()| fill(outer.offset() + outer.size() - guard))
        .is_ok()
}

/// Checks the guards of a block being freed, and poisons it.
pub(super) fn check(
    supply: &Supply,
    outer: &Block,
    guard: u64,
    streams: &[StreamId],
    name: Option<&str>,
) -> Result<()> {
    if !supply.may_release() {
        return Ok(());
    }
    let read = |at| {
        let mut bytes = vec![0; guard as usize];
        let data = &mut bytes[..];
        run_alone(supply, outer, streams, |from| Transfer::Download {
            from: (from, at),
            data,
        })?;
        Ok(bytes)
    };
    let (before, after) = (
        read(outer.offset())?,
        read(outer.offset() + outer.size() - guard)?,
    );
    run_alone(supply, outer, streams, |to| Transfer::Fill {
        to: (to, outer.offset()),
        len: outer.size(),
        value: POISON,
    })?;
    let reach = match (
        after.iter().rposition(|&byte| byte != GUARD),
        before.iter().position(|&byte| byte != GUARD),
    ) {
        (Some(last), _) => format!("{} past its end", Size(last as u64 + 1)),
        (None, Some(first)) => format!("{} before its start", Size(guard - first as u64)),
        (None, None) => return Ok(()),
    };
    let buffer = name.map_or("an unnamed buffer".into(), |name| {
        format!("the buffer {name:?}")
    });
    let (size, device) = (Size(outer.size() - 2 * guard), supply.device().info());
    Err(Error::new(
        ErrorKind::Corruption,
        format!("{buffer} of {size} on {device} was overrun: a write reached {reach}"),
    ))
}

/// Runs one transfer inside a block, after all work on the block and before any more.
fn run_alone<'a>(
    supply: &Supply,
    block: &'a Block,
    streams: &[StreamId],
    transfer: impl FnOnce(&'a Native) -> Transfer<'a>,
) -> Result<()> {
    let (device, core) = (supply.device(), DeviceCore::of(supply.device()));
    for &stream in streams.iter().chain([&block.stream()]) {
        core.timelines.finish(supply.mark(stream))?;
    }
    let stream = device.default_stream()?;
    // SAFETY: the block is this call's alone, its streams are idle, and the transfer is inside it.
    stream.enqueue(|native| unsafe {
        (core.connection.calls).transfer(native, transfer(block.region().native()))
    })?;
    stream.synchronize()
}
