//! What the loader calls.

use super::next::{self, INVALID_VALUE, OUT_OF_HOST_MEMORY, SUCCESS, Status};
use super::{devices, memory};
use crate::guard::guarded;

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_NAME: u32 = 0x4241;

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    name: u32,
    room: usize,
    value: *mut u8,
    size: Option<&mut usize>,
) -> Status {
    let answer: &[u8] = match name {
        LAYER_API_VERSION => &100u32.to_ne_bytes(),
        LAYER_NAME => b"Stowage\0",
        _ => return INVALID_VALUE,
    };
    if !value.is_null() {
        if room < answer.len() {
            return INVALID_VALUE;
        }
        // SAFETY: the loader gives that much room.
        unsafe { value.copy_from_nonoverlapping(answer.as_ptr(), answer.len()) };
    }
    size.into_iter().for_each(|size| *size = answer.len());
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    count: u32,
    theirs: *const usize,
    our_count: Option<&mut u32>,
    ours: Option<&mut *const usize>,
) -> Status {
    let (Some(our_count), Some(ours), false) = (our_count, ours, theirs.is_null()) else {
        return INVALID_VALUE;
    };
    guarded(OUT_OF_HOST_MEMORY, || {
        // SAFETY: the loader's table has `count` entries.
        let mut table = unsafe { std::slice::from_raw_parts(theirs, count as usize) }.to_vec();
        // A second place in the chain would make the layer call itself.
        if next::TABLE.set(table.clone()).is_ok() {
            for (place, call) in own_calls() {
                if let Some(entry @ 1..) = table.get_mut(place) {
                    *entry = call.addr();
                }
            }
        }
        (*our_count, *ours) = (count, table.leak().as_ptr());
        SUCCESS
    })
}

fn own_calls() -> [(usize, *const ()); 11] {
    [
        (next::GET_DEVICE_INFO, devices::get_info as _),
        (next::CREATE_BUFFER, memory::create_buffer as _),
        (next::CREATE_BUFFER_WITH, memory::create_buffer_with as _),
        (next::CREATE_IMAGE, memory::create_image as _),
        (next::CREATE_IMAGE_WITH, memory::create_image_with as _),
        (next::CREATE_IMAGE_2D, memory::create_image_2d as _),
        (next::CREATE_IMAGE_3D, memory::create_image_3d as _),
        (next::CREATE_PIPE, memory::create_pipe as _),
        (next::SVM_ALLOC, memory::svm_alloc as _),
        (next::SVM_FREE, memory::svm_free as _),
        (next::ENQUEUE_SVM_FREE, memory::enqueue_svm_free as _),
    ]
}
