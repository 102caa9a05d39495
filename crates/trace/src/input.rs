//! Opens a file as a stream of bytes, unpacking gzip and refusing what is too large.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::Error;

/// Only profiles may be this large.
pub(crate) const MAX_BYTES: u64 = 64 << 30;
/// Recorded traces pack about fivefold. Past the allowance, this ratio marks a gzip bomb.
const MAX_GZIP_RATIO: u64 = 100;
const GZIP_ALLOWANCE: u64 = 256 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) type Input<'a> = BufReader<Box<dyn Read + 'a>>;

/// Runs `read` on the file at `path`, and names the file in any error.
pub(crate) fn with_file<T>(
    path: &Path,
    read: impl FnOnce(File) -> Result<T, Error>,
) -> Result<T, Error> {
    File::open(path)
        .map_err(Error::from)
        .and_then(read)
        .map_err(|error| error.in_file(path))
}

/// The unpacked bytes of `reader`.
pub(crate) fn open<'a>(reader: impl Read + 'a) -> Result<Input<'a>, Error> {
    let mut input = buffered(reader)?;
    if input.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        input = buffered(Gunzip {
            decoder: MultiGzDecoder::new(Counted {
                reader: input,
                bytes: 0,
                limit: MAX_BYTES,
            }),
            bytes: 0,
        })?;
    }
    match input.fill_buf()? {
        [] => Err(Error::new("the file is empty")),
        [0xef, 0xbb, 0xbf, ..] => {
            input.consume(3);
            Ok(input)
        }
        _ => Ok(input),
    }
}

/// All of `reader`, or an error that calls it `what` if it is longer than `limit`.
pub(crate) fn read_whole(reader: impl Read, limit: u64, what: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let limit = stowage_core::Size(limit);
        return Err(Error::new(format!(
            "{what} is larger than the limit of {limit}"
        )));
    }
    Ok(bytes)
}

/// A pipe may deliver one byte at a time, so the bytes that tell the format are gathered first.
fn buffered<'a>(mut reader: impl Read + 'a) -> io::Result<Input<'a>> {
    let mut start = Vec::new();
    reader.by_ref().take(8).read_to_end(&mut start)?;
    Ok(limited(Cursor::new(start).chain(reader), MAX_BYTES))
}

/// The bytes of `reader`, and an error past `limit`, which is a whole number of GiB or never met.
pub(crate) fn limited<'a>(reader: impl Read + 'a, limit: u64) -> Input<'a> {
    let reader = Counted {
        reader,
        bytes: 0,
        limit,
    };
    BufReader::with_capacity(BUFFER_BYTES, Box::new(reader))
}

struct Counted<R> {
    reader: R,
    bytes: u64,
    limit: u64,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.reader.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.bytes += count as u64;
        if self.bytes > self.limit {
            let cause = format!(
                "the file holds more than the limit of {} GiB",
                self.limit >> 30
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        Ok(count)
    }
}

struct Gunzip<R> {
    decoder: MultiGzDecoder<Counted<R>>,
    bytes: u64,
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the gzip data is truncated or damaged: {error}"),
            )
        })?;
        self.bytes += count as u64;
        if self.bytes > GZIP_ALLOWANCE.max(self.decoder.get_ref().bytes * MAX_GZIP_RATIO) {
            let cause = format!(
                "the gzip data unpacks to more than {MAX_GZIP_RATIO} times its size; if that is intended, unpack it first"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        Ok(count)
    }
}
