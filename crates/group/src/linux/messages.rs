//! The bytes of a group's file: a header, each slot's request, and then each slot's own page.
//!
//! The file is read and written, never mapped, since a truncated mapping raises `SIGBUS`. A read may
//! meet a write, so each record has a checksum, and one that fails it counts as absent.

use super::accounts::SLOTS;
use crate::view::Description;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MAGIC: &[u8] = b"stowage group\n";
/// It changes with the meaning of the bytes or of the locks.
const VERSION: u16 = 1;
const HEADER_SIZE: usize = 16;

const REQUESTS: u64 = 4096;
const REQUEST_SIZE: usize = 16;

/// A slot's page has the serial that each other slot has answered, and then its description.
const PAGES: u64 = REQUESTS + (SLOTS * REQUEST_SIZE) as u64;
const ANSWERS_SIZE: usize = SLOTS * 4;
const DESCRIPTION_SIZE: usize = 4096;
const PAGE_SIZE: u64 = (ANSWERS_SIZE + DESCRIPTION_SIZE) as u64;
pub const FILE_SIZE: u64 = PAGES + SLOTS as u64 * PAGE_SIZE;

/// What a member that is short asks of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// It rises with each new request, and wraps.
    pub serial: u32,
    /// The most that all the others together should count for.
    pub target: u64,
    pub may_evict: bool,
}

#[derive(Clone, Copy)]
pub struct Messages<'a>(pub &'a File);

fn seal(contents: &[u8]) -> Vec<u8> {
    [&crc32fast::hash(contents).to_le_bytes(), contents].concat()
}

fn unseal(record: &[u8]) -> Option<&[u8]> {
    let (checksum, contents) = record.split_first_chunk()?;
    (u32::from_le_bytes(*checksum) == crc32fast::hash(contents)).then_some(contents)
}

fn parse_request(record: &[u8]) -> Option<Request> {
    let (serial, rest) = unseal(record)?.split_first_chunk()?;
    let word = u64::from_le_bytes(rest.try_into().ok()?);
    Some(Request {
        serial: u32::from_le_bytes(*serial),
        target: word >> 1,
        may_evict: word & 1 == 1,
    })
}

fn page(slot: usize) -> u64 {
    PAGES + slot as u64 * PAGE_SIZE
}

impl Messages<'_> {
    /// Fewer bytes come back if the file ends first.
    fn read(self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        let count = self.0.read_at(&mut bytes, offset)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// An empty file passes, since its maker may be about to write the header.
    pub fn check_header(self) -> io::Result<()> {
        let header = self.read(0, HEADER_SIZE)?;
        let fault = match header.strip_prefix(MAGIC) {
            _ if header.is_empty() => return Ok(()),
            Some(&[low, high]) => match u16::from_le_bytes([low, high]) {
                VERSION => return Ok(()),
                other => format!(
                    "another release of Stowage made it, in format {other} and not {VERSION}; use another group, or delete it once that release's processes have ended"
                ),
            },
            _ => "it is damaged, or is not Stowage's; delete it".into(),
        };
        Err(io::Error::other(fault))
    }

    pub fn write_header(self) -> io::Result<()> {
        (self.0).write_all_at(&[MAGIC, &VERSION.to_le_bytes()].concat(), 0)
    }

    pub fn write_request(self, slot: usize, request: Request) -> io::Result<()> {
        let word = request.target << 1 | u64::from(request.may_evict);
        let record = seal(&[&request.serial.to_le_bytes()[..], &word.to_le_bytes()].concat());
        (self.0).write_all_at(&record, REQUESTS + (slot * REQUEST_SIZE) as u64)
    }

    /// The last request from each slot, whether or not its member lives.
    pub fn requests(self) -> io::Result<Vec<(usize, Request)>> {
        let table = self.read(REQUESTS, SLOTS * REQUEST_SIZE)?;
        let records = table.as_chunks::<REQUEST_SIZE>().0.iter().enumerate();
        let written = records.filter(|(_, record)| u128::from_ne_bytes(**record) != 0);
        let parsed = written.filter_map(|(slot, record)| Some((slot, parse_request(record)?)));
        Ok(parsed.collect())
    }

    pub fn write_answer(self, asker: usize, slot: usize, serial: u32) -> io::Result<()> {
        (self.0).write_all_at(&serial.to_le_bytes(), page(asker) + 4 * slot as u64)
    }

    /// The serial of the asker's that each slot has last answered.
    pub fn answers(self, asker: usize) -> io::Result<Vec<u32>> {
        let bytes = self.read(page(asker), ANSWERS_SIZE)?;
        let serials = bytes.as_chunks().0.iter();
        Ok(serials.map(|&serial| u32::from_le_bytes(serial)).collect())
    }

    /// Leaves out the smallest budgets and holders, if need be.
    pub fn write_description(self, slot: usize, mut description: Description) -> io::Result<()> {
        let mut text = serde_json::to_vec(&description)?;
        // A checksum goes before it, and a zero after.
        while text.len() + 5 > DESCRIPTION_SIZE {
            if description.budgets.pop().is_none() & description.holders.pop().is_none() {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            text = serde_json::to_vec(&description)?;
        }
        text.resize(DESCRIPTION_SIZE - 4, 0);
        (self.0).write_all_at(&seal(&text), page(slot) + ANSWERS_SIZE as u64)
    }

    pub fn description(self, slot: usize) -> Option<Description> {
        let read = || {
            let record = (self.read(page(slot) + ANSWERS_SIZE as u64, DESCRIPTION_SIZE)).ok()?;
            serde_json::from_slice(unseal(&record)?.split(|&byte| byte == 0).next()?).ok()
        };
        // The first read may have met a write.
        read().or_else(read)
    }

    /// How many slots have ever been described.
    pub fn slots_used(self) -> io::Result<usize> {
        let size = self.0.metadata()?.len().min(FILE_SIZE);
        Ok(size.saturating_sub(PAGES).div_ceil(PAGE_SIZE) as usize)
    }
}
