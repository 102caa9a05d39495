//! The exports of `include/stand_in.h`, which documents them.

use crate::memory::Kind;
use crate::state::*;
use std::ffi::{CStr, c_char, c_int};

#[unsafe(no_mangle)]
extern "C" fn stand_in_reset() {
    *STATE.lock() = State::default();
    CONTEXT_STACK.with_borrow_mut(|stack| stack.clear());
    CAPTURE_MODE.take();
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_violations() -> u64 {
    STATE.lock().violations
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_waiting_frees() -> u64 {
    STATE.lock().waiting_frees
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_uploaded_bytes() -> u64 {
    STATE.lock().uploaded_bytes
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_pinned_bytes() -> u64 {
    let state = STATE.lock();
    let extents = state.memory.extents.values();
    let pinned = extents.filter(|extent| matches!(extent.kind, Kind::Pinned { .. }));
    pinned.map(|extent| extent.size).sum()
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_objects() -> u64 {
    let state = STATE.lock();
    let (memory, streams) = (&state.memory, &state.streams);
    let objects = memory.extents.len()
        + memory.pages.reservations.len()
        + memory.pages.physical.len()
        + streams.handles.len()
        + streams.events.len()
        + streams.graphs.len()
        + state.textures.len();
    let references = state.contexts.values().map(|context| context.references);
    objects as u64 + references.sum::<u64>()
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_used_bytes(device: c_int) -> u64 {
    STATE.lock().memory.used[device as usize]
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_take_peak(device: c_int) -> u64 {
    let memory = &mut STATE.lock().memory;
    std::mem::replace(
        &mut memory.peak[device as usize],
        memory.used[device as usize],
    )
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_set_memory(bytes: u64) {
    STATE.lock().memory.total = Some(bytes);
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_be_wsl() {
    STATE.lock().is_wsl = true;
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_part_devices() {
    STATE.lock().memory.has_no_peers = true;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_calls(name: *const c_char) -> u64 {
    // SAFETY: the caller gives a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    STATE.lock().calls.get(&*name).copied().unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_fail(name: *const c_char, code: Code, skip: u64, times: u64) {
    // SAFETY: the caller gives a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    (STATE.lock().scripts).insert(name.into(), Script { code, skip, times });
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_lose(device: c_int, code: Code) {
    let mut state = STATE.lock();
    state.lost[device as usize] = Some(code);
    (state.streams.by_id).retain(|_, stream| stream.device != device as usize);
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_stall(handle: usize, stalled: c_int) {
    let mut state = STATE.lock();
    match state.any_stream(handle) {
        Ok(stream) => stream.stalled = stalled != 0,
        Err(_) => state.violate("stand_in_stall", "the handle is not alive"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_give_way(gives_way: c_int) {
    STATE.lock().pace.gives_way = gives_way != 0;
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_lag(ticks: u64) {
    STATE.lock().pace.lag = ticks;
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_tick() -> u64 {
    let pace = &mut STATE.lock().pace;
    pace.tick();
    pace.host_waits
}
