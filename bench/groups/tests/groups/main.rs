//! Groups, with each member a process of its own.
#![cfg(target_os = "linux")]

mod elastic;
mod faults;
mod limits;

use std::time::{Duration, Instant};
use stowage_bench_groups::peer::{Peer, Site};

const HOST: &str = "host:0";
/// A request that is to be served outlasts any load on the machine. One that is to fail says `once`.
const GROUP: &str = "group=g,group_limit=64MiB,retry_timeout=50s";

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_stowage-bench-groups")).unwrap()
}

/// A member of [`GROUP`] that has obeyed `commands`.
#[track_caller]
fn member(site: &Site, device: &str, settings: &str, commands: &[&str]) -> Peer {
    let mut peer = site.join(device, &format!("{GROUP},{settings}")).unwrap();
    obey(&mut peer, commands);
    peer
}

#[track_caller]
fn obey(peer: &mut Peer, commands: &[&str]) {
    for command in commands {
        peer.ask(command).expect(command);
    }
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: anyhow::Result<T>, words: &[&str]) {
    let error = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(50));
        std::thread::sleep(Duration::from_millis(5));
    }
}
