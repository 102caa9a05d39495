//! One limit over all members, and guaranteed shares.

use super::*;
use stowage_bench_groups::{MIB, churn};

#[test]
fn the_limit_holds_through_kills_stops_and_starts() {
    for device in [HOST, "cuda:0"] {
        let outcome = churn::run(&site(), device, "group_limit", 1000).unwrap();
        assert!(outcome.served > 0 && outcome.refused > 0, "{outcome:?}");
    }
}

#[test]
fn that_check_fails_limits_of_each_process_alone() {
    fails(churn::run(&site(), HOST, "limit", 300), &["was passed"]);
}

#[test]
fn members_share_the_limit_on_every_backend() {
    for device in [HOST, "cuda:0", "vulkan:0", "opencl:0"] {
        let site = site();
        if let Err(missing) = site.join(device, "") {
            assert!(std::env::var_os("CI").is_none(), "{missing}");
            eprintln!("skipped {device}: {missing}");
            continue;
        }
        let mut first = member(&site, device, "", &["take 40"]);
        let mut second = member(&site, device, "", &["take 8"]);
        fails(
            second.ask("take 32 once"),
            &["another process", "group \"g\""],
        );
        fails(second.ask("take 65"), &["TooLarge", "group \"g\""]);
        obey(&mut first, &["free"]);
        obey(&mut second, &["take 32"]);
    }
}

#[test]
fn a_device_is_one_device_however_it_is_numbered() {
    let site = site();
    let _holders = ["host:3", "cuda:1"].map(|device| member(&site, device, "", &["take 40"]));
    fails(
        member(&site, HOST, "", &[]).ask("take 40 once"),
        &["OutOfMemory"],
    );
    member(&site, "cuda:0", "", &["take 40 once"]);
    let mut renumbered = site.command(&[], "cuda:0", GROUP);
    let renumbered = Peer::start(renumbered.env("CUDA_VISIBLE_DEVICES", "1,0")).unwrap();
    fails(
        renumbered.joined().unwrap().ask("take 40 once"),
        &["OutOfMemory"],
    );
}

#[test]
fn other_groups_and_processes_in_none_are_not_counted() {
    let site = site();
    let _holder = member(&site, HOST, "", &["take 60"]);
    for settings in [
        "group=other,group_limit=64MiB",
        "group=none,group_limit=1MiB",
    ] {
        obey(&mut site.join(HOST, settings).unwrap(), &["take 60 once"]);
    }
}

#[test]
fn the_report_names_the_neighbour_and_keeps_its_names_as_text() {
    let site = site();
    let holder = member(&site, HOST, "", &["take 40 kv\x1b[2J"]);
    let process = format!("process {} \"stowage-bench-groups member", holder.pid());
    // It fails once the holder has answered, long before its timeout.
    let refusal = member(&site, HOST, "", &[]).ask("take 40 as-engine 3600000");
    fails(
        refusal,
        &[&process, "has 40", "led by \"kv\\u{1b}[2J\"", "group_share"],
    );
}

#[test]
fn a_share_is_there_whatever_the_others_take() {
    let site = site();
    let mut owner = member(&site, HOST, "group_share=24MiB,pool=direct", &[]);
    let mut other = member(&site, HOST, "pool=direct", &["take 40"]);
    fails(other.ask("take 1 once"), &["OutOfMemory"]);
    other.stop().unwrap();
    obey(&mut owner, &["take 24 once", "free", "take 24 once"]);
    fails(owner.ask("take 1 once"), &["OutOfMemory"]);
    other.resume();
    obey(&mut other, &["free"]);
    obey(&mut owner, &["take 40 once", "free"]);
    assert_eq!(other.ask("charged").unwrap(), 24 * MIB);
}

#[test]
fn a_new_share_takes_idle_memory_or_is_refused() {
    let site = site();
    let mut holder = member(&site, HOST, "", &["take 60"]);
    let refused = site.join(HOST, "group=g,group_share=32MiB,retry_timeout=30ms");
    fails(refused, &["cannot guarantee", &holder.pid().to_string()]);
    obey(&mut holder, &["free"]);
    let _owner = member(&site, HOST, "group_share=32MiB", &[]);
    let refused = site.join(HOST, "group=g,group_share=33MiB,retry_timeout=1h");
    fails(refused, &["cannot guarantee"]);
}

#[test]
fn a_member_keeps_its_own_limit_too_down_and_up() {
    let site = site();
    let mut peer = member(&site, HOST, "pool=direct", &["limit 16", "take 10"]);
    fails(peer.ask("take 10 once"), &["Device::set_limit"]);
    obey(&mut peer, &["limit 1000", "take 54"]);
    fails(
        peer.ask("take 1 once"),
        &["too much is live", "group \"g\""],
    );
}

#[test]
fn members_must_agree_on_the_limit_while_any_lives() {
    let site = site();
    let first = member(&site, HOST, "", &[]);
    let refused = site.join(HOST, "group=g,group_limit=32MiB");
    fails(
        refused,
        &[
            "InvalidInput",
            "67108864",
            "33554432",
            &first.pid().to_string(),
        ],
    );
    fails(
        site.join(HOST, "group=g").unwrap().ask("take 65"),
        &["TooLarge"],
    );
    drop(first);
    let lower = site.join(HOST, "group=g,group_limit=32MiB");
    fails(lower.unwrap().ask("take 33"), &["TooLarge"]);
    obey(
        &mut site.join(HOST, "group=g,group_limit=1GiB").unwrap(),
        &["take 65"],
    );
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (settings, cause) in [
        ("group_limit=1GiB", "give group=NAME"),
        ("group_share=1GiB", "give group=NAME"),
        ("group=../up", "not a group's name"),
        ("group=", "not a group's name"),
        ("group=g,group_limit=0", "limit of 0"),
        (
            "group=g,group_limit=1MiB,group_share=2MiB",
            "cannot guarantee",
        ),
    ] {
        fails(site().join(HOST, settings), &[cause]);
    }
}
