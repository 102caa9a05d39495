//! What another allocator would hold for the same job, found by replaying it.

use crate::player::{Bare, Player};
use crate::progress::Progress;
use crate::source::is_of_pytorch;
use anyhow::Result;
use std::borrow::Cow;
use std::time::Duration;
use stowage::{Backend, ErrorKind, Policy, Space};
use stowage_models::{expandable_peak_held, pytorch_segment_size};
use stowage_trace::{Event, Origin, Trace, TraceBuilder};

/// The search for the smallest limit stops within 1/1024 of it, or after this many events.
const PRECISION: u64 = 1024;
const MAX_SEARCHED_EVENTS: usize = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocator {
    ExpandableSegments,
    Pool(Policy),
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::ExpandableSegments => "expandable_segments",
            Self::Pool(policy) => policy.name(),
        }
    }

    /// What turns it on, in STOWAGE_CONF or PYTORCH_CUDA_ALLOC_CONF.
    pub fn settings(self) -> String {
        match self {
            Self::ExpandableSegments => "expandable_segments:True".into(),
            Self::Pool(policy) => format!("pool={policy}"),
        }
    }

    pub fn how(self, origin: &Origin) -> String {
        let settings = self.settings();
        match self {
            Self::ExpandableSegments => {
                let without = origin.stowage_pool.map_or("", |_| ", without Stowage");
                format!("PYTORCH_CUDA_ALLOC_CONF={settings}{without}")
            }
            Self::Pool(Policy::PAGED) if is_of_pytorch(origin) && origin.stowage_pool.is_none() => {
                "stowage.use_torch_cuda()".into()
            }
            Self::Pool(_) if is_of_pytorch(origin) => {
                format!("stowage.use_torch_cuda({settings:?})")
            }
            Self::Pool(_) => format!("STOWAGE_CONF={settings}"),
        }
    }

    /// Its peak held, if it completes. The environment has no say: it may still ask for a recording
    /// into the very file that is being explained.
    pub fn peak_held(self, trace: &Trace, limit: Option<u64>) -> Result<Option<u64>> {
        let Self::Pool(policy) = self else {
            return Ok(expandable_peak_held(trace, limit));
        };
        let device = Backend::Dry.open(0)?;
        device.set_limit(Space::Device, limit)?;
        device.set_retry_timeout(Duration::ZERO);
        let pool = policy.pool(&device)?;
        let progress = Progress::bar(&format!("replaying on {policy}"), trace.events().len());
        let is_full = |error: &stowage::Error| {
            matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TooLarge)
        };
        match Player::new(trace, &pool)?.play(&mut Bare, &progress) {
            Ok(_) => Ok(Some(pool.stats().peak_held_bytes)),
            Err(error) if error.downcast_ref().is_some_and(is_full) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Bisects below `held`. It tries `room` first, so that the result is on the right side of it.
    pub fn smallest_limit(self, trace: &Trace, held: u64, room: u64) -> Result<u64> {
        let (mut fails, mut fits) = (trace.peak_live_bytes().saturating_sub(1), held);
        let mut first = Some(room).filter(|room| (fails + 1..fits).contains(room));
        for _ in 0..=MAX_SEARCHED_EVENTS / trace.events().len().max(1) {
            if first.is_none() && fits.saturating_sub(fails) <= (fits / PRECISION).max(1) {
                break;
            }
            let limit = first.take().unwrap_or(fails.midpoint(fits));
            match self.peak_held(trace, Some(limit))? {
                Some(held) => fits = held.clamp(fails + 1, limit),
                None => fails = limit,
            }
        }
        Ok(fits)
    }
}

/// The trace as another allocator would see it. PyTorch's own code cuts the blocks of a private pool
/// under each of them, so there the buffers are the pool's segments.
pub fn with_private_segments(trace: &Trace) -> Result<Cow<'_, Trace>> {
    let origin = trace.origin();
    let failed = origin
        .failure
        .as_ref()
        .filter(|failure| failure.is_event && failure.private_pool.is_some());
    if origin.private_segments.is_empty() && failed.is_none() {
        return Ok(Cow::Borrowed(trace));
    }
    // Each is an event, an id above the slots, and a size unless it is a free.
    let mut changes = Vec::new();
    for (id, segment) in (1u64 << 32..).zip(&origin.private_segments) {
        changes.push((segment.taken, id, Some(segment.bytes)));
        changes.extend(segment.given_back.map(|event| (event, id, None)));
    }
    changes.sort_by_key(|&(event, id, _)| (event, id));
    let (mut builder, mut changes) = (TraceBuilder::new(), changes.into_iter().peekable());
    let mut is_private = vec![false; trace.slot_count()];
    for (index, &event) in trace.events().iter().enumerate() {
        while let Some((_, id, size)) = changes.next_if(|change| change.0 <= index) {
            match size {
                Some(size) => builder.alloc(id, size),
                None => builder.free(id),
            }?;
        }
        match event {
            Event::Alloc { slot, stream, size } => {
                is_private[slot as usize] = origin.private_buffers.contains_key(&index);
                let size = match failed.is_some_and(|failure| failure.event == index) {
                    true => pytorch_segment_size(size),
                    false => size,
                };
                if !is_private[slot as usize] {
                    builder.alloc_on(slot.into(), size, stream.into(), None)?;
                }
            }
            Event::Free { slot, .. } if !is_private[slot as usize] => builder.free(slot.into())?,
            _ => {}
        }
    }
    Ok(Cow::Owned(builder.finish()))
}
