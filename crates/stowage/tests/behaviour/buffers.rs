//! Ownership, arrays and bounds, on the host.

use crate::rig::{ALL, MIB};
use stowage::{Array, Backend, Buffer, ErrorKind, Policy, Request, Space};

#[test]
fn a_raw_handle_keeps_the_memory_and_its_pool_until_it_is_adopted() {
    for policy in ALL {
        let device = Backend::Host.open(0).unwrap();
        let mut buffer = policy
            .pool(&device)
            .unwrap()
            .allocate(Request::new(5).name("kept"))
            .unwrap();
        buffer.as_mut_slice().unwrap().copy_from_slice(b"hello");
        let raw = buffer.into_raw();
        device.trim().unwrap();
        // SAFETY: it is adopted once.
        let mut buffer = unsafe { Buffer::from_raw(raw) };
        assert_eq!(buffer.as_mut_slice().unwrap(), b"hello");
        buffer.free().unwrap();
        assert_eq!(device.usage(Space::Device).held_bytes, 0);
    }
}

#[test]
fn arrays_count_elements_and_check_their_bounds() {
    let device = Backend::Host.open(0).unwrap();
    let (pool, stream) = (
        Policy::BFC.pool(&device).unwrap(),
        device.default_stream().unwrap(),
    );
    let mut array = pool.allocate_array::<f32>(3).unwrap();
    array.write(&stream, 1, &[1.5, 2.5]).unwrap();
    assert_eq!((array.count(), array.size()), (3, 12));
    assert_eq!(array.as_mut_slice().unwrap()[1..], [1.5, 2.5]);
    for index in [2, u64::MAX] {
        assert_eq!(
            array
                .read(&stream, index, &mut [0.0; 2])
                .unwrap_err()
                .kind(),
            ErrorKind::InvalidInput
        );
    }
    assert!(
        pool.allocate_array::<u64>(0)
            .unwrap()
            .as_mut_slice()
            .unwrap()
            .is_empty()
    );
    assert!(Array::<u64>::new(array.into_buffer()).is_err());
}

#[test]
fn zeroing_is_done_when_asked_and_copies_cross_devices() {
    let [(first, first_stream), (second, second_stream)] = [0, 1].map(|ordinal| {
        let device = Backend::Host.open(ordinal).unwrap();
        (
            Policy::BFC.pool(&device).unwrap(),
            device.default_stream().unwrap(),
        )
    });
    first
        .allocate(9 * MIB)
        .unwrap()
        .fill(&first_stream, 7)
        .unwrap();
    let mut source = first.allocate(Request::new(9 * MIB).zeroed(true)).unwrap();
    source.write(&first_stream, 9 * MIB - 1, &[5]).unwrap();
    let mut target = second.allocate(9 * MIB).unwrap();
    target.fill(&second_stream, 1).unwrap();
    target
        .copy_from(&second_stream, 0, &source, 1, 9 * MIB - 1)
        .unwrap();
    let (zeros, end) = target
        .as_mut_slice()
        .unwrap()
        .split_at(9 * MIB as usize - 2);
    assert!(zeros.iter().all(|&byte| byte == 0) && end == [5, 1]);
}

#[test]
fn a_tiny_limit_can_be_filled_exactly() {
    for policy in ALL {
        let device = Backend::Host.open(0).unwrap();
        device.set_limit(Space::Device, Some(128 << 10)).unwrap();
        let pool = policy.pool(&device).unwrap();
        let _halves = [0; 2].map(|_| {
            pool.allocate(Request::new(64 << 10).alignment(4096))
                .unwrap()
        });
        assert_eq!(
            pool.allocate(Request::new(1).retry(false))
                .unwrap_err()
                .kind(),
            ErrorKind::OutOfMemory
        );
    }
}
