//! Whether another allocator would help, and how far the file can tell.

use super::diagnosis::{Cause, Diagnosis};
use super::outlook::Outlook;
use super::replay::{Allocator, with_private_segments};
use super::room::Limiter;
use crate::source::{is_of_pytorch, pytorch_peak_held};
use anyhow::Result;
use stowage::Policy;
use stowage_models::{EXPANDABLE_PAGE_BYTES, Model};
use stowage_trace::{Event, Format, Origin, Trace};

/// A replay takes about 100 bytes for each live buffer, which is too much past this many.
pub const MAX_LIVE_BUFFERS: usize = 2_000_000;
/// Growth that would take more steps than this to fill the room is left out of a verdict.
const FAR_STEPS: u64 = 10_000;
const CUDA_PAGE_BYTES: u64 = 2 << 20;

pub struct Remedy {
    pub allocator: Allocator,
    /// For a job that died, the least under which the replay completes. Otherwise its peak held.
    pub needs_bytes: u64,
    pub saves_bytes: Option<u64>,
    /// Only for a job that died.
    pub verdict: Option<Verdict>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Fits,
    /// It gets past the request, and the job then grows until it fails again.
    Buys {
        steps: u64,
    },
    /// The file cannot tell.
    Unknown,
    TooMuch,
}

#[derive(Default)]
pub struct Remedies {
    /// The thriftiest first. Empty where there is nothing to replay.
    pub list: Vec<Remedy>,
    /// What savings are counted from.
    pub baseline: Option<(Baseline, u64)>,
}

#[derive(Clone, Copy)]
pub enum Baseline {
    /// What the job held, or would have held had the failed request been served.
    Recorded,
    /// A model of PyTorch's allocator, where the file does not say what it held.
    Modelled,
    /// The neediest of the list, for a trace that does not say which allocator it ran on.
    Neediest(Allocator),
}

/// What is known of a job that died.
#[derive(Clone, Copy)]
pub struct Death<'a> {
    pub diagnosis: &'a Diagnosis,
    pub outlook: &'a Outlook,
}

impl Remedies {
    /// If the job died, `trace` has the failed request as an event.
    pub fn find(trace: &Trace, death: Option<Death>) -> Result<Self> {
        let origin = trace.origin();
        // PyTorch has no cache on the CPU, so no pool would hold less.
        let is_cpu = origin.device.as_deref() == Some("cpu");
        let is_foreign = matches!(origin.format, Format::Timeline | Format::RmmLog);
        if is_cpu || is_foreign || origin.lacks_history || trace.slot_count() > MAX_LIVE_BUFFERS {
            return Ok(Self::default());
        }
        let (replayed, mut list) = (with_private_segments(trace)?, Vec::new());
        for allocator in others(origin, death) {
            let Some(held) = allocator.peak_held(&replayed, None)? else {
                continue;
            };
            let room = death.map(|death| death.diagnosis.room.bytes());
            let needs_bytes = room.map_or(Ok(held), |room| {
                allocator.smallest_limit(&replayed, held, room)
            })?;
            list.push(Remedy {
                allocator,
                needs_bytes,
                saves_bytes: None,
                verdict: death.map(|death| {
                    death.verdict(trace, allocator, [needs_bytes, replayed.peak_live_bytes()])
                }),
            });
        }
        list.sort_by_key(|remedy| remedy.needs_bytes);
        let wanted = death.and_then(|death| death.diagnosis.wanted_bytes());
        let recorded = pytorch_peak_held(trace).map(|held| held.max(wanted.unwrap_or(0)));
        let baseline = match (recorded, is_of_pytorch(origin)) {
            (Some(bytes), _) => Some((Baseline::Recorded, bytes)),
            (None, true) => pytorch_peak_held_model(trace).map(|bytes| (Baseline::Modelled, bytes)),
            (None, false) => {
                (list.last()).map(|last| (Baseline::Neediest(last.allocator), last.needs_bytes))
            }
        };
        for remedy in &mut list {
            // What was held before the history may have been for a peak that any allocator has.
            let may_be_needed = |held| death.is_none() && remedy.needs_bytes < held - held / 100;
            let is_known = !origin.held_before_bytes.is_some_and(may_be_needed);
            let from = baseline.filter(|_| is_known);
            remedy.saves_bytes = from.map(|(_, bytes)| bytes.saturating_sub(remedy.needs_bytes));
        }
        Ok(Self { list, baseline })
    }
}

/// The allocators that the job did not run on.
fn others(origin: &Origin, death: Option<Death>) -> impl Iterator<Item = Allocator> {
    // To leave Stowage is also to leave its limit.
    let is_limited = death.is_some_and(|death| death.diagnosis.limiter == Some(Limiter::Stowage));
    let expandable = is_of_pytorch(origin) && !origin.expandable_segments && !is_limited;
    let pools = [Policy::PAGED, Policy::BFC].into_iter();
    let pools = pools.filter(|policy| origin.stowage_pool != Some(policy.name()));
    (expandable
        .then_some(Allocator::ExpandableSegments)
        .into_iter())
    .chain(pools.map(Allocator::Pool))
}

impl Death<'_> {
    /// The replay `needs` so much for a peak of so much `live`.
    fn verdict(self, trace: &Trace, allocator: Allocator, [needs, live]: [u64; 2]) -> Verdict {
        let (diagnosis, outlook) = (self.diagnosis, self.outlook);
        let room = diagnosis.room.bytes();
        if matches!(
            diagnosis.cause,
            Cause::Refused | Cause::CacheKeptFromPrivatePool
        ) {
            return Verdict::Unknown;
        }
        let knows_room = diagnosis.room.known().is_some() || diagnosis.is_surely_too_much();
        let is_over =
            |bytes: u64| knows_room && bytes.saturating_sub(self.repacking_bytes(allocator)) > room;
        if is_over(live) {
            return Verdict::TooMuch;
        }
        let error = match allocator {
            // Under PyTorch it pads regions and keeps streams apart, so its buffers lie elsewhere.
            Allocator::Pool(Policy::BFC) if is_of_pytorch(trace.origin()) => {
                return Verdict::Unknown;
            }
            // The real ones begin a new segment when their addresses run out.
            Allocator::ExpandableSegments => EXPANDABLE_PAGE_BYTES,
            Allocator::Pool(_) => 0,
        };
        let Some(spare) = room.checked_sub(needs) else {
            return match is_over(needs.saturating_sub(error)) {
                true => Verdict::TooMuch,
                false => Verdict::Unknown,
            };
        };
        let doubt =
            (outlook.rest_bytes).saturating_add(self.unseen_placement_bytes(trace, allocator));
        match spare.checked_div(outlook.bytes_per_step) {
            Some(steps) if steps < FAR_STEPS && diagnosis.room.known().is_none() => {
                Verdict::Unknown
            }
            Some(steps) if steps < FAR_STEPS => Verdict::Buys { steps: steps + 1 },
            _ if spare >= doubt.max(room / 100) => Verdict::Fits,
            _ => Verdict::Unknown,
        }
    }

    /// Expandable segments also change how a private pool is packed, which the replay leaves out.
    fn repacking_bytes(self, allocator: Allocator) -> u64 {
        let pools = self.diagnosis.private_pools.iter();
        let never_live =
            pools.map(|(_, usage)| usage.held_bytes.saturating_sub(usage.peak_live_bytes));
        match allocator {
            Allocator::ExpandableSegments => never_live.fold(0, u64::saturating_add),
            Allocator::Pool(_) => 0,
        }
    }

    /// The replay packs what was live before the history with no gaps. The real allocator may leave
    /// as many as PyTorch had, up to a page on each side of a buffer. Steps that repeat show the gaps.
    fn unseen_placement_bytes(self, trace: &Trace, allocator: Allocator) -> u64 {
        let origin = trace.origin();
        let (_, live) = super::holders::peak(trace, origin.live_before);
        let idle = origin.held_before_bytes.unwrap_or(0).saturating_sub(live);
        let page = match allocator {
            _ if self.outlook.is_in_loop => 0,
            Allocator::ExpandableSegments => EXPANDABLE_PAGE_BYTES,
            Allocator::Pool(_) => CUDA_PAGE_BYTES,
        };
        idle.min(page.saturating_mul(2 * origin.live_before as u64))
    }
}

/// `None` if the trace asks for so much in all that the model's addresses could overflow.
fn pytorch_peak_held_model(trace: &Trace) -> Option<u64> {
    let asked = trace.events().iter().map(|event| match *event {
        Event::Alloc { size, .. } => u128::from(size),
        _ => 0,
    });
    (asked.sum::<u128>() < 1 << 62).then(|| Model::PyTorch.replay(trace).peak_held_bytes)
}
