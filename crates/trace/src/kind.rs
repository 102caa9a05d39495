//! Tells what a file is from its first bytes.

use std::io::{Cursor, Read};

use crate::input::{self, Input};
use crate::pytorch::Wrapping;
use crate::table::{Layout, Table};
use crate::{Error, profile, snapshot};

const HEAD_BYTES: u64 = 64 << 10;

/// What people have at hand and Stowage cannot use, by how it starts or by what it says.
const SIGNATURES: [(&[u8], &str); 9] = [
    (b"\x89PNG", "a picture; paste the text that it shows"),
    (b"\xff\xd8\xff", "a picture; paste the text that it shows"),
    (b"%PDF", "a PDF; paste the text that it shows"),
    (b"\xff\xfe", "UTF-16 text; save it as UTF-8"),
    (b"\xfe\xff", "UTF-16 text; save it as UTF-8"),
    (b"\x28\xb5\x2f\xfd", "packed with zstd; unpack it first"),
    (b"\xfd7zXZ", "packed with xz; unpack it first"),
    (
        b"SQLite format 3",
        "a database, such as Nsight Systems exports",
    ),
    (b"GGUF", "a model's weights"),
];
const PHRASES: [(&str, &str); 3] = [
    (
        "<title>GPU Memory Timeline HTML",
        "the picture that export_memory_timeline draws, which has no figures; export to a name that ends in .raw.json.gz",
    ),
    (
        "PyTorch CUDA memory summary",
        "the table of torch.cuda.memory_summary(), which names no request and no holder",
    ),
    (
        "NVIDIA-SMI",
        "the output of nvidia-smi, which shows what each process holds but not why",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Its header is among its first lines.
    Table,
    /// Text that speaks of memory running out.
    Log,
    /// Any other text, which may be a damaged table or a long log.
    Text,
    /// The same, but it starts as JSON may.
    Bracketed,
    PyTorchSnapshot(Wrapping),
    PoolSnapshot,
    Profile,
    Timeline,
    Unreadable(&'static str),
}

impl Kind {
    /// Also gives all of the file's bytes, unpacked.
    pub(crate) fn of<'a>(
        reader: impl Read + 'a,
        layouts: &[&'static Layout],
    ) -> Result<(Self, Input<'a>), Error> {
        let (mut input, mut head) = (input::open(reader)?, Vec::new());
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let kind = Self::of_bytes(&head).unwrap_or_else(|| Self::of_text(&head, layouts));
        let whole = Cursor::new(head).chain(input);
        Ok((kind, input::limited(whole, input::MAX_BYTES)))
    }

    fn of_bytes(head: &[u8]) -> Option<Self> {
        match head {
            // Every pickle of protocol 2 or later starts with this opcode, and no UTF-8 text does.
            [0x80, ..] => Some(Self::PyTorchSnapshot(Wrapping::None)),
            [b'P', b'K', 3, 4, ..] => Some(Self::PyTorchSnapshot(Wrapping::Zip)),
            _ => (SIGNATURES.iter())
                .find(|(start, _)| head.starts_with(start))
                .map(|&(_, what)| Self::Unreadable(what)),
        }
    }

    fn of_text(head: &[u8], layouts: &[&'static Layout]) -> Self {
        let text = String::from_utf8_lossy(head);
        let packed = String::from_iter(text.to_lowercase().split_whitespace());
        let has_any = |words: &[&str]| words.iter().any(|word| packed.contains(word));
        let starts_with_any =
            |starts: &[&str]| starts.iter().any(|start| packed.starts_with(start));
        // A title above a table, or a line of a log, may start with a bracket too.
        let is_json = starts_with_any(&["{\"", "{}", "[{", "[[", "[]"]) || packed.len() == 1;
        let is_json = is_json && starts_with_any(&["{", "["]);
        if is_json && profile::is_profile(head) {
            Self::Profile
        } else if Table::open(input::limited(head, HEAD_BYTES), layouts).is_ok() {
            Self::Table
        } else if is_json && snapshot::is_snapshot(head) {
            Self::PoolSnapshot
        } else if is_json && has_any(&["\"segments\":", "\"device_traces\":", "\"total_size\":"]) {
            Self::PyTorchSnapshot(Wrapping::Json)
        } else if packed.starts_with('<') && has_any(&["local_files="]) {
            Self::PyTorchSnapshot(Wrapping::Page)
        } else if is_json && has_any(&["\"ph\":"]) {
            Self::Profile
        } else if has_any(&[
            "outofmemory",
            "failedtoallocate",
            "gpu_memory_util",
            "gpumemoryutil",
        ]) {
            Self::Log
        } else if let Some((_, what)) = PHRASES.iter().find(|(words, _)| text.contains(words)) {
            // A long log may only begin with it.
            match head.len() as u64 == HEAD_BYTES && !packed.starts_with('<') {
                true => Self::Text,
                false => Self::Unreadable(what),
            }
        } else if packed.starts_with("[[") {
            Self::Timeline
        } else if is_json && !text.contains("}\n{") {
            Self::Profile
        } else if starts_with_any(&["{", "["]) {
            Self::Bracketed
        } else {
            Self::Text
        }
    }
}

pub(crate) fn unreadable(what: &str) -> Error {
    Error::new(format!(
        "the file is {what}. `stowage run --explain -- COMMAND` records a file that says why a job runs out of memory"
    ))
}
