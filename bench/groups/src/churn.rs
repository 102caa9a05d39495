//! Sixteen members allocate and free under one limit, and are killed, stopped and started at random.
//!
//! The judge is not the group's accounts, but a word of shared memory in which each member has four
//! bits for the units that it has live. One atomic addition so shows all of them at one moment.

use crate::MIB;
use crate::peer::{Peer, Site};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use stowage::{ErrorKind, Pool, Request, Space};

const MEMBERS: usize = 16;
const UNIT: u64 = 2 * MIB;
const LIMIT_IN_UNITS: u64 = 24;
const TIMEOUT: Duration = Duration::from_millis(20);
const POOLS: [&str; 4] = ["direct", "paged", "bfc", "free-list"];

#[repr(C)]
struct Board {
    live_units: AtomicU64,
    is_over: AtomicU64,
    most_units: AtomicU64,
    times_full: AtomicU64,
    served: AtomicU64,
    refused: AtomicU64,
    longest_micros: AtomicU64,
}

fn map(file: &File) -> Result<&'static Board> {
    let (size, access) = (size_of::<Board>(), libc::PROT_READ | libc::PROT_WRITE);
    file.set_len(size as u64)?;
    // SAFETY: the mapping is new and never removed, and any bytes are valid atomics.
    unsafe {
        let nowhere = std::ptr::null_mut();
        let address = libc::mmap(nowhere, size, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        ensure!(address != libc::MAP_FAILED, "cannot map the board");
        Ok(&*address.cast())
    }
}

/// One member's part. It returns the bytes that it holds after its last trim.
pub(crate) fn work(pool: &Pool, board: &str, seat: u64) -> Result<u64> {
    let board = map(&File::options().read(true).write(true).open(board)?)?;
    let mut buffers = Vec::<stowage::Buffer>::new();
    while board.is_over.load(SeqCst) == 0 || !buffers.is_empty() {
        let is_done = board.is_over.load(SeqCst) != 0 || buffers.len() == 3;
        if !buffers.is_empty() && (is_done || fastrand::bool()) {
            let buffer = buffers.swap_remove(fastrand::usize(..buffers.len()));
            (board.live_units).fetch_sub((buffer.size() / UNIT) << (4 * seat), SeqCst);
            drop(buffer);
            if fastrand::bool() {
                pool.device().trim()?;
            }
            continue;
        }
        let (units, start) = (fastrand::u64(1..=4), Instant::now());
        let request = Request::new(units * UNIT).timeout(TIMEOUT);
        match pool.allocate(request.retry(fastrand::bool())) {
            Ok(buffer) => {
                let word = board.live_units.fetch_add(units << (4 * seat), SeqCst);
                let all = units + (0..MEMBERS).map(|at| word >> (4 * at) & 15).sum::<u64>();
                board.most_units.fetch_max(all, SeqCst);
                (board.times_full).fetch_add(u64::from(all == LIMIT_IN_UNITS), SeqCst);
                board.served.fetch_add(1, SeqCst);
                buffers.push(buffer);
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                board.refused.fetch_add(1, SeqCst);
            }
            Err(error) => return Err(error.into()),
        }
        (board.longest_micros).fetch_max(start.elapsed().as_micros() as u64, SeqCst);
    }
    // The thread that answers neighbours may be in the middle of giving some back.
    let start = Instant::now();
    loop {
        pool.device().trim()?;
        let held = pool.device().usage(Space::Device).held_bytes;
        if held == 0 || start.elapsed() > Duration::from_secs(2) {
            return Ok(held);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// What a run that kept the limit saw.
#[derive(Debug)]
pub struct Outcome {
    /// The requests that were served.
    pub served: u64,
    /// Those that were refused.
    pub refused: u64,
    /// How often the live bytes were exactly the limit.
    pub times_full: u64,
    /// The longest request, with any time for which its process was stopped.
    pub longest: Duration,
}

/// Fails if the limit is passed, a member hangs or fails, or the accounts do not end at zero.
/// `key` is `group_limit`, or `limit` to see that limits of each process's own do fail.
pub fn run(site: &Site, device: &str, key: &str, events: u32) -> Result<Outcome> {
    let file = tempfile::NamedTempFile::new()?;
    let board = map(file.as_file())?;
    let settings = format!("group=churn,{key}={}", LIMIT_IN_UNITS * UNIT);
    let start = |seat: usize| {
        let settings = format!("{settings},pool={}", POOLS[seat % POOLS.len()]);
        let mut peer = Peer::start(&mut site.command(&[], device, &settings))?;
        peer.send(&format!("churn {} {seat}", file.path().display()))?;
        anyhow::Ok((peer, false))
    };
    let mut members = (0..MEMBERS).map(start).collect::<Result<Vec<_>>>()?;
    for _ in 0..events {
        std::thread::sleep(Duration::from_micros(fastrand::u64(..4000)));
        let seat = fastrand::usize(..MEMBERS);
        let (peer, is_stopped) = &mut members[seat];
        if std::mem::take(is_stopped) {
            peer.resume();
            continue;
        }
        peer.stop()?;
        *is_stopped = true;
        if fastrand::bool() {
            // It is stopped first, so that its units leave the board before they leave the group.
            board.live_units.fetch_and(!(15 << (4 * seat)), SeqCst);
            peer.kill();
            members[seat] = start(seat)?;
        }
    }
    board.is_over.store(1, SeqCst);
    members.iter().for_each(|(peer, _)| peer.resume());
    for (peer, _) in &members {
        let held = peer.reply().and_then(|_| peer.reply());
        ensure!(
            held.context("a member hung or failed")? == 0,
            "a member kept memory"
        );
    }
    let most = board.most_units.load(SeqCst);
    ensure!(
        most <= LIMIT_IN_UNITS,
        "the limit was passed: {most} units of {LIMIT_IN_UNITS}"
    );
    let charged = members[0].0.ask("charged")?;
    ensure!(charged == 0, "the accounts ended at {charged} bytes");
    Ok(Outcome {
        served: board.served.load(SeqCst),
        refused: board.refused.load(SeqCst),
        times_full: board.times_full.load(SeqCst),
        longest: Duration::from_micros(board.longest_micros.load(SeqCst)),
    })
}
