//! Takes a snapshot out of what it was saved in.

use std::io::Cursor;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use zip::ZipArchive;

use crate::Error;
use crate::input::{Input, read_whole};

const MAX_BYTES: u64 = 1 << 30;
/// A snapshot packs less than a hundredfold. Past the allowance, this ratio marks a zip bomb.
const MAX_ZIP_RATIO: u64 = 200;
const ZIP_ALLOWANCE: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wrapping {
    None,
    /// By `torch.save`, or by someone who had to attach the pickle to an issue.
    Zip,
    /// The page of `torch.cuda._memory_viz`.
    Page,
    Json,
}

impl Wrapping {
    /// The bytes of the pickle, or of the JSON.
    pub(super) fn unwrap(self, input: Input) -> Result<Vec<u8>, Error> {
        let bytes = read_whole(input, MAX_BYTES, "the snapshot")?;
        match self {
            Self::None | Self::Json => Ok(bytes),
            Self::Zip => unzip(&bytes),
            Self::Page => from_page(&bytes).ok_or_else(|| {
                Error::new("the page is from torch.cuda._memory_viz, but its snapshot is truncated or damaged")
            }),
        }
    }
}

fn unzip(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let damaged = |error| Error::new(format!("the zip archive cannot be read: {error}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let is_pickle = |name: &String| {
        (name.ends_with(".pkl") || name.ends_with(".pickle")) && !name.starts_with("__MACOSX/")
    };
    let names = Vec::from_iter(
        archive
            .file_names()
            .flatten()
            .map(String::from)
            .filter(is_pickle),
    );
    let [name] = &names[..] else {
        return Err(Error::new(format!(
            "the file is a zip archive with {} pickles, not with one snapshot; unpack it, or save a spreadsheet as CSV",
            names.len()
        )));
    };
    let limit = (bytes.len() as u64 * MAX_ZIP_RATIO).clamp(ZIP_ALLOWANCE, MAX_BYTES);
    let file = archive.by_name(name).map_err(damaged)?;
    read_whole(file, limit, "the pickle in the zip archive")
}

/// The page's script sets `local_files` to a JSON list. The script itself is never run.
fn from_page(bytes: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct File<'a> {
        base64: &'a str,
    }
    let (_, script) = str::from_utf8(bytes).ok()?.split_once("local_files =")?;
    let mut json = serde_json::Deserializer::from_str(script);
    let [file] = <[File; 1]>::deserialize(&mut json).ok()?;
    BASE64_STANDARD.decode(file.base64).ok()
}
