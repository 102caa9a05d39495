//! A group's accounts, which are open-file-description locks far past the end of its file.
//!
//! A table has a range for each slot. The slot's member locks its start, and one more byte for each
//! byte that it counts. The group's limit is the place of a byte that every member has read-locked.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The most members that a group has on one device.
pub const SLOTS: usize = 1024;
const STRIDE: u64 = 1 << 50;
/// The most that a slot can count. One byte stays free, or the kernel would join two slots' locks.
pub const NO_LIMIT: u64 = STRIDE - 2;
const LIMITS: Range<u64> = 3 << 60..(3 << 60) + STRIDE;

#[derive(Clone, Copy)]
pub enum Table {
    /// What each member holds or is about to, or its share if that is more.
    Claims = 1,
    /// The guaranteed shares.
    Shares = 2,
}

impl Table {
    fn start(self, slot: usize) -> u64 {
        ((self as u64) << 60) + slot as u64 * STRIDE
    }
}

/// The accounts as one open file sees them. The kernel shows it only the others' locks.
#[derive(Clone, Copy)]
pub struct Accounts<'a>(pub &'a File);

impl Accounts<'_> {
    /// Takes the lowest free slot, with a claim of nothing.
    pub fn take_slot(self) -> io::Result<Option<usize>> {
        for slot in 0..SLOTS {
            let start = Table::Claims.start(slot);
            if self.try_lock(libc::F_WRLCK, start..start + 1)? {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    pub fn raise(self, table: Table, slot: usize, bytes: u64) -> io::Result<()> {
        let start = table.start(slot);
        match self.try_lock(libc::F_WRLCK, start..start + 1 + bytes.min(NO_LIMIT))? {
            true => Ok(()),
            false => Err(foreign_lock()),
        }
    }

    pub fn lower(self, table: Table, slot: usize, bytes: u64) -> io::Result<()> {
        let rest = table.start(slot) + 1 + bytes.min(NO_LIMIT)..table.start(slot + 1);
        self.try_lock(libc::F_UNLCK, rest).map(drop)
    }

    /// Visits each other member's slot and bytes, in no order.
    pub fn scan(self, table: Table, mut visit: impl FnMut(usize, u64)) -> io::Result<()> {
        let (mut next, mut later) = (Some(0..SLOTS), Vec::new());
        while let Some(slots) = next.take().or_else(|| later.pop()) {
            // The kernel names any one lock in the range, and not always the lowest.
            let range = table.start(slots.start)..table.start(slots.end);
            let Some(lock) = self.any_lock(range.clone())? else {
                continue;
            };
            let length = lock.end - lock.start;
            if !range.contains(&lock.start)
                || !lock.start.is_multiple_of(STRIDE)
                || !(1..STRIDE).contains(&length)
            {
                return Err(foreign_lock());
            }
            let slot = ((lock.start - table.start(0)) / STRIDE) as usize;
            visit(slot, length - 1);
            let sides = [slots.start..slot, slot + 1..slots.end];
            later.extend(sides.into_iter().filter(|side| !side.is_empty()));
        }
        Ok(())
    }

    pub fn sum(self, table: Table) -> io::Result<u64> {
        let mut sum = 0;
        self.scan(table, |_, bytes| sum += bytes)?;
        Ok(sum)
    }

    /// The limit that the other members keep, if there are any.
    pub fn limit(self) -> io::Result<Option<u64>> {
        self.limit_among(LIMITS)
    }

    /// Returns false if the file is being removed.
    pub fn declare_limit(self, limit: u64) -> io::Result<bool> {
        let place = LIMITS.start + limit;
        self.try_lock(libc::F_RDLCK, place..place + 1)
    }

    pub fn limit_other_than(self, limit: u64) -> io::Result<Option<u64>> {
        let place = LIMITS.start + limit;
        let lower = self.limit_among(LIMITS.start..place)?;
        Ok(lower.or(self.limit_among(place + 1..LIMITS.end)?))
    }

    /// Keeps anyone from joining until the file is closed. Returns false if it has a member.
    pub fn bar_entry(self) -> io::Result<bool> {
        self.try_lock(libc::F_WRLCK, LIMITS)
    }

    /// Gives up every lock.
    pub fn leave(self) -> io::Result<()> {
        self.try_lock(libc::F_UNLCK, 0..LIMITS.end).map(drop)
    }

    fn limit_among(self, places: Range<u64>) -> io::Result<Option<u64>> {
        let lock = self.any_lock(places)?;
        let declared = lock.filter(|lock| lock.end - lock.start == 1);
        Ok(declared.map(|lock| lock.start - LIMITS.start))
    }

    fn try_lock(self, kind: libc::c_int, range: Range<u64>) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, kind, range) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            result => result.map(|_| true),
        }
    }

    fn any_lock(self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        // A length of zero would mean the rest of the file.
        if range.is_empty() {
            return Ok(None);
        }
        let lock = self.control(libc::F_OFD_GETLK, libc::F_WRLCK, range)?;
        let (start, is_held) = (lock.l_start as u64, i32::from(lock.l_type) != libc::F_UNLCK);
        Ok(is_held.then(|| start..start + lock.l_len as u64))
    }

    fn control(
        self,
        command: libc::c_int,
        kind: libc::c_int,
        range: Range<u64>,
    ) -> io::Result<libc::flock> {
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as _,
            l_len: (range.end - range.start) as _,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`, and neither waits.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock),
        }
    }
}

fn foreign_lock() -> io::Error {
    io::Error::other("another program has locked it")
}
