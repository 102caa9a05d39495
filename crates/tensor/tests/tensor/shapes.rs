use crate::{global, host, on, refused, texture};
use stowage_core::ErrorKind::{InvalidInput, TooLarge, Unsupported};
use stowage_mock::Mock;
use stowage_tensor::{DType, Scope, TensorDesc};

#[test]
fn sizes_follow_bits_and_lanes() {
    let size = |shape: &[u64], dtype| global(shape, dtype).size();
    assert_eq!(size(&[], DType::F64), 8);
    assert_eq!(size(&[3, 5], DType::BF16), 30);
    assert_eq!(size(&[3, 5], DType::F8_E5M2), 15);
    assert_eq!(size(&[3, 5], DType::I4), 8);
    assert_eq!(size(&[5], DType::new(2, 32, 3).unwrap()), 60);
    assert_eq!(size(&[u64::MAX, u64::MAX, 0], DType::F32), 0);
    refused(DType::new(99, 8, 1), InvalidInput, "99");
    refused(DType::new(2, 32, 0), InvalidInput, "lanes");
    refused(
        DType::new(10, 16, 1),
        InvalidInput,
        "float8_e4m3fn has 8 bits",
    );
}

#[test]
fn scalars_and_empty_tensors_work() {
    let (tensors, stream) = host();
    for desc in [global(&[3, 0], DType::F32), texture(&[0, 7, 4])] {
        let mut empty = tensors.allocate(&desc).unwrap();
        empty.write::<f32>(&stream, &[]).unwrap();
        assert_eq!(empty.with_slice(|all: &mut [f32]| all.len()).unwrap(), 0);
    }
    assert_eq!(tensors.pool().stats().driver_calls, 0);
    let scalar = crate::counting(&tensors, &stream, &global(&[], DType::F32));
    assert_eq!(crate::floats(&scalar, &stream), [0.0]);
}

#[test]
fn overflow_is_an_error_that_reaches_no_driver() {
    let (tensors, _) = host();
    for shape in [&[u64::MAX][..], &[1 << 32, 1 << 32], &[1 << 31, 1 << 31]] {
        let desc = TensorDesc::new(shape, DType::F32, Scope::Global);
        refused(desc, TooLarge, "overflows");
    }
    for (size, hint) in [
        (u64::MAX, DType::U8),
        (u64::MAX, DType::F32),
        (u64::MAX - 254, DType::I4),
    ] {
        refused(tensors.allocate_bytes(size, 1, hint), TooLarge, "");
    }
    refused(
        tensors.allocate_bytes(8, 1 << 63, DType::U8),
        InvalidInput,
        "alignment",
    );
    assert_eq!(
        (tensors.pool().stats().driver_calls, tensors.used_bytes()),
        (0, 0)
    );
    tensors.allocate_bytes(1024, 1, DType::U8).unwrap();
}

#[test]
fn bytes_shapes_and_padding_count_together() {
    let (tensors, _) = host();
    let bytes = tensors.allocate_bytes(10, 4096, DType::F32).unwrap();
    assert_eq!(bytes.desc().shape(), [3]);
    assert_eq!(bytes.buffer().unwrap().device_address().unwrap() % 4096, 0);
    let _shaped = tensors.allocate(&global(&[5, 5], DType::F32)).unwrap();
    let _padded = tensors.allocate(&texture(&[3, 5, 4])).unwrap();
    assert_eq!(tensors.used_bytes(), 12 + 100 + 3 * 128);
}

#[test]
fn each_scope_splits_the_axes_at_its_separator() {
    let sides = |shape: &[u64], name: &str| {
        let desc = TensorDesc::new(shape, DType::F16, name.parse().unwrap());
        desc.unwrap()
            .image()
            .map(|image| (image.height, image.width))
    };
    let shape = [2, 3, 5, 7, 4];
    assert_eq!(sides(&shape, "global.texture"), Some((30, 7)));
    assert_eq!(sides(&shape, "global.texture-weight"), Some((2, 105)));
    assert_eq!(sides(&shape, "global.texture-nhwc"), Some((6, 35)));
    assert_eq!(sides(&[2, 3, 4], "global.texture-nhwc"), Some((2, 3)));
    assert_eq!((sides(&shape, "global"), sides(&shape, "")), (None, None));
}

#[test]
fn a_bad_texture_says_what_is_wrong() {
    let desc = |shape: &[u64], dtype| TensorDesc::new(shape, dtype, Scope::TextureNhwc);
    refused(
        desc(&[2, 2, 3], DType::F32),
        InvalidInput,
        "last axis must be 4",
    );
    refused(desc(&[], DType::F32), InvalidInput, "last axis must be 4");
    refused(desc(&[2, 4], DType::F32), InvalidInput, "more axes");
    refused(
        desc(&[2, 2, 4], DType::I32),
        InvalidInput,
        "float16 or float32",
    );
    refused(
        "local".parse::<Scope>(),
        InvalidInput,
        "the scopes are global,",
    );
    refused(
        host().0.allocate(&texture(&[1, 1 << 20, 4])),
        TooLarge,
        "65536 x 65536",
    );
    let (plain, _) = on(&Mock::new(0, 1 << 30).device().unwrap());
    refused(
        plain.allocate(&texture(&[1, 1, 4])),
        Unsupported,
        "no scope global.texture",
    );
}

#[test]
fn a_texture_cannot_lie_in_a_budget_that_can_sleep() {
    let device = stowage_core::Device::new(stowage_host::Host::new(0)).unwrap();
    let Ok(budget) = device.sleepable_budget("model", 1 << 30) else {
        return assert!(device.info().paging.is_none());
    };
    let pool = stowage_pool::Policy::BFC.pool_in(&budget).unwrap();
    let made = stowage_tensor::TensorAllocator::new(&pool).allocate(&crate::texture(&[4, 4, 4]));
    refused(made, stowage_core::ErrorKind::Unsupported, "can sleep");
}
