//! Devices, and the contexts that are current on each thread.

use crate::state::*;
use crate::textures;
use std::ffi::{CStr, c_char, c_int};

const NAME: &CStr = c"Stowage CUDA stand-in (not hardware)";
/// Device handles differ from ordinals, as the real ones may.
const FIRST_DEVICE: c_int = 100;

pub struct Context {
    pub device: usize,
    primary: bool,
    pub references: u64,
}

fn index(handle: c_int) -> Outcome<usize> {
    let index = handle.wrapping_sub(FIRST_DEVICE) as usize;
    rule(index < DEVICES, INVALID_DEVICE, "no such device").map(|()| index)
}

/// For the questions that PyTorch and Triton ask with an ordinal in place of a handle.
fn index_or_ordinal(device: c_int) -> Outcome<usize> {
    index(device).or_else(|_| index(device.wrapping_add(FIRST_DEVICE)))
}

fn top() -> Option<usize> {
    CONTEXT_STACK.with_borrow(|stack| stack.last().copied())
}

impl State {
    /// The thread's context and its device, which is not lost.
    pub fn current(&self) -> Outcome<(usize, usize)> {
        let found = top().and_then(|handle| Some((handle, self.contexts.get(&handle)?.device)));
        let (handle, device) = found.ok_or(Fault::Violation(
            INVALID_CONTEXT,
            "no live context is current",
        ))?;
        self.lost[device].map_or(Ok((handle, device)), |code| Err(Fault::Answer(code)))
    }

    pub fn owned_by_current(&self, context: usize) -> Outcome {
        let text = "the object is of another context than the current one";
        rule(self.current()?.0 == context, INVALID_CONTEXT, text)
    }

    fn primary(&self, device: usize) -> Option<usize> {
        let mut all = self.contexts.iter();
        all.find_map(|(&handle, one)| (one.primary && one.device == device).then_some(handle))
    }

    fn add_context(&mut self, device: usize, primary: bool) -> usize {
        let handle = self.unique() as usize;
        let context = Context {
            device,
            primary,
            references: 1,
        };
        self.contexts.insert(handle, context);
        handle
    }

    fn push(&self, context: usize) -> Outcome {
        let alive = self.contexts.contains_key(&context);
        rule(alive, INVALID_CONTEXT, "the context is not alive")?;
        CONTEXT_STACK.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    }
}

/// `CUDA_VISIBLE_DEVICES` renumbers the devices, though it hides none.
fn uuid_of(index: usize) -> [u8; 16] {
    let order = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let physical = order.split(',').nth(index).and_then(|it| it.parse().ok());
    let mut uuid = *b"stand-in device ";
    uuid[15] = physical.unwrap_or(index as u8);
    uuid
}

entry_points! {
    fn cuInit(state, flags: u32) {
        state.started = true;
        rule(flags == 0, INVALID_VALUE, "the flags are zero")
    }

    fn cuGetErrorString(_state, code: Code, text: Out<*const c_char>) {
        let known = match code {
            OUT_OF_MEMORY => c"out of memory",
            100 => c"no CUDA-capable device is detected",
            0..=999 => c"an error of the stand-in",
            _ => return text.set(std::ptr::null()).and(Err(Fault::Answer(INVALID_VALUE))),
        };
        text.set(known.as_ptr())
    }

    fn cuDriverGetVersion(_state, version: Out<c_int>) {
        version.set(13_000)
    }

    fn cuDeviceGetCount(_state, count: Out<c_int>) {
        count.set(DEVICES as c_int)
    }

    fn cuDeviceGet(_state, device: Out<c_int>, ordinal: c_int) {
        let handle = ordinal.wrapping_add(FIRST_DEVICE);
        index(handle).and_then(|_| device.set(handle))
    }

    fn cuDeviceCanAccessPeer(state, answer: Out<c_int>, device: c_int, peer: c_int) {
        answer.set(c_int::from(index(device)? != index(peer)? && !state.memory.has_no_peers))
    }

    fn cuDeviceGetName(_state, name: *mut c_char, len: c_int, device: c_int) {
        index(device)?;
        let needed = NAME.count_bytes() + 1;
        rule(!name.is_null() && len >= needed as c_int, INVALID_VALUE, "the name needs room")?;
        // SAFETY: the caller gave `len` bytes.
        unsafe { name.copy_from(NAME.as_ptr(), needed) };
        Ok(())
    }

    fn cuDeviceGetUuid(_state, uuid: Out<[u8; 16]>, device: c_int) {
        uuid.set(uuid_of(index(device)?))
    }

    fn cuDeviceGetUuid_v2(_state, uuid: Out<[u8; 16]>, device: c_int) {
        uuid.set(uuid_of(index(device)?))
    }

    fn cuDeviceGetAttribute(state, value: Out<c_int>, attribute: u32, device: c_int) {
        index_or_ordinal(device)?;
        value.set(match attribute {
            // Unified addressing, virtual memory management, its file descriptors and RDMA, and memory pools.
            41 | 102 | 103 | 110 | 115 => 1,
            // Concurrent access to managed memory.
            89 => (!state.is_wsl).into(),
            // A warp's threads, and a block's registers and shared bytes.
            10 => 32,
            12 => 1 << 16,
            97 => 48 << 10,
            14 => textures::ALIGNMENT,
            51 => textures::PITCH_ALIGNMENT,
            70 => textures::MAX_WIDTH,
            71 => textures::MAX_HEIGHT,
            72 => textures::MAX_PITCH,
            _ => 0,
        } as c_int)
    }

    fn cuDeviceTotalMem_v2(state, bytes: Out<u64>, device: c_int) {
        index(device).and_then(|_| bytes.set(state.memory.total()))
    }

    fn cuDevicePrimaryCtxRetain(state, context: Out<usize>, device: c_int) {
        let device = index(device)?;
        let Some(handle) = state.primary(device) else {
            return context.set(state.add_context(device, true));
        };
        state.contexts.entry(handle).and_modify(|one| one.references += 1);
        context.set(handle)
    }

    fn cuDevicePrimaryCtxRelease_v2(state, device: c_int) {
        let handle = (state.primary(index(device)?))
            .ok_or(Fault::Violation(INVALID_CONTEXT, "released more often than retained"))?;
        state.contexts.entry(handle).and_modify(|one| one.references -= 1);
        state.contexts.retain(|_, one| one.references != 0);
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(state, device: c_int, flags: Out<u32>, active: Out<c_int>) {
        flags.set(0).and(active.set(state.primary(index_or_ordinal(device)?).is_some().into()))
    }

    fn cuCtxCreate_v2(state, context: Out<usize>, _flags: u32, device: c_int) {
        let handle = state.add_context(index(device)?, false);
        state.push(handle).and(context.set(handle))
    }

    fn cuCtxDestroy_v2(state, context: usize) {
        let created = state.contexts.get(&context).is_some_and(|one| !one.primary);
        rule(created, INVALID_CONTEXT, "only a live, created context is destroyed")?;
        state.contexts.remove(&context);
        CONTEXT_STACK.with_borrow_mut(|stack| stack.pop_if(|top| *top == context));
        Ok(())
    }

    fn cuCtxPushCurrent_v2(state, context: usize) {
        state.push(context)
    }

    fn cuCtxPopCurrent_v2(_state, context: Option<&mut usize>) {
        let popped = (CONTEXT_STACK.with_borrow_mut(|stack| stack.pop()))
            .ok_or(Fault::Violation(INVALID_CONTEXT, "there is no context to pop"))?;
        if let Some(context) = context {
            *context = popped;
        }
        Ok(())
    }

    fn cuCtxSetCurrent(state, context: usize) {
        CONTEXT_STACK.with_borrow_mut(|stack| stack.pop());
        if context == 0 { Ok(()) } else { state.push(context) }
    }

    fn cuCtxGetCurrent(_state, context: Out<usize>) {
        context.set(top().unwrap_or(0))
    }

    fn cuCtxGetDevice(state, device: Out<c_int>) {
        device.set(FIRST_DEVICE + state.current()?.1 as c_int)
    }
}
