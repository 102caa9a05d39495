//! A pool's regions and blocks at one moment, as plain data and as versioned JSON.

use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use stowage_core::{Size, SpanState};
use stowage_pool::Pool;

use crate::error::excerpt;
use crate::{Error, Format, Trace, TraceBuilder};

const FORMAT: &str = "stowage-snapshot";
const VERSION: u32 = 1;
/// Room for about ten million blocks.
const MAX_BYTES: u64 = 1 << 30;

/// What a pool held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The device, as `cuda:0`.
    pub device: String,
    /// The pool's policy.
    pub pool: String,
    /// The device's limit on the pool's space.
    pub limit: Option<u64>,
    /// The bytes asked for by live buffers.
    pub live_bytes: u64,
    /// The bytes held from the driver.
    pub held_bytes: u64,
    /// The driver allocations, oldest first. A paged pool has one, with gaps between its blocks.
    pub regions: Vec<SnapshotRegion>,
}

/// One driver allocation of a [`Snapshot`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotRegion {
    /// Its ranges, in order of offset.
    pub blocks: Vec<SnapshotBlock>,
}

/// One range of a [`SnapshotRegion`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotBlock {
    /// Where it starts in the region.
    pub offset: u64,
    /// Its bytes, padding included.
    pub size: u64,
    /// What it is used for.
    #[serde(with = "StateName")]
    pub state: SpanState,
    /// Its buffer's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Serialize)]
struct Header<T> {
    format: String,
    version: u32,
    #[serde(flatten)]
    body: T,
}

#[derive(Deserialize)]
struct Version {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StateName {
    Live,
    Pending,
    Free,
}

impl StateName {
    fn serialize<S: serde::Serializer>(state: &SpanState, out: S) -> Result<S::Ok, S::Error> {
        let name = match state {
            SpanState::Live => Self::Live,
            SpanState::Free => Self::Free,
            _ => Self::Pending,
        };
        Serialize::serialize(&name, out)
    }

    fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<SpanState, D::Error> {
        Ok(match Deserialize::deserialize(input)? {
            Self::Live => SpanState::Live,
            Self::Pending => SpanState::Pending,
            Self::Free => SpanState::Free,
        })
    }
}

/// Whether JSON that starts with `head` is a pool snapshot, whose `format` comes before its blocks.
pub(crate) fn is_snapshot(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains(&format!("{FORMAT:?}"))
}

impl Snapshot {
    /// Takes a snapshot.
    pub fn of(pool: &Pool) -> Self {
        let (spans, stats) = (pool.spans(), pool.stats());
        let regions = spans
            .chunk_by(|a, b| a.region == b.region)
            .map(|spans| SnapshotRegion {
                blocks: (spans.iter())
                    .map(|span| SnapshotBlock {
                        offset: span.offset,
                        size: span.size,
                        state: span.state,
                        name: span.name.clone(),
                    })
                    .collect(),
            });
        Self {
            device: pool.device().info().to_string(),
            pool: pool.name().into(),
            limit: pool.device().usage(pool.space()).limit,
            live_bytes: stats.live_bytes,
            held_bytes: stats.held_bytes,
            regions: regions.collect(),
        }
    }

    /// Writes it as JSON.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        serde_json::to_writer(
            &mut out,
            &Header {
                format: FORMAT.into(),
                version: VERSION,
                body: self,
            },
        )?;
        out.write_all(b"\n").and_then(|()| out.flush())
    }

    /// Reads what [`write`](Self::write) wrote, in this or any earlier release, up to 1 GiB.
    pub fn from_reader(input: impl Read) -> io::Result<Self> {
        let refuse = |cause: String| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("not a readable Stowage snapshot: {cause}"),
            )
        };
        let mut text = String::new();
        if input
            .take(MAX_BYTES + 1)
            .read_to_string(&mut text)
            .map_err(|error| refuse(error.to_string()))? as u64
            > MAX_BYTES
        {
            return Err(refuse("it is over 1 GiB".into()));
        }
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str(text).map_err(|error| refuse(error.to_string()))? {
            Version { format, .. } if format != FORMAT => {
                Err(refuse(format!("its format is {format:?}")))
            }
            Version {
                version: VERSION, ..
            } => serde_json::from_str(text).map_err(|error| refuse(error.to_string())),
            Version { version, .. } => Err(refuse(format!(
                "it has version {version}, and this release reads up to {VERSION}"
            ))),
        }
    }

    /// Its live blocks, as a trace without a history.
    pub(crate) fn to_trace(&self) -> Result<Trace, Error> {
        let blocks = |state| {
            let all = self.regions.iter().flat_map(|region| &region.blocks);
            all.filter(move |block| block.state == state)
        };
        let mut builder = TraceBuilder::new();
        for (id, block) in (0..).zip(blocks(SpanState::Live)) {
            builder.alloc_on(id, block.size, 0, block.name.as_deref())?;
        }
        let mut trace = builder.finish();
        let sizes = |state| blocks(state).map(|block| block.size);
        let total = |state| Size(sizes(state).fold(0, u64::saturating_add));
        let origin = &mut trace.origin;
        origin.format = Format::PoolSnapshot;
        origin.device = Some(self.device.clone());
        (origin.lacks_history, origin.live_before) = (true, trace.slot_count);
        origin.capacity_bytes = self.limit;
        origin.peak_held_bytes =
            Some(self.held_bytes).filter(|&held| held >= trace.peak_live_bytes);
        origin.notes = vec![
            format!(
                "In the {} pool, {} waits for streams and {} is free; the largest free range is {}. \
                 Sizes include padding: the live buffers asked for {}.",
                excerpt(&self.pool),
                total(SpanState::Pending),
                total(SpanState::Free),
                Size(sizes(SpanState::Free).max().unwrap_or(0)),
                Size(self.live_bytes),
            ),
            "A pool snapshot has no history, so it shows no failed request, no earlier peak and no \
             growth. To record one, set STOWAGE_CONF=record=last.csv,record_last=100000."
                .into(),
        ];
        Ok(trace)
    }
}
