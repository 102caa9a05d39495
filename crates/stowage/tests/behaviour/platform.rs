//! One allocator for all the devices of a platform.

use crate::rig::{GIB, KIB, MIB};
use stowage::{Backend, Dry, ErrorKind, Host, Platform, PlatformBuilder, Policy, Request, Space};
use stowage_mock::Mock;

fn hosts(ordinals: &[u32]) -> PlatformBuilder {
    ordinals.iter().fold(
        Platform::builder().ignore_environment(),
        |builder, &ordinal| builder.executor(Host::new(ordinal)),
    )
}

#[test]
fn ordinals_may_have_gaps_and_each_has_its_own_pool_and_limit() {
    let platform = hosts(&[5, 0, 2])
        .limit(2, 4 * MIB)
        .policy(5, Policy::DIRECT)
        .build()
        .unwrap();
    assert_eq!(
        (platform.name(), platform.ordinals().collect::<Vec<_>>()),
        ("host", vec![0, 2, 5])
    );
    assert_eq!(platform.pool(5).unwrap().name(), "direct");
    assert_eq!(
        platform.allocate(2, 5 * MIB).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    assert_eq!(
        platform
            .allocate(0, 5 * MIB)
            .unwrap()
            .device()
            .unwrap()
            .info()
            .ordinal,
        0
    );
    assert_eq!(platform.allocate_array::<u16>(5, 8).unwrap().size(), 16);
    assert_eq!(
        platform
            .allocate(2, Request::new(5 * MIB).space(Space::Pinned))
            .unwrap()
            .space(),
        Some(Space::Pinned)
    );
}

#[test]
fn a_wrong_ordinal_is_an_error_that_lists_the_valid_ones() {
    let platform = hosts(&[0, 2]).build().unwrap();
    let errors = [
        platform.allocate(1, 0).unwrap_err(),
        platform.stream(1).unwrap_err(),
        platform.executor::<Host>(1).unwrap_err(),
        hosts(&[0, 2, 2]).build().unwrap_err(),
        hosts(&[0, 2]).limit(1, GIB).build().unwrap_err(),
        hosts(&[0, 2]).settings("limit.1=1GiB").build().unwrap_err(),
        hosts(&[0, 2])
            .settings("limit.-1=1GiB")
            .build()
            .unwrap_err(),
    ];
    for error in errors {
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(" 0, 2"),
            "{error}"
        );
    }
}

#[test]
fn a_platform_has_devices_of_one_backend() {
    assert!(
        hosts(&[])
            .build()
            .unwrap_err()
            .to_string()
            .contains("at least one device")
    );
    assert!(
        hosts(&[0])
            .executor(Dry::new(1))
            .build()
            .unwrap_err()
            .to_string()
            .contains("dry:1 is not a host device")
    );
}

#[test]
fn each_ordinal_has_its_executor_and_one_cached_stream() {
    let platform = Platform::builder()
        .executor(Mock::new(0, GIB))
        .executor(Mock::new(1, GIB))
        .build()
        .unwrap();
    let ids = [0, 0, 1].map(|ordinal| platform.stream(ordinal).unwrap().id());
    assert!(ids[0] == ids[1] && ids[0] != ids[2]);
    let _buffer = platform.allocate(1, KIB).unwrap();
    assert_eq!(
        [0, 1].map(|ordinal| platform.executor::<Mock>(ordinal).unwrap().held_bytes() != 0),
        [false, true]
    );
    assert!(platform.executor::<Host>(0).is_err());
    assert!(
        platform.frees_asynchronously()
            && !Platform::builder()
                .backend(Backend::Host)
                .build()
                .unwrap()
                .frees_asynchronously()
    );
}
