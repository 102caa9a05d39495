//! Reads a file of any format, and chooses among its devices.

use std::io::Read;
use std::path::Path;

use crate::error::excerpt;
use crate::input;
use crate::kind::{Kind, unreadable};
use crate::table::{Layout, Table};
use crate::{Error, Origin, Snapshot, Trace, profile, pytorch, rmm, rows, timeline};

pub(crate) static TRACE_LAYOUTS: [&Layout; 2] = [&rows::LAYOUT, &rmm::LAYOUT];
const MAX_CSV_BYTES: u64 = 4 << 30;

pub(crate) enum Content<'a> {
    Table(Box<Table<'a>>),
    /// At least one trace.
    Devices(Vec<Trace>),
}

impl Trace {
    /// Reads a CSV trace, a PyTorch memory snapshot or profile, or a pool snapshot, plain or
    /// gzipped. The content tells which.
    ///
    /// Of several devices it takes the one GPU that has a history. If there is no such one, the
    /// error lists them; see [`Trace::read_device`] and [`Trace::read_all`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        input::with_file(path.as_ref(), Self::from_reader)
    }

    /// Reads what [`Trace::read`] does from any source, which needs no buffering.
    pub fn from_reader(reader: impl Read) -> Result<Self, Error> {
        choose(read_devices(reader)?, Choice::Obvious)
    }

    /// Like [`Trace::read`], but takes the GPU with the ordinal `device`. A CSV trace is of one
    /// device, and is read whole.
    pub fn read_device(path: impl AsRef<Path>, device: u32) -> Result<Self, Error> {
        input::with_file(path.as_ref(), |file| {
            choose(read_devices(file)?, Choice::Gpu(device))
        })
    }

    /// Like [`Trace::read`], but takes what a profile has of the CPU.
    pub fn read_cpu(path: impl AsRef<Path>) -> Result<Self, Error> {
        input::with_file(path.as_ref(), |file| {
            choose(read_devices(file)?, Choice::Cpu)
        })
    }

    /// Like [`Trace::read`], but gives a trace for each device: the GPUs in order, then the CPU.
    pub fn read_all(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        input::with_file(path.as_ref(), read_devices)
    }
}

pub(crate) fn read_devices(reader: impl Read) -> Result<Vec<Trace>, Error> {
    match open(reader, &TRACE_LAYOUTS)? {
        Content::Table(table) => Ok(vec![rows::read(*table)?]),
        Content::Devices(traces) => Ok(traces),
    }
}

/// Reads a CSV table of one of `layouts` up to its header, or any other format to its end.
pub(crate) fn open<'a>(
    reader: impl Read + 'a,
    layouts: &[&'static Layout],
) -> Result<Content<'a>, Error> {
    let (kind, input) = Kind::of(reader, layouts)?;
    let traces = match kind {
        Kind::Table | Kind::Text => {
            let table = Table::open(input::limited(input, MAX_CSV_BYTES), layouts)?;
            if table.layout != &rmm::LAYOUT {
                return Ok(Content::Table(Box::new(table)));
            }
            vec![rmm::read(table)?]
        }
        Kind::Log => {
            return Err(Error::new(
                "the file is a log or an error message, which has no allocations to replay; `stowage explain` reads it",
            ));
        }
        Kind::PyTorchSnapshot(wrapping) => pytorch::read(wrapping, input)?,
        Kind::PoolSnapshot => vec![Snapshot::from_reader(input)?.to_trace()?],
        Kind::Profile | Kind::Bracketed => profile::read(input)?,
        Kind::Timeline => vec![timeline::read(input)?],
        Kind::Unreadable(what) => return Err(unreadable(what)),
    };
    Ok(Content::Devices(traces))
}

#[derive(Clone, Copy)]
pub(crate) enum Choice {
    /// The only GPU with a history, or else the only GPU, or else the CPU.
    Obvious,
    Gpu(u32),
    Cpu,
}

pub(crate) fn choose(mut traces: Vec<Trace>, choice: Choice) -> Result<Trace, Error> {
    let rank = |origin: &Origin| (origin.ordinal().is_none(), origin.lacks_history);
    let best = traces.iter().map(|trace| rank(&trace.origin)).min();
    let is_chosen = |origin: &Origin| match (choice, origin.device.as_deref()) {
        (Choice::Obvious, _) => Some(rank(origin)) == best,
        (_, None) => true,
        (Choice::Gpu(ordinal), _) => origin.ordinal() == Some(ordinal),
        (Choice::Cpu, Some(device)) => device == "cpu",
    };
    let chosen = Vec::from_iter((0..traces.len()).filter(|&at| is_chosen(&traces[at].origin)));
    let lacks = |what: String| {
        let names = traces
            .iter()
            .filter_map(|trace| trace.origin.device.as_ref());
        let names = Vec::from_iter(names.map(excerpt)).join(", ");
        Err(Error::new(format!(
            "the file has nothing of {what}; it has {names}"
        )))
    };
    let mut trace = match (choice, &chosen[..]) {
        (Choice::Gpu(ordinal), []) => return lacks(format!("device {ordinal}")),
        (Choice::Cpu, []) => return lacks("the CPU".into()),
        (Choice::Obvious, &[at]) | (Choice::Gpu(_) | Choice::Cpu, &[at, ..]) => traces.remove(at),
        (Choice::Obvious, _) => {
            let ordinals = chosen.iter().filter_map(|&at| traces[at].origin.ordinal());
            return Err(Error::new(format!(
                "the file has devices {:?}; choose one with `--snapshot-device N`, or in Rust with `Trace::read_device`",
                Vec::from_iter(ordinals)
            )));
        }
    };
    let others = traces.into_iter().filter_map(|other| other.origin.device);
    trace.origin.other_devices = others.collect();
    Ok(trace)
}
