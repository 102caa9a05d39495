//! Structs that start with their own size, so that they can grow.

use crate::status::{Outcome, given, invalid};

/// A size above this is a field that was never set.
const LARGEST: usize = 4096;

/// The size that the caller wrote.
///
/// # Safety
/// The pointer is null, or to a struct that starts with a `size_t`.
unsafe fn size_of_callers<T>(pointer: *const T, name: &str) -> Outcome<usize> {
    // SAFETY: the caller's promise.
    let size = *given(unsafe { pointer.cast::<usize>().as_ref() }, name)?;
    if size <= size_of::<usize>() || size > LARGEST {
        return Err(invalid(format_args!(
            "`{name}->struct_size` is {size}; set it to the size of the struct"
        )));
    }
    Ok(size)
}

/// Reads the fields that the caller knows; the others are zero. One that this version does not
/// know must be zero too, since ignoring it would break a promise.
///
/// # Safety
/// The pointer is null or to as many bytes as its first field says. Any bytes are a valid `T`.
pub(crate) unsafe fn read<T>(pointer: *const T, name: &str) -> Outcome<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let size = size_of_callers(pointer, name)?;
        let (start, known) = (pointer.cast::<u8>(), size.min(size_of::<T>()));
        if (known..size).any(|at| *start.add(at) != 0) {
            return Err(invalid(format_args!(
                "`{name}` sets a field that this version of the library lacks"
            )));
        }
        let mut value: T = std::mem::zeroed();
        start.copy_to_nonoverlapping((&raw mut value).cast(), known);
        Ok(value)
    }
}

/// Writes the fields that the caller knows, and zeros in any that this version does not.
///
/// # Safety
/// The pointer is null or to as many writable bytes as its first field says.
pub(crate) unsafe fn write<T>(pointer: *mut T, name: &str, value: &T) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe {
        let size = size_of_callers(pointer, name)?;
        pointer.cast::<u8>().write_bytes(0, size);
        let known = size.min(size_of::<T>());
        (pointer.cast::<u8>()).copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), known);
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}
