//! All that is found out about one device, as data.

use super::changes::{Change, OFFLOADED};
use super::diagnosis::{Cause, Diagnosis};
use super::growth::{self, Growth};
use super::holders::{self, Holder};
use super::outlook::Outlook;
use super::private;
use super::remedies::{Death, MAX_LIVE_BUFFERS, Remedies, Verdict};
use super::steps::Steps;
use anyhow::Result;
use stowage::Size;
use stowage_trace::{Event, Failure, Origin, Trace};

/// A dying job still allocates a little, to end a capture or to tell other ranks. One that goes on for
/// this many allocations and bytes, or for a tenth of what it was refused, has survived.
const FEWEST_LATER_ALLOCATIONS: u64 = 10;
const FEWEST_LATER_BYTES: u64 = 1 << 20;

pub struct Explanation {
    pub(super) origin: Origin,
    /// Without the failed request.
    pub(super) peak_live_bytes: u64,
    pub(super) diagnosis: Option<Diagnosis>,
    /// How many allocations followed the failure, if the job survived it.
    pub(super) survived_for: Option<u64>,
    /// At the failure if the job died, or else at the peak.
    pub(super) holders: Vec<Holder>,
    pub(super) steps: Option<Steps>,
    pub(super) growth: Vec<Growth>,
    pub(super) outlook: Outlook,
    pub(super) change: Option<Change>,
    pub(super) remedies: Remedies,
}

impl Explanation {
    /// Also gives the trace back, with its failed request as an event.
    pub fn of(trace: Trace, capacity: Option<u64>) -> Result<(Trace, Self)> {
        let mut origin = trace.origin().clone();
        // A capacity is meant for the GPUs of a file that also has the CPU.
        let is_idle_cpu = origin.device.as_deref() == Some("cpu") && origin.failure.is_none();
        origin.capacity_bytes = capacity.filter(|_| !is_idle_cpu).or(origin.capacity_bytes);

        let failure = origin.failure.as_ref();
        let survived_for = failure.and_then(|failure| allocations_after(&trace, failure));
        let fatal = failure.filter(|_| survived_for.is_none());
        let end = fatal.map_or(trace.events().len(), |failure| failure.event);
        let (peak_end, peak_before_end) = holders::peak(&trace, end);
        let holders = holders::after(&trace, if fatal.is_some() { end } else { peak_end });
        let steps = Steps::of(&trace, end);
        let growth = (steps.as_ref()).map_or(Vec::new(), |steps| growth::find(&trace, steps, end));
        let outlook = fatal.map(|failure| Outlook::of(&trace, failure, steps.as_ref(), &growth));
        let outlook = outlook.unwrap_or_default();
        let peak_live_bytes = match failure {
            Some(failure) if failure.is_event => peak_before_end,
            _ => trace.peak_live_bytes(),
        };

        let mut diagnosis = failure.map(|failure| diagnose(&trace, &origin, failure));
        let grown = growth.iter().map(|growth| growth.bytes).sum();
        if let Some(diagnosis) = diagnosis.as_mut().filter(|_| outlook.is_in_loop) {
            let leaked = growth::live_bytes(&growth, &holders);
            diagnosis.consider_leak(leaked, steps.as_ref().is_some_and(|steps| steps.are_sure));
        }
        diagnosis
            .iter_mut()
            .for_each(|found| found.consider_rest(outlook.rest_bytes));
        let death = diagnosis.as_ref().filter(|_| fatal.is_some());
        let change = match death {
            Some(diagnosis) => Change::that_cures(diagnosis)
                .or_else(|| Change::offload(&trace, diagnosis, &holders)),
            None => (grown > 0).then(|| Change::free_growth(grown)),
        };
        let (trace, remedies) = match death {
            Some(diagnosis) => {
                let (trace, outlook) = (trace.with_failed_request(), &outlook);
                let remedies = Remedies::find(&trace, Some(Death { diagnosis, outlook }))?;
                (trace, remedies)
            }
            None => {
                let remedies = Remedies::find(&trace, None)?;
                (trace.with_failed_request(), remedies)
            }
        };
        if trace.slot_count() > MAX_LIVE_BUFFERS {
            origin.notes.push(format!(
                "No allocator was tried, since more than {MAX_LIVE_BUFFERS} buffers are live at once. `stowage fit` has no such limit."
            ));
        }
        if let uploaded @ 1.. = uploaded_bytes(&trace) {
            origin.notes.push(format!(
                "Offloaded weights took {} of uploads. Those that count as live were resident, and would have given way.",
                Size(uploaded)
            ));
        }
        let explanation = Self {
            origin,
            peak_live_bytes,
            diagnosis,
            survived_for,
            holders,
            steps,
            growth,
            outlook,
            change,
            remedies,
        };
        Ok((trace, explanation))
    }

    /// The diagnosis, if the job died of the failure.
    pub(super) fn death(&self) -> Option<&Diagnosis> {
        self.diagnosis
            .as_ref()
            .filter(|_| self.survived_for.is_none())
    }

    /// The bytes that the job must do without, where no allocator would let it fit.
    pub(super) fn must_go_bytes(&self) -> Option<u64> {
        let diagnosis = self.death()?;
        let room = diagnosis.room.known()?;
        if diagnosis.needed_bytes() > room {
            return Some(diagnosis.needed_bytes() - room);
        }
        let list = &self.remedies.list;
        let is_hopeless = list
            .iter()
            .all(|remedy| remedy.verdict == Some(Verdict::TooMuch));
        let least = list.iter().map(|remedy| remedy.needs_bytes).min()?;
        let could_pack = diagnosis.is_of_packing()
            || matches!(
                diagnosis.cause,
                Cause::TooMuchLive | Cause::IdleInPrivatePools
            );
        least
            .checked_sub(room)
            .filter(|_| is_hopeless && could_pack)
    }
}

fn uploaded_bytes(trace: &Trace) -> u64 {
    let upload = |(at, event): (usize, &Event)| match *event {
        Event::Alloc { size, .. } if trace.name(at)?.ends_with(OFFLOADED) => Some(size),
        _ => None,
    };
    (trace.events().iter().enumerate().filter_map(upload)).fold(0, u64::saturating_add)
}

fn diagnose(trace: &Trace, origin: &Origin, failure: &Failure) -> Diagnosis {
    let busy = holders::live_after(trace, failure.event).map(|(_, size)| size);
    let (_, peak) = holders::peak(trace, failure.event);
    Diagnosis::of(
        origin,
        failure,
        [busy.sum(), peak],
        private::after(trace, failure.event),
    )
}

fn allocations_after(trace: &Trace, failure: &Failure) -> Option<u64> {
    let (mut count, mut bytes) = (0, 0u64);
    for event in &trace.events()[failure.event + usize::from(failure.is_event)..] {
        if let Event::Alloc { size, .. } = *event {
            (count, bytes) = (count + 1, bytes.saturating_add(size));
        }
    }
    let went_on = count >= FEWEST_LATER_ALLOCATIONS && bytes >= FEWEST_LATER_BYTES;
    (went_on || bytes > failure.bytes / 10).then_some(count)
}
