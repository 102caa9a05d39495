//! NumPy's `PyDataMem_Handler`. It takes the place of the default one, and passes on to that the
//! arrays which it made earlier.

use crate::status::call;
use crate::{StowageDevice, scope};
use std::ffi::c_void;
use std::ptr;
use stowage::{Buffer, Request};

type Memory = *mut c_void;

/// From this size, glibc's `calloc` always takes fresh pages. Smaller arrays come and go too often
/// to pay for new pages each time.
const SMALLEST_DISCARDED: usize = 32 << 20;

#[repr(C)]
pub struct Handler {
    name: [u8; 127],
    version: u8,
    context: *const c_void,
    malloc: unsafe extern "C" fn(*const c_void, usize) -> Memory,
    calloc: unsafe extern "C" fn(*const c_void, usize, usize) -> Memory,
    realloc: unsafe extern "C" fn(*const c_void, Memory, usize) -> Memory,
    free: unsafe extern "C" fn(*const c_void, Memory, usize),
}

struct Context {
    host: &'static StowageDevice,
    earlier: &'static Handler,
}

impl Context {
    /// # Safety
    /// The pointer is the context of a handler from `stowage_adaptor_numpy_handler`.
    unsafe fn of(pointer: *const c_void) -> &'static Self {
        // SAFETY: it was leaked there.
        unsafe { &*pointer.cast() }
    }

    /// Null is a failure, so even an empty array gets a byte.
    fn allocate(&self, size: usize, zeroed: bool) -> Memory {
        let discards = zeroed && size >= SMALLEST_DISCARDED;
        let request = Request::new(size.max(1) as u64)
            .zeroed(zeroed && !discards)
            .wait_for_threads(false);
        let mut address = 0;
        call(|| {
            let mut made = scope::apply(&self.host.source, request, |source, request| {
                source.pool.allocate(request)
            })?;
            if discards {
                zero_by_discarding(&mut made, self.host)?;
            }
            address = self.host.table.insert(made)?;
            Ok(())
        });
        ptr::with_exposed_provenance_mut(address as usize)
    }

    fn owns(&self, memory: Memory) -> bool {
        self.host.table.contains(memory.addr() as u64)
    }
}

/// Gives a new buffer's whole pages back to the system, which supplies zeros at the next touch.
fn zero_by_discarding(buffer: &mut Buffer, host: &StowageDevice) -> stowage::Result<()> {
    let (device, size) = (host.pool.device(), buffer.size());
    let (start, page) = (
        buffer.device_address().unwrap_or(0),
        device.info().region_alignment,
    );
    let head = (start.next_multiple_of(page) - start).min(size);
    let whole = (size - head) / page * page;
    #[cfg(target_os = "linux")]
    // SAFETY: the pages are private memory that only this buffer has. Locked ones are refused.
    let is_discarded = unsafe {
        let first = ptr::with_exposed_provenance_mut((start + head) as usize);
        libc::madvise(first, whole as usize, libc::MADV_DONTNEED) == 0
    };
    #[cfg(not(target_os = "linux"))]
    let is_discarded = false;
    let (stream, tail) = (
        device.default_stream()?,
        head + whole * u64::from(is_discarded),
    );
    buffer.fill_range(&stream, 0, head, 0)?;
    buffer.fill_range(&stream, tail, size - tail, 0)
}

unsafe extern "C" fn malloc(context: *const c_void, size: usize) -> Memory {
    // SAFETY: NumPy passes the handler's context.
    unsafe { Context::of(context) }.allocate(size, false)
}

unsafe extern "C" fn calloc(context: *const c_void, count: usize, size: usize) -> Memory {
    // SAFETY: as above.
    unsafe { Context::of(context) }.allocate(count.saturating_mul(size), true)
}

unsafe extern "C" fn realloc(context: *const c_void, old: Memory, size: usize) -> Memory {
    // SAFETY: as above.
    let own = unsafe { Context::of(context) };
    let Context { host, earlier } = own;
    if !old.is_null() && !own.owns(old) {
        // SAFETY: the earlier handler made it.
        return unsafe { (earlier.realloc)(earlier.context, old, size) };
    }
    let new = own.allocate(size, false);
    if !new.is_null() && !old.is_null() {
        call(|| {
            let buffer = host.table.remove(old.addr() as u64)?;
            // SAFETY: both are live host buffers of at least that size, and NumPy is using neither.
            unsafe { new.copy_from_nonoverlapping(old, size.min(buffer.size() as usize)) };
            Ok(buffer.free()?)
        });
    }
    new
}

/// NumPy's `size` can be wrong, and is only passed on.
unsafe extern "C" fn free(context: *const c_void, memory: Memory, size: usize) {
    // SAFETY: as above.
    let Context { host, earlier } = unsafe { Context::of(context) };
    call(|| {
        match host.table.remove(memory.addr() as u64) {
            Ok(buffer) => buffer.free()?,
            // SAFETY: the earlier handler made it.
            Err(_) => unsafe { (earlier.free)(earlier.context, memory, size) },
        }
        Ok(())
    });
}

/// Makes a handler that is never freed, on a host device and an earlier handler that never are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_numpy_handler(
    host: &'static StowageDevice,
    earlier: &'static Handler,
) -> *const Handler {
    const NAME: &[u8] = b"stowage";
    Box::into_raw(Box::new(Handler {
        name: std::array::from_fn(|at| NAME.get(at).copied().unwrap_or(0)),
        version: 1,
        context: Box::into_raw(Box::new(Context { host, earlier })).cast(),
        malloc,
        calloc,
        realloc,
        free,
    }))
}
