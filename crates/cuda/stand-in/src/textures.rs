//! Texture objects over pitched memory, and copies of rows.

use crate::state::*;
use crate::work::{Work, range};
use std::ffi::c_void;
use std::ops::Range;

pub const ALIGNMENT: u64 = 512;
pub const PITCH_ALIGNMENT: u64 = 32;
pub const MAX_WIDTH: u64 = 131_072;
pub const MAX_HEIGHT: u64 = 65_000;
pub const MAX_PITCH: u64 = 2_097_120;

pub struct Texture {
    context: usize,
}

/// The start of a `CUDA_RESOURCE_DESC` for pitched memory.
#[repr(C)]
struct Resource {
    kind: u32,
    address: u64,
    format: u32,
    channels: u32,
    width: u64,
    height: u64,
    pitch: u64,
}

/// Either half of `CUDA_MEMCPY2D`.
#[repr(C)]
struct End {
    origin: [u64; 2],
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: u64,
}

#[repr(C)]
struct Copy2d {
    from: End,
    to: End,
    row_bytes: u64,
    height: u64,
}

impl End {
    fn row(&self, state: &State, row: u64, len: u64) -> Outcome<Range<u64>> {
        let on_host = self.memory_type == 1;
        let start = if on_host { self.host } else { self.device };
        let right = on_host || self.memory_type == 2 && !state.memory.is_pageable(start);
        rule(right, INVALID_VALUE, "the memory is of the type named")?;
        let [x, y] = self.origin;
        rule(x + len <= self.pitch, INVALID_VALUE, "a row fits its pitch")?;
        range(start + (y + row) * self.pitch + x, len)
    }
}

entry_points! {
    fn cuTexObjectCreate(
        state,
        texture: Out<u64>,
        resource: &Resource,
        sampling: *const c_void,
        view: *const c_void,
    ) {
        let (context, device) = state.current()?;
        let &Resource { kind, address, format, channels, width, height, pitch } = resource;
        let known = kind == 3 && matches!(format, 0x10 | 0x20) && matches!(channels, 1 | 2 | 4);
        let described = known && !sampling.is_null() && view.is_null();
        rule(described, INVALID_VALUE, "pitched floats, with a sampling and no view")?;
        let aligned = address.is_multiple_of(ALIGNMENT) && pitch.is_multiple_of(PITCH_ALIGNMENT);
        rule(aligned, INVALID_VALUE, "the address and pitch are aligned")?;
        let row_bytes = width * u64::from(channels * format / 8);
        let sized = (1..=MAX_WIDTH).contains(&width) && (1..=MAX_HEIGHT).contains(&height);
        rule(sized && (row_bytes..=MAX_PITCH).contains(&pitch), INVALID_VALUE, "the sizes fit")?;
        let bytes = range(address, pitch * height)?;
        let backed = !state.memory.is_pageable(address)
            && state.memory.resolve(bytes, device).is_some();
        rule(backed, INVALID_VALUE, "the rows are memory of this device")?;
        let handle = state.unique();
        state.textures.insert(handle, Texture { context });
        texture.set(handle)
    }

    fn cuTexObjectDestroy(state, texture: u64) {
        let texture = (state.textures.remove(&texture))
            .ok_or(Fault::Violation(INVALID_VALUE, "not a live texture object"))?;
        state.owned_by_current(texture.context)
    }

    fn cuMemcpy2DAsync_v2(state, copy: &Copy2d, stream: usize) {
        for row in 0..copy.height {
            let to = copy.to.row(state, row, copy.row_bytes)?;
            let from = copy.from.row(state, row, copy.row_bytes)?;
            state.queue(stream, Work::Copy { to, from })?;
        }
        Ok(())
    }
}
