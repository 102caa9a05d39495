//! The traces, by size and by whether the pools' rules were chosen with them in view.

use anyhow::Result;
use std::path::{Path, PathBuf};
use stowage_bench::workloads::Workload;
use stowage_trace::{Event, Trace, TraceWriter};

pub type Traces = Vec<(&'static str, Trace)>;

/// A trace that is given by its path counts as large from this peak on.
const LARGE: u64 = 4 << 30;
const HELD_OUT_SEED: u64 = 2;

#[derive(Default)]
pub struct Sets {
    pub small: Traces,
    pub small_held_out: Traces,
    pub large: Traces,
    pub large_held_out: Traces,
    pub shifting: Traces,
    pub shifting_held_out: Traces,
}

impl Sets {
    pub fn recorded() -> Result<Self> {
        Ok(Self {
            small: folder("traces")?,
            small_held_out: folder("traces/held-out/small")?,
            large: folder("traces/large")?,
            large_held_out: folder("traces/held-out")?,
            shifting: generated(&Workload::SHIFTING, 1),
            shifting_held_out: generated(&Workload::SHIFTING, HELD_OUT_SEED),
        })
    }

    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        let traces = paths
            .iter()
            .map(|path| load(path))
            .collect::<Result<Traces>>()?;
        let (large, small) =
            (traces.into_iter()).partition(|(_, trace)| trace.peak_live_bytes() >= LARGE);
        Ok(Self {
            small,
            large,
            ..Self::default()
        })
    }
}

pub fn generated(workloads: &[Workload], seed: u64) -> Traces {
    let generate = |workload: &Workload| (workload.name(), workload.generate(seed));
    workloads.iter().map(generate).collect()
}

pub fn save_shifting(folder: &Path) -> Result<()> {
    for (name, trace) in generated(&Workload::SHIFTING, HELD_OUT_SEED) {
        let mut writer = TraceWriter::new(Vec::new())?;
        for event in trace.events() {
            match *event {
                Event::Alloc { slot, size, .. } => writer.alloc(slot.into(), size, 0, None)?,
                Event::Free { slot, .. } => writer.free(slot.into(), 0)?,
                _ => {}
            }
        }
        std::fs::write(folder.join(name).with_extension("csv"), writer.into_inner())?;
    }
    Ok(())
}

fn folder(path: &str) -> Result<Traces> {
    let mut paths =
        (std::fs::read_dir(path)?.map(|entry| Ok(entry?.path()))).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "gz"));
    paths.sort();
    paths.iter().map(|path| load(path)).collect()
}

fn load(path: &Path) -> Result<(&'static str, Trace)> {
    let name = path.file_prefix().unwrap_or_default().display().to_string();
    Ok((name.leak(), Trace::read(path)?))
}
