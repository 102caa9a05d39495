//! Queued work, which runs only when something waits for it.

use crate::backing::{Part, Run};
use crate::memory::DEVICE_BASE;
use crate::state::*;
use parking_lot::MutexGuard;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// The first `count` operations of the stream with this id.
#[derive(Clone, Copy)]
pub struct Point {
    pub stream: u64,
    pub count: u64,
}

type HostFunction = unsafe extern "C" fn(usize);

#[derive(Clone)]
pub enum Work {
    Fill(Range<u64>, u8),
    Copy {
        to: Range<u64>,
        from: Range<u64>,
    },
    /// A copy in which each side is touched by its own device.
    PeerCopy {
        to: (Range<u64>, usize),
        from: (Range<u64>, usize),
    },
    /// Mixes a hash of the bytes into a word of the host.
    Digest(Range<u64>, usize),
    /// It does nothing, and what it would touch is not known.
    Kernel,
    Wait(Point),
    /// Started when the stream reaches it, and then replaced by `Running`.
    Call(HostFunction, usize),
    Running(Arc<AtomicBool>),
}

impl Work {
    fn ranges(&self) -> Vec<Range<u64>> {
        match self {
            Self::Fill(range, _) | Self::Digest(range, _) => vec![range.clone()],
            Self::Copy { to, from } => vec![to.clone(), from.clone()],
            Self::PeerCopy { to, from } => vec![to.0.clone(), from.0.clone()],
            _ => Vec::new(),
        }
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl State {
    pub fn check_idle(&self, range: Range<u64>) -> Outcome {
        let mut pending = self.streams.by_id.values().flat_map(|stream| &stream.queue);
        let touched = pending.any(|work| work.ranges().iter().any(|used| overlap(used, &range)));
        rule(
            !touched,
            ILLEGAL_ADDRESS,
            "pending work still uses the memory",
        )
    }

    /// Queues work, or adds it to the stream's capture, and returns the point after it.
    pub fn queue(&mut self, handle: usize, work: Work) -> Outcome<Point> {
        let (_, device) = self.current()?;
        let valid = |(range, device)| self.memory.resolve(range, device).is_some();
        let in_bounds = match work.clone() {
            Work::PeerCopy { to, from } => valid(to) && valid(from),
            other => other
                .ranges()
                .into_iter()
                .all(|range| valid((range, device))),
        };
        rule(
            in_bounds,
            INVALID_VALUE,
            "the range is not accessible memory of this device",
        )?;
        let stream = self.stream(handle)?;
        match &mut stream.capture {
            Some(capture) => capture.work.push(work),
            None => stream.queue.push_back(work),
        }
        Ok(stream.end())
    }

    /// Runs what it can of the work before a point, and says whether that was all.
    pub fn advance(&mut self, point: Point) -> bool {
        while let Some(stream) = self.streams.by_id.get(&point.stream)
            && stream.done < point.count
        {
            let (device, next) = (stream.device, stream.queue.front().cloned());
            let Some(work) = next.filter(|_| !stream.stalled) else {
                return false;
            };
            let unfinished = self.perform(work, device);
            let Some(stream) = self.streams.by_id.get_mut(&point.stream) else {
                break;
            };
            if let Some(rest) = unfinished {
                stream.queue[0] = rest;
                return false;
            }
            stream.queue.pop_front();
            stream.done += 1;
        }
        true
    }

    /// Returns what is left of the work, if it has to wait.
    fn perform(&mut self, work: Work, device: usize) -> Option<Work> {
        match work {
            Work::Fill(range, value) => {
                self.fill(range, device, value);
                None
            }
            Work::Digest(range, result) => {
                let result = std::ptr::with_exposed_provenance_mut::<u64>(result);
                // SAFETY: the caller of `stand_in_digest` keeps the word until its work has run.
                unsafe { *result = digest(*result, &self.parts(range, device)) };
                None
            }
            Work::Copy { to, from } => {
                if to.start >= DEVICE_BASE && from.start < DEVICE_BASE {
                    self.uploaded_bytes += to.end - to.start;
                }
                let (to, from) = ((to, device), (from, device));
                self.perform(Work::PeerCopy { to, from }, device)
            }
            Work::Kernel => None,
            Work::PeerCopy { to, from } => {
                let source = self.parts(from.0, from.1);
                self.copy(to, &source);
                None
            }
            Work::Wait(point) => (!self.advance(point)).then_some(work),
            Work::Call(function, argument) => {
                let finished = Arc::new(AtomicBool::new(false));
                let flag = finished.clone();
                std::thread::spawn(move || {
                    // SAFETY: the caller of `cuLaunchHostFunc` asked for this call.
                    unsafe { function(argument) };
                    flag.store(true, SeqCst);
                });
                Some(Work::Running(finished))
            }
            Work::Running(ref finished) => (!finished.load(SeqCst)).then_some(work),
        }
    }

    fn fill(&mut self, range: Range<u64>, device: usize, value: u8) {
        for part in self.parts(range, device) {
            // SAFETY: the part is live memory of the stand-in, or the caller's own.
            unsafe { part.fill(value) };
        }
    }

    fn copy(&mut self, (to, device): (Range<u64>, usize), source: &[Part]) {
        if let Some(runs) = source.iter().map(Part::runs).collect::<Option<Vec<_>>>() {
            let mut at = to.start;
            for (len, value) in runs.concat() {
                self.fill(at..at + len, device, value);
                at += len;
            }
            return;
        }
        // SAFETY: each part is live memory of the stand-in, or the caller's own.
        let data = source.iter().map(|part| unsafe { &*part.bytes() });
        let data = data.collect::<Vec<_>>().concat();
        let mut rest = &data[..];
        for part in self.parts(to, device) {
            // SAFETY: as above.
            let bytes = unsafe { &mut *part.bytes() };
            bytes.copy_from_slice(&rest[..bytes.len()]);
            rest = &rest[bytes.len()..];
        }
    }

    /// The ends of the streams that have work left, on the chosen devices.
    pub fn unfinished(&self, chosen: impl Fn(usize) -> bool) -> Vec<Point> {
        let streams = self.streams.by_id.values();
        let busy = streams.filter(|stream| chosen(stream.device) && !stream.queue.is_empty());
        busy.map(|stream| stream.end()).collect()
    }

    fn parts(&mut self, range: Range<u64>, device: usize) -> Vec<Part> {
        self.memory.resolve(range, device).unwrap_or_else(|| {
            self.violate("a stream", "its work touched memory that is gone");
            Vec::new()
        })
    }
}

/// It is the same however the bytes are kept.
fn digest(earlier: u64, parts: &[Part]) -> u64 {
    let of_bytes = |part: &Part| -> Vec<Run> {
        // SAFETY: the part is live memory of the stand-in, or the caller's own.
        let runs = unsafe { &*part.bytes() }.chunk_by(|a, b| a == b);
        runs.map(|run| (run.len() as u64, run[0])).collect()
    };
    let runs = (parts.iter()).flat_map(|part| part.runs().unwrap_or_else(|| of_bytes(part)));
    let mut hasher = DefaultHasher::new();
    for same in runs.collect::<Vec<_>>().chunk_by(|a, b| a.1 == b.1) {
        (same.iter().map(|run| run.0).sum::<u64>(), same[0].1).hash(&mut hasher);
    }
    earlier.hash(&mut hasher);
    hasher.finish()
}

/// Blocks until the points have passed, letting other threads call meanwhile.
pub fn finish(state: &mut Locked, points: &[Point]) -> Outcome {
    state.pace.catch_up();
    let have_passed = |state: &mut Locked| points.iter().all(|&point| state.advance(point));
    if !have_passed(state) {
        state.note_host_wait();
    }
    while !have_passed(state) {
        MutexGuard::unlocked(state, || std::thread::sleep(Duration::from_micros(100)));
        state.current()?;
    }
    Ok(())
}

pub fn range(start: u64, len: u64) -> Outcome<Range<u64>> {
    let end = start.checked_add(len);
    Ok(start..end.ok_or(Fault::Violation(INVALID_VALUE, "the range overflows"))?)
}

entry_points! {
    fn cuMemsetD8Async(state, address: u64, value: u8, len: u64, stream: usize) {
        rule(!state.memory.is_pageable(address), INVALID_VALUE, "not the driver's memory")?;
        state.queue(stream, Work::Fill(range(address, len)?, value)).map(drop)
    }

    // It is asynchronous even for pageable memory, as the driver is allowed to be.
    fn cuMemcpyAsync(state, to: u64, from: u64, len: u64, stream: usize) {
        let (to, from) = (range(to, len)?, range(from, len)?);
        rule(!overlap(&to, &from), INVALID_VALUE, "the ranges overlap")?;
        state.queue(stream, Work::Copy { to, from }).map(drop)
    }

    fn stand_in_digest(state, address: u64, len: u64, result: usize, stream: usize) {
        state.queue(stream, Work::Digest(range(address, len)?, result)).map(drop)
    }

    fn cuLaunchHostFunc(state, stream: usize, function: HostFunction, argument: usize) {
        state.queue(stream, Work::Call(function, argument)).map(drop)
    }
}
