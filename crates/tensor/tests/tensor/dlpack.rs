use crate::{counting, global, host, on, refused, texture};
use stowage_core::{Device, ErrorKind};
use stowage_tensor::{DType, View};

/// `DLManagedTensorVersioned`, as a consumer declares it.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: usize,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    data: *const f32,
    device: [i32; 2],
    ndim: i32,
    dtype: [u8; 4],
    shape: *const [i64; 3],
    strides: *const [i64; 3],
    byte_offset: u64,
}

#[test]
fn a_consumer_reads_a_padded_view_by_its_strides_and_frees_it() {
    let (tensors, stream) = host();
    let whole = counting(&tensors, &stream, &global(&[128], DType::F32));
    let view = whole.view_with(&texture(&[2, 3, 4]), View::new().offset(64).padded(true));
    // SAFETY: nothing else uses the memory, and the pointers are as DLPack describes them.
    unsafe {
        let raw = view
            .unwrap()
            .to_dlpack()
            .unwrap()
            .into_raw()
            .cast::<Managed>();
        drop(whole);
        let got = &*raw;
        assert_eq!((got.version, got.device, got.ndim), ([1, 1], [1, 0], 3));
        assert_eq!(
            (got.dtype, got.flags, got.byte_offset),
            ([2, 32, 1, 0], 0, 0)
        );
        assert_eq!((*got.shape, *got.strides), ([2, 3, 4], [16, 4, 1]));
        assert_eq!(
            (*got.data.add(16 + 2 * 4), tensors.used_bytes()),
            (40.0, 512)
        );
        (got.deleter)(raw);
    }
    assert_eq!(tensors.used_bytes(), 0);
}

#[test]
fn what_dlpack_cannot_describe_is_refused() {
    let (dry, _) = on(&Device::new(stowage_host::Dry::new(0)).unwrap());
    let counted = dry.allocate(&texture(&[2, 3, 4])).unwrap();
    let endless = host()
        .0
        .allocate(&global(&[0, u64::MAX], DType::U8))
        .unwrap();
    // SAFETY: there is no consumer.
    unsafe {
        refused(counted.to_dlpack(), ErrorKind::Unsupported, "host and CUDA");
        refused(endless.to_dlpack(), ErrorKind::TooLarge, "cannot describe");
    }
}
