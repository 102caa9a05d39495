//! The file that a command reads: which of its devices, and what the reader should know of it.

use crate::progress::Progress;
use crate::text::{printable, wrap};
use anyhow::{Context, Result, ensure};
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;
use stowage::Size;
use stowage_trace::{Failure, Format, Origin, Trace};

/// A device as `--snapshot-device` takes it.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Gpu(u32),
    Cpu,
}

impl FromStr for Choice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("cpu") {
            return Ok(Self::Cpu);
        }
        let ordinal = text.rsplit(':').next().and_then(|last| last.parse().ok());
        ordinal
            .map(Self::Gpu)
            .context("write a GPU, as 1 or cuda:1, or cpu")
    }
}

impl Choice {
    /// Keeps what is of this device, or names none.
    pub fn keep<T>(self, all: &mut Vec<T>, device: impl Fn(&T) -> Option<&str>) -> Result<()> {
        let names = Vec::from_iter(all.iter().filter_map(&device).map(printable)).join(", ");
        all.retain(|one| device(one).is_none_or(|name| name.parse().ok() == Some(self)));
        let what = match self {
            Self::Gpu(ordinal) => format!("device {ordinal}"),
            Self::Cpu => "the CPU".into(),
        };
        ensure!(
            !all.is_empty(),
            "the file has nothing of {what}; it has {names}"
        );
        Ok(())
    }
}

pub fn read(path: &Path, choice: Option<Choice>) -> Result<Trace> {
    let _spinner = Progress::spinner("reading");
    Ok(match choice {
        Some(Choice::Gpu(ordinal)) => Trace::read_device(path, ordinal),
        Some(Choice::Cpu) => Trace::read_cpu(path),
        None => Trace::read(path),
    }?)
}

pub fn read_all(path: &Path) -> Result<Vec<Trace>> {
    let _spinner = Progress::spinner("reading");
    Ok(Trace::read_all(path)?)
}

pub fn is_of_pytorch(origin: &Origin) -> bool {
    matches!(origin.format, Format::PyTorchSnapshot | Format::Profile)
}

/// What PyTorch really held, where the file gives a figure that can be true.
pub fn pytorch_peak_held(trace: &Trace) -> Option<u64> {
    let origin = trace.origin();
    origin.peak_held_bytes.filter(|_| is_of_pytorch(origin))
}

/// `4 GiB at model.py:7 attend`.
pub fn request(failure: &Failure) -> String {
    let place = (failure.name.as_deref()).map(|name| format!(" at {}", printable(name)));
    format!("{}{}", Size(failure.bytes), place.unwrap_or_default())
}

/// Sentences on what the file hides, and on the devices that were not read.
pub fn notes(origin: &Origin) -> Vec<String> {
    let mut notes = Vec::from_iter(origin.notes.iter().cloned());
    if let (Some(device), others @ [_, ..]) = (&origin.device, &origin.other_devices[..]) {
        notes.push(format!(
            "This is {device}. The file also has {}; choose with --snapshot-device.",
            others.join(", ")
        ));
    }
    notes
}

/// What follows a table of pools: whether it counts a failed request, and the [`notes`].
pub fn write_notes(out: &mut impl Write, trace: &Trace) -> io::Result<()> {
    let failure = trace.origin().failure.as_ref().map(|failure| {
        format!(
            "The job ran out of memory asking for {}. These figures {} that failed request; `stowage explain` says why it failed.",
            request(failure),
            if failure.is_event { "count" } else { "do not count" },
        )
    });
    let mut notes = failure.into_iter().chain(notes(trace.origin()));
    notes.try_for_each(|note| writeln!(out, "\n{}", wrap(&note, "")))
}
