//! The settings string. The program's tests cover the environment variables.

use crate::rig::{GIB, MIB};
use std::time::Duration;
use stowage::{Platform, PlatformBuilder, Space};
use stowage_mock::Mock;

fn mocks(settings: &str) -> PlatformBuilder {
    Platform::builder()
        .ignore_environment()
        .executor(Mock::new(0, 10 * GIB))
        .executor(Mock::new(1, 10 * GIB))
        .settings(settings)
}

fn limits(builder: PlatformBuilder) -> [Option<u64>; 2] {
    let platform = builder.build().unwrap();
    [0, 1].map(|ordinal| platform.device(ordinal).unwrap().usage(Space::Device).limit)
}

#[test]
fn the_most_specific_entry_of_the_latest_source_counts() {
    assert_eq!(limits(mocks("")), [None, None]);
    assert_eq!(
        limits(mocks(" LIMIT.1 = 6gib ; limit=80%,")),
        [Some(8 * GIB), Some(6 * GIB)]
    );
    assert_eq!(
        limits(mocks(
            "limit.mock:0=none,limit.mock=2GiB,limit=1GiB,limit.cuda:7=3GiB"
        )),
        [None, Some(2 * GIB)]
    );
    assert_eq!(
        limits(mocks("limit.1=1GiB").settings("limit=2GiB").limit(0, MIB)),
        [Some(MIB), Some(2 * GIB)]
    );
}

#[test]
fn pools_and_their_options_are_chosen_by_name() {
    let platform = mocks("preallocate.0=1%,pool.1=Free_List,retry_timeout=250ms,pinned_limit=1MiB")
        .build()
        .unwrap();
    let pools = [0, 1].map(|ordinal| platform.pool(ordinal).unwrap());
    assert_eq!(
        pools.map(|pool| (pool.name(), pool.held_bytes() / MIB)),
        [("bfc", 102), ("free-list", 0)]
    );
    assert_eq!(
        (
            pools[0].device().retry_timeout(),
            pools[0].device().usage(Space::Pinned).limit
        ),
        (Duration::from_millis(250), Some(MIB))
    );
    assert_eq!(
        mocks("preallocate=1GiB")
            .settings("pool=direct")
            .build()
            .unwrap()
            .pool(0)
            .unwrap()
            .held_bytes(),
        0
    );
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    for (settings, cause) in [
        ("limt=6GiB", "no key \"limt\"; the keys are limit,"),
        ("6GiB", "write key=value"),
        ("limit=", "is not a size"),
        ("limit=6GiBs", "the units are"),
        ("limit=-1", "negative"),
        ("limit=0", "write none"),
        ("limit=101%", "percentage"),
        ("limit=nan%", "percentage"),
        ("limit.cdua=1GiB", "no backend \"cdua\""),
        ("limit.1x=1GiB", "not an ordinal"),
        ("pool=best", "the pools are direct,"),
        ("debug=maybe", "neither true nor false"),
        ("retry_timeout=5", "is not a time"),
        ("record_last=10", "give record=FILE"),
        ("limit=1GiB,limit=2GiB", "given twice"),
        ("preallocate=1GiB,pool=direct", "for the bfc pool"),
    ] {
        let message = mocks(settings).build().unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains(settings.rsplit(',').next().unwrap()),
            "{message}"
        );
    }
}
