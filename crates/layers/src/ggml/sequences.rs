//! llama's calls on sequences: removing one gives its memory back, and restoring one can fail.

use super::growing::{self, CONTEXT, LOST_A_WRITE, Shared};
use super::library::{self as real, Batch};
use super::tensor::Handle;
use crate::guard::guarded;

/// In llama's calls: every sequence, or every position.
const ALL: i32 = -1;

/// While it lives, the tensors that this thread uses learn that they are of its context.
struct Within(Handle);

impl Within {
    fn enter(context: Handle) -> Self {
        Self(CONTEXT.replace(context))
    }
}

impl Drop for Within {
    fn drop(&mut self) {
        CONTEXT.set(self.0);
    }
}

fn tensors_of(memory: Handle) -> Vec<Shared> {
    let mut all = growing::all();
    all.retain(|tensor| {
        let tensor = tensor.lock();
        // SAFETY: a context's tensors forget it as it is freed, which waits for this lock.
        !tensor.context.is_null() && unsafe { real::llama_get_memory(tensor.context) } == memory
    });
    all
}

/// Whether no sequence has a cell. A model with a second kind of memory answers only for one.
///
/// # Safety
/// The memory is the context's, and both are valid.
unsafe fn is_surely_empty(context: Handle, memory: Handle) -> bool {
    // SAFETY: the caller's promise. A cache of one stream takes every sequence's number.
    unsafe {
        let model = real::llama_get_model(context);
        let mut sequences = 0..real::llama_max_parallel_sequences() as i32;
        !real::llama_model_is_hybrid(model)
            && real::llama_model_n_swa(model) == 0
            && sequences.all(|sequence| real::llama_memory_seq_pos_max(memory, sequence) < 0)
    }
}

/// Gives back the memory of a sequence that has just lost all its cells.
///
/// # Safety
/// The memory is valid, and this thread may use its context.
unsafe fn give_back(memory: Handle, sequence: i32) {
    let tensors = tensors_of(memory);
    let Some((context, streams)) = tensors.first().map(|first| {
        let first = first.lock();
        (first.context, first.streams.len())
    }) else {
        return;
    };
    // SAFETY: the caller's promise.
    unsafe {
        if streams == 1 && sequence >= 0 && !is_surely_empty(context, memory) {
            return;
        }
        real::llama_synchronize(context);
    }
    for tensor in tensors {
        let tensor = &mut *tensor.lock();
        let bytes = match usize::try_from(sequence) {
            Ok(stream) if streams > 1 => tensor.bytes_of_stream(stream),
            _ => 0..tensor.size,
        };
        if !tensor.has_pending_copy {
            tensor.discard(&bytes);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_decode(context: Handle, batch: Batch) -> i32 {
    let _within = Within::enter(context);
    // SAFETY: the program's own arguments.
    unsafe { real::llama_decode(context, batch) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_memory_seq_rm(
    memory: Handle,
    sequence: i32,
    from: i32,
    to: i32,
) -> bool {
    // SAFETY: the program's own arguments.
    unsafe {
        let is_done = real::llama_memory_seq_rm(memory, sequence, from, to);
        if is_done && from <= 0 && to < 0 {
            guarded((), || give_back(memory, sequence));
        }
        is_done
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_memory_clear(memory: Handle, data: bool) {
    // SAFETY: the program's own arguments.
    unsafe {
        real::llama_memory_clear(memory, data);
        guarded((), || give_back(memory, ALL));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn llama_memory_seq_cp(
    memory: Handle,
    source: i32,
    target: i32,
    from: i32,
    to: i32,
) {
    guarded((), || {
        for tensor in tensors_of(memory) {
            let tensor = &mut *tensor.lock();
            tensor.has_pending_copy = tensor.streams.len() > 1;
        }
    });
    // SAFETY: the program's own arguments.
    unsafe { real::llama_memory_seq_cp(memory, source, target, from, to) }
}

/// Runs a restore. If part of it found no memory, it fails as llama's own do, with the sequence
/// removed. No other sequence has lost anything then.
///
/// # Safety
/// The context is valid, and this thread may use it.
unsafe fn restore<T: Default>(context: Handle, sequence: i32, load: impl FnOnce() -> T) -> T {
    let _within = Within::enter(context);
    LOST_A_WRITE.set(false);
    let result = load();
    if !LOST_A_WRITE.take() {
        return result;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let memory = real::llama_get_memory(context);
        llama_memory_seq_rm(memory, sequence, ALL, ALL);
        guarded((), || {
            for tensor in tensors_of(memory) {
                if let [only] = &mut tensor.lock().streams[..] {
                    only.is_spoiled = false;
                }
            }
        });
    }
    T::default()
}

macro_rules! restores {
    ($($name:ident($context:ident $(, $argument:ident: $kind:ty)*) -> $result:ty, of $sequence:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($context: Handle $(, $argument: $kind)*) -> $result {
            // SAFETY: the program's own arguments.
            unsafe { restore($context, $sequence, || real::$name($context $(, $argument)*)) }
        }
    )*};
}

restores! {
    llama_state_set_data(context, data: Handle, size: usize) -> usize, of ALL;
    llama_state_load_file(context, path: Handle, tokens: Handle, room: usize, count: Handle) -> bool, of ALL;
    llama_state_seq_set_data(context, data: Handle, size: usize, sequence: i32) -> usize, of sequence;
    llama_state_seq_set_data_ext(context, data: Handle, size: usize, sequence: i32, flags: u32) -> usize, of sequence;
    llama_state_seq_load_file(context, path: Handle, sequence: i32, tokens: Handle, room: usize, count: Handle) -> usize, of sequence;
}
