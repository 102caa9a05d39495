//! What members give when another is short. Their own threads are blocked throughout.

use super::*;

const FOUR_BUFFERS: [&str; 4] = ["take 16"; 4];

#[test]
fn idle_memory_serves_a_neighbour_from_every_pool() {
    for device in [HOST, "cuda:0"] {
        for pool in ["pool=paged", "pool=bfc", "pool=free-list"] {
            for request in ["take 48", "take 48 as-engine", "charge 48"] {
                let site = site();
                let mut idle = member(&site, device, pool, &["take 48", "touch", "free"]);
                assert!(idle.ask("held").unwrap() >= 48);
                let _asker = member(&site, device, pool, &[request]);
                assert!(idle.ask("held").unwrap() <= 16);
            }
        }
    }
}

#[test]
fn the_pages_of_a_dropped_growable_buffer_serve_a_neighbour() {
    for device in [HOST, "cuda:0"] {
        let site = site();
        let _idle = member(&site, device, "", &["grow-and-drop 48"]);
        member(&site, device, "", &["grow-and-drop 48", "take 60"]);
    }
}

#[test]
fn memory_that_a_stream_still_uses_is_given_when_it_has_finished_and_spares_the_evictors() {
    let site = site();
    let commands = ["take 48", "stall on", "touch", "free", "take 8", "evict"];
    let mut busy = member(&site, "cuda:0", "pool=paged", &commands);
    let mut asker = member(&site, "cuda:0", "", &[]);
    fails(asker.ask("take 32 100"), &["OutOfMemory"]);
    asker.send("take 32 as-engine").unwrap();
    obey(&mut busy, &["stall off"]);
    asker.reply().unwrap();
    assert_eq!(busy.ask("buffers").unwrap(), 1);
}

#[test]
fn a_request_without_retry_gets_idle_memory_at_a_later_try_and_evicts_nothing() {
    let site = site();
    let mut holder = member(&site, HOST, "", &["take 56", "free", "take 8", "evict"]);
    let mut asker = member(&site, HOST, "", &[]);
    eventually(|| asker.ask("take 32 once").is_ok());
    for _ in 0..10 {
        fails(asker.ask("take 30 once"), &["OutOfMemory"]);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(holder.ask("buffers").unwrap(), 1);
}

#[test]
fn offloaded_weights_give_a_neighbour_room_before_evictors_do_and_come_back() {
    for device in [HOST, "cuda:0"] {
        let site = site();
        let mut holder = member(
            &site,
            device,
            "",
            &["take 8", "evict", "offload 12", "pass"],
        );
        let held = holder.ask("held").unwrap();
        let mut asker = member(&site, device, "", &["take 32"]);
        assert_eq!(holder.ask("buffers").unwrap(), 1);
        assert!((20..=32).contains(&holder.ask("held").unwrap()));
        obey(&mut holder, &["pass", "pass"]);
        obey(&mut asker, &["free", "trim"]);
        eventually(|| holder.ask("pass").is_ok() && holder.ask("held").unwrap() == held);
    }
}

#[test]
fn evictors_free_what_is_missing_and_no_more() {
    let site = site();
    let mut holder = member(&site, HOST, "pool=direct", &FOUR_BUFFERS);
    obey(&mut holder, &["evict in-vain", "evict"]);
    let _asker = member(&site, HOST, "pool=direct", &["take 20 as-engine"]);
    assert_eq!(holder.ask("buffers").unwrap(), 2);
}

#[test]
fn nobody_evicts_for_a_request_that_could_not_fit_nor_below_a_share() {
    let site = site();
    let settings = "pool=direct,group_share=16MiB";
    let mut holder = member(&site, HOST, settings, &["take 16", "take 16", "evict"]);
    let mut asker = member(&site, HOST, "pool=direct", &["take 30"]);
    fails(asker.ask("take 20 100"), &["OutOfMemory"]);
    assert_eq!(holder.ask("buffers").unwrap(), 2);
    obey(&mut asker, &["take 18"]);
    assert_eq!(holder.ask("buffers").unwrap(), 1);
}

#[test]
fn idle_models_sleep_for_each_other() {
    for device in [HOST, "cuda:0"] {
        let site = site();
        let load = ["evict by-sleep", "take 24", "take 24"];
        let mut models = [(); 2].map(|()| member(&site, device, "", &load));
        for turn in [0, 1, 0, 1] {
            obey(&mut models[turn], &["wake", "touch"]);
            assert_eq!(models[1 - turn].ask("held").unwrap(), 0);
        }
    }
}

#[test]
fn a_member_whose_evictor_panics_goes_on_answering() {
    let site = site();
    let mut holder = member(&site, HOST, "", &["take 48", "evict by-panic"]);
    let mut asker = member(&site, HOST, "", &[]);
    fails(asker.ask("take 48 as-engine"), &["OutOfMemory"]);
    obey(&mut holder, &["free"]);
    obey(&mut asker, &["take 48"]);
}

#[test]
fn a_refusal_of_the_drivers_that_the_accounts_did_not_expect_is_tried_again() {
    member(
        &site(),
        "cuda:0",
        "pool=bfc",
        &["refuse 8", "take 48 as-engine"],
    );
}

#[test]
fn a_refusal_of_the_drivers_takes_idle_memory_from_a_group_with_no_limit() {
    let site = site();
    let [mut idle, mut asker] = [(); 2].map(|()| site.join("cuda:0", "group=g,pool=bfc").unwrap());
    obey(&mut idle, &["take 48", "free"]);
    obey(&mut asker, &["refuse 1000000"]);
    fails(asker.ask("take 48 as-engine"), &["OutOfMemory"]);
    eventually(|| idle.ask("held").unwrap() == 0);
}
