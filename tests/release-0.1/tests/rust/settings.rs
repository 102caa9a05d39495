//! Every key of the settings string, and both variables.

use crate::{MIB, Outcome, host};
use std::process::Command;
use std::time::Duration;
use stowage::trace::Trace;
use stowage::{Backend, ErrorKind, Platform, Policy, Size, Space};

#[test]
fn limits_take_their_units_and_scopes() -> Outcome {
    let total = Backend::Host.open(0)?.info().total_memory;
    for (settings, limit) in [
        ("limit=none", None),
        ("limit=512MB", Some(512_000_000)),
        ("LIMIT=1.5GiB", Some(1536 * MIB)),
        ("limit=100%", Some(total)),
        ("limit=1M;limit.host=2M", Some(2 * MIB)),
        ("limit.0=3M,limit.host=2M", Some(3 * MIB)),
        ("limit.host:0=4096K", Some(4 * MIB)),
    ] {
        assert_eq!(
            host(settings)?.device(0)?.usage(Space::Device).limit,
            limit,
            "{settings}"
        );
    }
    assert_eq!(
        host("pinned_limit=1MiB")?
            .device(0)?
            .usage(Space::Pinned)
            .limit,
        Some(MIB)
    );
    assert_eq!(host("limit=0").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(Size(MIB).to_string().parse::<Size>()?.0, MIB);
    Ok(())
}

#[test]
fn the_pool_keys_take_effect() -> Outcome {
    let policies = [
        Policy::DIRECT,
        Policy::FREE_LIST,
        Policy::BFC,
        Policy::PAGED,
    ];
    for (policy, name) in policies
        .into_iter()
        .zip(["direct", "free-list", "bfc", "paged"])
    {
        assert_eq!((name.parse()?, policy.name()), (policy, name));
        let dry = Platform::builder()
            .ignore_environment()
            .backend(Backend::Dry);
        assert_eq!(
            dry.settings(&format!("pool={policy}"))
                .build()?
                .pool(0)?
                .name(),
            name
        );
    }
    assert_eq!(host("preallocate=8MiB")?.pool(0)?.held_bytes(), 8 * MIB);
    for settings in ["max_cached=1MiB", "max_idle=1MiB"] {
        let platform = host(settings)?;
        platform.allocate(0, 16 * MIB)?.free()?;
        assert!(platform.pool(0)?.held_bytes() <= MIB, "{settings}");
    }
    assert_eq!(
        host("retry_timeout=250ms")?.device(0)?.retry_timeout(),
        Duration::from_millis(250)
    );
    assert!(
        host("debug=true")?.allocate(0, 64)?.offset() > 0,
        "it has no guard"
    );
    Ok(())
}

#[test]
fn the_recording_keys_write_traces() -> Outcome {
    let folder = tempfile::tempdir()?;
    for (file, more) in [("all.csv", ""), ("last.csv", ",record_last=10")] {
        let path = folder.path().join(file);
        let platform = host(&format!(
            "limit=4MiB,retry_timeout=0,record={}{more}",
            path.display()
        ))?;
        let buffer = platform.allocate(0, 3 * MIB)?;
        assert!(platform.allocate(0, 3 * MIB).is_err());
        drop((buffer, platform));
        assert!(Trace::read(path)?.peak_live_bytes() >= 3 * MIB);
    }
    Ok(())
}

#[test]
fn either_variable_sets_the_limit() -> Outcome {
    if std::env::var_os("IS_CHILD_TEST").is_some() {
        let platform = Platform::builder().backend(Backend::Host).build()?;
        assert_eq!(
            platform.device(0)?.usage(Space::Device).limit,
            Some(7 * MIB)
        );
        return Ok(());
    }
    for variable in [
        ("STOWAGE_CONF", "limit=7MiB"),
        ("TF_PER_DEVICE_MEMORY_LIMIT_MB", "7"),
    ] {
        let child = Command::new(std::env::current_exe()?)
            .arg("either_variable_sets_the_limit")
            .env_remove("STOWAGE_CONF")
            .envs([variable, ("IS_CHILD_TEST", "1")])
            .output()?;
        assert!(
            String::from_utf8(child.stdout)?.contains("ok. 1 passed"),
            "{variable:?}"
        );
    }
    Ok(())
}
