//! Finds the out-of-memory errors in a log, or in a message that someone has pasted.
//!
//! ```
//! use stowage_trace::logs::{self, Contents};
//!
//! let text = "[rank3]: CUDA out of memory. Tried to\n[rank3]: allocate 2.00 GiB. GPU 3 has";
//! let Contents::Messages(messages) = logs::from_reader(text.as_bytes())? else { panic!() };
//! assert_eq!((messages[0].rank, messages[0].request_bytes), (Some(3), Some(2 << 30)));
//! # Ok::<(), stowage_trace::Error>(())
//! ```

mod llama;
mod message;
mod pattern;
mod pytorch;
mod stowage;
mod vllm;
mod writers;
mod xla;

use std::io::Read;
use std::path::Path;

pub use self::message::{Detail, Engine, Message};
use crate::formats::{TRACE_LAYOUTS, read_devices};
use crate::kind::Kind;
use crate::{Error, Trace, input};

const MAX_BYTES: u64 = 256 << 20;

/// What a file turned out to hold.
#[derive(Debug)]
pub enum Contents {
    /// What [`Trace::read_all`] gives.
    Traces(Vec<Trace>),
    /// The last error of each process, engine and device, in order of rank. There is at least one.
    Messages(Vec<Message>),
}

/// Reads a log, or any file that [`Trace::read_all`] does. The content tells which.
pub fn read(path: impl AsRef<Path>) -> Result<Contents, Error> {
    input::with_file(path.as_ref(), from_reader)
}

/// Reads what [`read`] does from any source.
pub fn from_reader(reader: impl Read) -> Result<Contents, Error> {
    let (kind, input) = Kind::of(reader, &TRACE_LAYOUTS)?;
    if !matches!(kind, Kind::Log | Kind::Text | Kind::Bracketed) {
        return read_devices(input).map(Contents::Traces);
    }
    let bytes = input::read_whole(input, MAX_BYTES, "the text, if it is a log,")?;
    let mut messages = Vec::new();
    for writer in writers::split(&String::from_utf8_lossy(&bytes))? {
        let finders = [
            stowage::find,
            pytorch::find,
            vllm::find,
            xla::find,
            llama::find,
        ];
        let mut found = Vec::from_iter(finders.iter().flat_map(|find| find(&writer.text)));
        if found.is_empty() {
            found.extend(pytorch::find_without_figures(&writer.text));
        }
        let rank = writer.rank;
        messages.extend(found.into_iter().map(|found| Message { rank, ..found }));
    }
    // A launcher repeats its workers' errors, and one that is cut short adds nothing to a whole one.
    if messages.iter().any(Message::has_figures) {
        messages.retain(Message::has_figures);
    }
    messages.sort_by_key(|message| message.rank);
    if !messages.is_empty() {
        return Ok(Contents::Messages(messages));
    }
    let no_error = "no out-of-memory error of PyTorch, vLLM, JAX, TensorFlow, llama.cpp or Stowage";
    let advice = "To record a file that says more, run the job under `stowage run --explain`";
    Err(Error::new(match read_devices(&bytes[..]) {
        Err(error) if kind != Kind::Log => {
            format!("{error}. As a log, it has {no_error}. {advice}")
        }
        _ => format!("the log has {no_error}. {advice}"),
    }))
}
