//! Weights that do not all fit on their device.

use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, given, invalid, text};
use crate::streams::Streams;
use crate::{StowageDevice, scope, sized};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use stowage::{Source, Unit, WeightFile, Weights};

/// A flag of stowage_weights_create: no unit is pinned until stowage_weights_pin.
pub const STOWAGE_WEIGHTS_UNPINNED: u64 = 1;

/// A model's read-only weights, which have a copy outside the device. As many stay on the device as
/// it has room for, and they give way to any request that needs that room.
#[derive(Debug)]
pub struct StowageWeights {
    weights: Weights,
    streams: Arc<Streams>,
}

/// A unit that stays on the device until stowage_weights_release.
#[derive(Debug)]
pub struct StowageUnit {
    _unit: Unit,
}

/// One weight, and where its copy lies.
#[repr(C)]
#[derive(Debug)]
pub struct StowageWeightPart {
    /// Its unit: 0 for the first part, and then that of the part before it or the next.
    pub unit: usize,
    /// Its bytes.
    pub size: usize,
    /// Ordinary memory, or NULL. It stays valid and unchanged until the weights are destroyed, or
    /// until stowage_weights_pin has given a copy of its unit.
    pub data: *const c_void,
    /// Otherwise the file that has it.
    pub path: *const c_char,
    /// Where it starts in that file.
    pub offset: u64,
}

/// The counters of one model's weights. Later versions may add fields at the end.
#[repr(C)]
#[derive(Debug)]
pub struct StowageWeightsStats {
    /// Set this to sizeof(StowageWeightsStats) before the call.
    pub struct_size: usize,
    /// The bytes of all units.
    pub bytes: u64,
    /// The part of those that is on the device now.
    pub resident_bytes: u64,
    /// The device memory that is held for them.
    pub held_bytes: u64,
    /// The pinned memory that is held for them.
    pub pinned_bytes: u64,
    /// The bytes copied to the device so far. A graph's uploads count once, at its capture.
    pub uploaded_bytes: u64,
}

/// The caller's memory, as `StowageWeightPart::data` describes it.
struct Borrowed(usize, usize);

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller keeps it as long as the weights may read it.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.0), self.1) }
    }
}

/// # Safety
/// The part's pointers are as it describes them.
unsafe fn source_of<'a>(
    part: &'a StowageWeightPart,
    files: &mut HashMap<&'a str, WeightFile>,
) -> Outcome<Source> {
    // SAFETY: the caller's promise.
    match (part.data.is_null(), unsafe { text(part.path, "path") }?) {
        _ if part.size == 0 => Ok(Source::memory([])),
        _ if isize::try_from(part.size).is_err() => Err(invalid("a part's size is negative")),
        (false, None) => Ok(Source::memory(Borrowed(
            part.data.expose_provenance(),
            part.size,
        ))),
        (true, Some(path)) => {
            let file = match files.entry(path) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(new) => new.insert(WeightFile::open(path)?),
            };
            Ok(file.part(part.offset, part.size as u64)?)
        }
        _ => Err(invalid("a part has either `data` or `path`")),
    }
}

/// Makes weights of `count` parts, grouped in units such as layers. They take no device memory until
/// they are used. Unless `flags` says otherwise, units in ordinary memory are copied to pinned memory
/// as far as there is room. A file that changes afterwards is an error when it is next read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_weights_create(
    device: Option<&StowageDevice>,
    name: *const c_char,
    parts: *const StowageWeightPart,
    count: usize,
    flags: u64,
    weights: Option<&mut MaybeUninit<*mut StowageWeights>>,
) -> StowageStatus {
    create(weights, "weights", || {
        let device = given(device, "device")?;
        if flags & !STOWAGE_WEIGHTS_UNPINNED != 0 {
            return Err(invalid(
                "`flags` has a flag that this version of the library lacks",
            ));
        }
        let parts = given((!parts.is_null()).then_some(parts), "parts")?;
        // SAFETY: the caller's promise.
        let (name, parts) = unsafe {
            (
                given(text(name, "name")?, "name")?,
                std::slice::from_raw_parts(parts, count),
            )
        };
        let builder = Weights::builder(&scope::source(&device.source).pool, name);
        let (mut builder, mut files) = (builder.pin(flags == 0), HashMap::new());
        for (unit, parts) in parts.chunk_by(|a, b| a.unit == b.unit).enumerate() {
            if let Some(other) = parts.iter().map(|part| part.unit).find(|&own| own != unit) {
                return Err(invalid(format_args!(
                    "the parts of unit {other} come where those of unit {unit} should"
                )));
            }
            // SAFETY: the caller's promise.
            let sources = parts
                .iter()
                .map(|part| unsafe { source_of(part, &mut files) });
            builder = builder.unit(sources.collect::<Outcome<Vec<_>>>()?);
        }
        Ok(StowageWeights {
            weights: builder.build()?,
            streams: device.streams.clone(),
        })
    })
}

/// Where the unit's part number `part` starts in it. That is a multiple of the device's alignment.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_weights_offset(
    weights: Option<&StowageWeights>,
    unit: usize,
    part: usize,
    offset: Option<&mut MaybeUninit<usize>>,
) -> StowageStatus {
    call(|| {
        let offset = given(offset, "offset")?.write(0);
        let range = given(weights, "weights")?.weights.parts_of(unit)?.get(part);
        let unknown = || invalid(format_args!("unit {unit} has no part {part}"));
        *offset = range.ok_or_else(unknown)?.start as usize;
        Ok(())
    })
}

/// Copies a unit to pinned memory, unless it is there. `*copy` is then that memory, which is read-only
/// and lasts as long as the weights. It is NULL if there is no room, and on the host.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_weights_pin(
    weights: Option<&StowageWeights>,
    unit: usize,
    copy: Option<&mut MaybeUninit<*const c_void>>,
) -> StowageStatus {
    call(|| {
        let copy = given(copy, "copy")?.write(std::ptr::null());
        let pinned = given(weights, "weights")?.weights.pin(unit)?;
        if let Some(start) = pinned.and_then(|buffer| buffer.host_address()) {
            *copy = start.as_ptr().cast();
        }
        Ok(())
    })
}

/// Gets a unit for later work on `stream`, and starts the uploads of those that are likely to follow.
/// `*address` is where it starts. With virtual memory that is the same every time. Queue the kernels
/// that read it on that stream, and then release `*held`.
///
/// If the stream is being captured, the uploads become part of the graph, and the weights keep their
/// present memory until stowage_weights_forget_graphs. No unit may be held at a launch of that graph,
/// and no other use of the weights may overlap it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_weights_acquire(
    weights: Option<&StowageWeights>,
    unit: usize,
    stream: *mut c_void,
    address: Option<&mut MaybeUninit<*const c_void>>,
    held: Option<&mut MaybeUninit<*mut StowageUnit>>,
) -> StowageStatus {
    create(held, "held", || {
        let address = given(address, "address")?.write(std::ptr::null());
        let StowageWeights { weights, streams } = given(weights, "weights")?;
        // SAFETY: the caller's promise.
        let unit = weights.acquire(unit, &unsafe { streams.get_or_default(stream) }?)?;
        let start = unit.iter().find_map(|part| part.device_address());
        *address = std::ptr::with_exposed_provenance(start.unwrap_or(0) as usize);
        Ok(StowageUnit { _unit: unit })
    })
}

/// Lets a unit leave the device, once the work that is queued on its stream has finished. It does not
/// wait. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_weights_release(held: *mut StowageUnit) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(held) }
}

/// Gives device memory back until at most `target` bytes are held, apart from what units in use and
/// graphs keep. Later passes take it again.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_weights_trim(
    weights: Option<&StowageWeights>,
    target: u64,
) -> StowageStatus {
    call(|| Ok(given(weights, "weights")?.weights.trim_to(target)?))
}

/// Says that no graph which has captured these weights will be launched again, so that they can give
/// way once more. It waits for the device.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_weights_forget_graphs(weights: Option<&StowageWeights>) -> StowageStatus {
    call(|| Ok(given(weights, "weights")?.weights.forget_graphs()?))
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_weights_stats(
    weights: Option<&StowageWeights>,
    stats: *mut StowageWeightsStats,
) -> StowageStatus {
    call(|| {
        let now = given(weights, "weights")?.weights.stats();
        let figures = StowageWeightsStats {
            struct_size: size_of::<StowageWeightsStats>(),
            bytes: now.bytes,
            resident_bytes: now.resident_bytes,
            held_bytes: now.held_bytes,
            pinned_bytes: now.pinned_bytes,
            uploaded_bytes: now.uploaded_bytes,
        };
        // SAFETY: the caller's promise.
        unsafe { sized::write(stats, "stats", &figures) }
    })
}

/// Ends the weights. Their memory goes once every unit has been released and its work has finished.
/// No part's `data` is read afterwards. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_weights_destroy(weights: *mut StowageWeights) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(weights) }
}
