//! The mock's memory, its scripted failures, and the rules that it enforces.

use crate::queues::{Queues, Work};
use memmap2::{MmapOptions, MmapRaw};
use std::collections::BTreeMap;
use std::ops::Range;
use stowage_core::{Error, ErrorKind, Result, Space};

pub struct Allocation {
    pub size: u64,
    pub space: Space,
    pub is_reservation: bool,
    /// The offsets and sizes that have memory behind them.
    pub pieces: BTreeMap<u64, u64>,
    /// `None` if data is discarded.
    pub bytes: Option<MmapRaw>,
}

#[derive(Default)]
pub struct State {
    /// By address. No address is used twice.
    pub allocations: BTreeMap<u64, Allocation>,
    /// For each piece that is mapped more than once, its size and its addresses.
    pub aliased: Vec<(u64, Vec<u64>)>,
    pub queues: Queues,
    /// By space: device, then pinned.
    pub held: [u64; 2],
    pub peak_held: u64,
    pub requests: Vec<u64>,
    pub refusals: u64,
    pub allocations_held: bool,
    pub calls: u64,
    pub failure: Option<(u64, ErrorKind)>,
    pub lost: bool,
    pub discards_data: bool,
    pub violations: Vec<String>,
}

impl State {
    /// Counts a driver call, and fails it if that is scripted.
    pub fn call(&mut self) -> Result<()> {
        self.calls += 1;
        match self.failure.take_if(|(at, _)| *at == self.calls) {
            Some((_, ErrorKind::DeviceLost)) => self.lost = true,
            Some((_, kind)) => {
                return Err(Error::new(kind, "the mock failed this call as scripted"));
            }
            None => {}
        }
        if self.lost {
            self.queues
                .streams
                .values_mut()
                .for_each(|stream| stream.work.clear());
            return Err(Error::new(ErrorKind::DeviceLost, "the mock device is lost"));
        }
        Ok(())
    }

    pub fn violation<T>(&mut self, what: String) -> Result<T> {
        self.violations.push(what.clone());
        Err(Error::new(ErrorKind::Driver, what))
    }

    /// Host memory behind an allocation, which costs nothing until it is written.
    pub fn backing(&self, size: u64) -> Result<Option<MmapRaw>> {
        let map = || {
            MmapOptions::new()
                .len(size as usize)
                .no_reserve_swap()
                .map_anon()
                .map(MmapRaw::from)
        };
        let refusal = |error| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("the host cannot back the mock's data: {error}"),
            )
        };
        (!self.discards_data).then(map).transpose().map_err(refusal)
    }

    pub fn take(&mut self, size: u64, space: Space, total: u64) -> Result<()> {
        if self.requests.len() == 4096 {
            self.requests.drain(..2048);
        }
        self.requests.push(size);
        let held = &mut self.held[usize::from(space != Space::Device)];
        if self.refusals != 0 || size > total - *held {
            self.refusals = self.refusals.saturating_sub(1);
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("the mock refused {size} bytes"),
            ));
        }
        *held += size;
        self.peak_held = self.peak_held.max(self.held[0]);
        Ok(())
    }

    /// Checks that a range may go back to the driver.
    pub fn check_idle(&mut self, range: Range<u64>) -> Result<()> {
        if self.queues.streams.values().any(|stream| stream.capturing) {
            return self.violation(format!("{range:x?} was given back during a capture"));
        }
        match self.queues.racer(&range, true, |_| 0) {
            Some(stream) => self.violation(format!(
                "{range:x?} was given back while stream {stream} may touch it"
            )),
            None => Ok(()),
        }
    }

    /// Queues work, and returns the stream's position after it.
    pub fn enqueue(&mut self, id: u64, work: Work) -> Result<u64> {
        self.call()?;
        let Some(stream) = self
            .queues
            .streams
            .get(&id)
            .filter(|stream| !stream.destroyed && !stream.capturing)
        else {
            return self.violation(format!("stream {id} was used while destroyed or capturing"));
        };
        let clock = |other| {
            if other == id {
                u64::MAX
            } else {
                stream.after.get(&other).copied().unwrap_or(0)
            }
        };
        let fault = work.accesses().find_map(|(range, writes)| {
            let mut synonyms = self.synonyms(range).into_iter();
            match synonyms.find_map(|(_, range)| self.queues.racer(&range, writes, clock)) {
                _ if !self.is_backed(range) => Some(format!(
                    "stream {id} touches {range:x?}, which is not allocated"
                )),
                racer => {
                    racer.map(|other| format!("stream {id} races stream {other} on {range:x?}"))
                }
            }
        });
        if let Some(fault) = fault {
            return self.violation(fault);
        }
        let stream = self.queues.streams.entry(id).or_default();
        stream.work.push_back(work);
        let position = stream.finished + stream.work.len() as u64;
        self.run();
        Ok(position)
    }

    /// A range, and the other addresses of its bytes, each with where it starts in the range.
    fn synonyms(&self, range: &Range<u64>) -> Vec<(usize, Range<u64>)> {
        let mut found = vec![(0, range.clone())];
        for (size, addresses) in &self.aliased {
            for &own in addresses {
                let (start, end) = (range.start.max(own), range.end.min(own + size));
                let others = addresses
                    .iter()
                    .filter(|&&other| other != own && start < end);
                let skipped = (start - range.start) as usize;
                found.extend(
                    others.map(|other| (skipped, other + (start - own)..other + (end - own))),
                );
            }
        }
        found
    }

    /// Takes an address away from its piece.
    pub fn forget_address(&mut self, address: u64) {
        self.aliased.retain_mut(|(_, addresses)| {
            addresses.retain(|&other| other != address);
            addresses.len() > 1
        });
    }

    fn is_backed(&self, range: &Range<u64>) -> bool {
        let Some((&base, allocation)) = self.allocations.range(..=range.start).next_back() else {
            return false;
        };
        let mut at = range.start - base;
        while at < range.end - base {
            match allocation.pieces.range(..=at).next_back() {
                Some((offset, size)) if offset + size > at => at = offset + size,
                _ => return false,
            }
        }
        true
    }

    /// Runs all the work that may run.
    pub fn run(&mut self) {
        while let Some(work) = self.queues.next() {
            match work {
                Work::Fill { to, value } => {
                    (self.synonyms(&to).iter()).for_each(|(_, to)| self.bytes(to).fill(value));
                }
                Work::Upload { to, data } => self.write(&to, &data),
                Work::Copy { to, from } => {
                    let data = self.bytes(&from).to_vec();
                    self.write(&to, &data);
                }
                Work::Download { .. } | Work::Fence | Work::Wait { .. } => {}
            }
        }
    }

    fn write(&mut self, to: &Range<u64>, data: &[u8]) {
        for (skipped, to) in self.synonyms(to) {
            let bytes = self.bytes(&to);
            if let Some(data) = data.get(skipped..skipped + bytes.len()) {
                bytes.copy_from_slice(data);
            }
        }
    }

    /// Gives a range the bytes at `from`, or zeros. What is already so stays untouched, and so free.
    pub fn copy_sparsely(&mut self, from: Option<u64>, to: Range<u64>) {
        const STEP: usize = 4096;
        if self.discards_data {
            return;
        }
        for at in to.clone().step_by(STEP) {
            let (len, mut data) = ((to.end - at).min(STEP as u64), [0; STEP]);
            if let Some(from) = from.map(|from| from + (at - to.start)) {
                let source = self.bytes(&(from..from + len));
                data[..source.len()].copy_from_slice(source);
            }
            let target = self.bytes(&(at..at + len));
            if *target != data[..target.len()] {
                target.copy_from_slice(&data[..target.len()]);
            }
        }
    }

    /// The bytes of a range, or none if data is discarded or the range is gone.
    pub fn bytes(&mut self, range: &Range<u64>) -> &mut [u8] {
        let found = self.allocations.range_mut(..=range.start).next_back();
        let Some((base, allocation)) =
            found.filter(|(base, allocation)| range.end - **base <= allocation.size)
        else {
            return &mut [];
        };
        let Some(bytes) = &allocation.bytes else {
            return &mut [];
        };
        // SAFETY: the range lies in the mapping, which is reached only through this borrow.
        unsafe {
            std::slice::from_raw_parts_mut(
                bytes.as_mut_ptr().add((range.start - base) as usize),
                (range.end - range.start) as usize,
            )
        }
    }
}
