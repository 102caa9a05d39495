//! Falling asleep and waking, each all or nothing.

use super::dormant::{self, Dormant};
use crate::device::{
    Account, Ask, Budget, Device, Hold, Ledger, Mutex, Phase, SleepState, Stream, is_in_callback,
    obtain_by, within_deadline,
};
use crate::driver::{Error, ErrorKind, Result, Space};
use crate::pages::region::{Region, RegionCore};
use crate::pages::supply::Supply;
use crate::sync::background;
use rangemap::RangeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A [`Budget`] whose memory can go back to the driver and return at the same addresses, so that
/// its buffers and captured graphs stay valid. Clones are the same budget.
///
/// While it sleeps, allocating, filling, copying and reading are errors, and buffers may be dropped.
/// A host slice of its memory needs an [`Awake`]. Its pools have no textures and no debug setting.
#[derive(Clone)]
pub struct SleepableBudget {
    budget: Budget,
    sleep_state: Arc<SleepState>,
    /// Locked throughout a change of state, which runs none of the caller's code.
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    dormant: Vec<Dormant>,
    /// While there are any, the budget counts as asleep, so that nothing touches or unmaps their ends.
    unfinished: Option<Copies>,
}

/// Copies that the driver could not be asked about, and both their ends.
struct Copies {
    stream: Stream,
    ends: Vec<(Arc<RegionCore>, Option<Region>)>,
}

/// What becomes of the contents of a budget that goes to sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// Live buffers are copied to pinned memory, and copied back on waking.
    Keep,
    /// They are unspecified after waking.
    Discard,
}

/// Keeps a [`SleepableBudget`] from going to sleep, while host slices or kernels use its memory.
#[must_use = "the budget may sleep once this is dropped"]
pub struct Awake<'a> {
    budget: &'a Budget,
    _hold: Hold<'a>,
}

impl Device {
    /// Makes a budget that can sleep. It needs a device with virtual memory.
    pub fn sleepable_budget(&self, name: &str, limit: u64) -> Result<SleepableBudget> {
        if self.info().paging.is_none() {
            let message = format!("sleeping needs virtual memory, which {} lacks", self.info());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let sleep_state = Arc::new(SleepState::new(name));
        let ledger = Ledger::sleepable(self.ledger(Space::Device), name, sleep_state.clone());
        Ok(SleepableBudget {
            budget: self.add_budget(ledger, limit)?,
            sleep_state,
            state: Arc::default(),
        })
    }
}

impl SleepableBudget {
    /// Whether it is asleep, or on its way into or out of sleep.
    pub fn is_asleep(&self) -> bool {
        self.sleep_state.is_asleep()
    }

    /// Keeps it awake for as long as the result lives. It fails as [`ErrorKind::Asleep`] if the budget
    /// is asleep. If a sleep is waiting for other holders, this first waits for its outcome.
    pub fn stay_awake(&self) -> Result<Awake<'_>> {
        Ok(Awake {
            budget: &self.budget,
            _hold: self.sleep_state.hold()?,
        })
    }

    /// Waits for the work queued on all the device's streams, and gives the budget's physical
    /// memory back. A budget that is asleep stays as it is.
    ///
    /// It fails, and the budget stays awake, if an [`Awake`] outlasts the device's retry timeout, a
    /// graph is being captured, or the backup does not fit. If the driver fails, the contents are
    /// whole, and either this or [`wake`](Self::wake) can be called again. In an evictor, it waits
    /// for holders no longer than the request has left.
    pub fn sleep(&self, contents: Contents) -> Result<()> {
        let (device, mut state) = (self.device(), self.settled_state()?);
        let was_awake = !self.is_asleep();
        if was_awake {
            self.fall_asleep(contents, &mut state)?;
        } else {
            self.sleep_state.begin_change(Duration::ZERO);
        }
        let released = self.release(&mut state.dormant);
        match released {
            None if was_awake => {
                state.dormant.clear();
                self.enter(Phase::Awake);
            }
            _ => self.enter(Phase::Asleep),
        }
        let capturing = || Error::invalid("a budget cannot go to sleep during a graph capture");
        (released.ok_or_else(capturing)?).and(device.empty_page_store())
    }

    /// Maps the memory again, restores what was kept, and waits for that. It finds room as a
    /// request with retry does, and needs none for what was freed during sleep. If it fails, the
    /// budget sleeps on with its backup whole. A budget that is awake stays as it is.
    pub fn wake(&self) -> Result<()> {
        self.wake_and_stay().map(drop)
    }

    /// As [`wake`](Self::wake) and then [`stay_awake`](Self::stay_awake), with no sleep in between.
    pub fn wake_and_stay(&self) -> Result<Awake<'_>> {
        if let Ok(awake) = self.stay_awake() {
            return Ok(awake);
        }
        let device = self.device();
        let size: u64 = {
            let state = &mut *self.settled_state()?;
            self.trim();
            let regions = with_regions(&mut state.dormant);
            (regions
                .iter()
                .map(|(_, region)| dormant::missing_bytes(region)))
            .sum()
        };
        let ask = Ask {
            size: size.min(device.0.connection.largest_region),
            name: Some(self.name()),
            retry: true,
            timeout: None,
            waits_for_threads: true,
        };
        let account = Account::new(device, Space::Device, &self.budget.ledger);
        obtain_by(&account, ask, || {
            let mut state = self.settled_state()?;
            if self.is_asleep() {
                self.try_to_wake(&mut state)?;
            }
            self.stay_awake()
        })
    }

    /// Locks the state, once the copies of an earlier call that failed have ended.
    fn settled_state(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = match is_in_callback() {
            true => (self.state.lock_within(within_deadline(Duration::MAX))?)
                .ok_or_else(|| self.in_use("another thread is putting it to sleep or waking it"))?,
            false => self.state.lock()?,
        };
        if let Some(copies) = &mut state.unfinished {
            copies.stream.synchronize()?;
            copies.ends.clear();
            state.unfinished = None;
            // With nothing dormant they were those of a backup, and nothing has been released.
            self.enter(match state.dormant.is_empty() {
                true => Phase::Awake,
                false => Phase::Asleep,
            });
        }
        Ok(state)
    }

    fn in_use(&self, reason: &str) -> Error {
        Error::invalid(format!("the budget {:?} is in use; {reason}", self.name()))
    }

    fn trim(&self) {
        let (connection, start) = (&self.device().0.connection, Instant::now());
        let patience = within_deadline(self.device().retry_timeout());
        for client in (connection.clients).awake_or_asleep_under(&self.budget.ledger) {
            connection.log_failure(client.trim(0, patience.saturating_sub(start.elapsed())));
        }
    }

    /// Leaves the budget idle, backed up, and in [`Phase::Changing`].
    fn fall_asleep(&self, contents: Contents, state: &mut State) -> Result<()> {
        let (device, clients) = (self.device(), &self.device().0.connection.clients);
        self.trim();
        let patience = within_deadline(device.retry_timeout());
        if !(device.0.queue).suspended(|| self.sleep_state.begin_change(patience)) {
            return Err(self.in_use("drop every result of `stay_awake` first"));
        }
        clients.note_new_limit();
        let settled = device.synchronize().and_then(|()| {
            let regions = self.sleep_state.reservations().into_iter();
            let regions = regions.filter_map(|region| region.downcast().ok());
            let mut dormant: Vec<_> = regions.map(|region| Dormant::new(&region)).collect();
            if contents == Contents::Keep && device.has_transfers() {
                // A range that is handed out after this look cannot be written until the wake.
                let own = clients.awake_or_asleep_under(&self.budget.ledger);
                let idle = own.iter().flat_map(|client| client.idle_ranges());
                let idle = idle.filter(|range| !range.is_empty()).collect();
                self.back_up(&mut dormant, &idle, &mut state.unfinished)?;
            }
            state.dormant = dormant;
            Ok(())
        });
        if settled.is_err() && state.unfinished.is_none() {
            self.enter(Phase::Awake);
        }
        settled
    }

    /// Gives back the pieces of a budget that is idle and changing, unless a capture is open.
    fn release(&self, dormant: &mut [Dormant]) -> Option<Result<()>> {
        let _release_guard = self.device().0.gate.enter()?;
        // SAFETY: all work was waited for, the budget takes no more, and the gate is open.
        let release = |(_, region): WithRegion<'_>| unsafe { dormant::release(&region) };
        let released = with_regions(dormant).into_iter().map(release);
        Some(released.fold(Ok(()), Result::and))
    }

    fn back_up(
        &self,
        dormant: &mut [Dormant],
        idle: &RangeSet<u64>,
        unfinished: &mut Option<Copies>,
    ) -> Result<()> {
        let (device, stream) = (self.device(), self.device().create_stream()?);
        let pinned = Supply(Account::new(
            device,
            Space::Pinned,
            device.ledger(Space::Pinned),
        ));
        let mut regions = with_regions(dormant);
        // SAFETY: the budget is idle and takes no work, and the stream is finished below.
        let queued = (regions.iter_mut())
            .try_for_each(|(one, region)| unsafe { one.back_up(region, idle, &pinned, &stream) });
        finish(stream, &regions, unfinished).and(queued)
    }

    fn try_to_wake(&self, state: &mut State) -> Result<()> {
        self.sleep_state.begin_change(Duration::ZERO);
        let restored = self.restore(state);
        if restored.is_ok() {
            state.dormant.clear();
            self.enter(Phase::Awake);
        } else if state.unfinished.is_none() {
            let released = self.release(&mut state.dormant).unwrap_or(Ok(()));
            self.device().0.connection.log_failure(released);
            self.enter(Phase::Asleep);
        }
        restored
    }

    fn restore(&self, state: &mut State) -> Result<()> {
        let regions = with_regions(&mut state.dormant);
        let promises = (regions.iter())
            .map(|(_, region)| region.account.promise(dormant::missing_bytes(region)));
        let mut promises = promises.collect::<Result<Vec<_>>>()?;
        let stream = self.device().create_stream()?;
        // SAFETY: the budget takes no work yet, and the stream is finished below.
        let queued =
            (regions.iter().zip(&mut promises)).try_for_each(|((one, region), promise)| unsafe {
                one.restore(region, promise, &stream)
            });
        finish(stream, &regions, &mut state.unfinished).and(queued)
    }

    fn enter(&self, phase: Phase) {
        self.sleep_state.end_change(phase);
        self.device().0.connection.clients.note_new_limit();
    }
}

type WithRegion<'a> = (&'a mut Dormant, Arc<RegionCore>);

fn with_regions(dormant: &mut [Dormant]) -> Vec<WithRegion<'_>> {
    (dormant
        .iter_mut()
        .filter_map(|one| one.region().map(|region| (one, region))))
    .collect()
}

/// Waits for the copies, or else leaves them `unfinished`.
fn finish(
    stream: Stream,
    regions: &[WithRegion<'_>],
    unfinished: &mut Option<Copies>,
) -> Result<()> {
    let finished = stream.synchronize().or_else(|_| stream.synchronize());
    if finished.is_err() && !stream.device().is_lost() {
        let ends = (regions.iter())
            .map(|(one, region)| (region.clone(), one.backup()))
            .collect();
        *unfinished = Some(Copies { stream, ends });
    }
    finished
}

impl Drop for Copies {
    fn drop(&mut self) {
        if self.ends.is_empty() {
            return;
        }
        // The budget has been dropped with no further call.
        let (device, ends) = (self.stream.device().clone(), std::mem::take(&mut self.ends));
        let mark = device.0.timelines.mark(self.stream.id());
        background::run(Duration::ZERO, move || {
            let _kept = &ends;
            (!device.0.timelines.all_pass(&[mark], Duration::ZERO)).then_some(LOOK_EVERY)
        });
    }
}

impl Awake<'_> {
    pub(crate) fn covers(&self, ledger: &Ledger) -> bool {
        ledger.is_under(&self.budget.ledger)
    }
}

impl Deref for SleepableBudget {
    type Target = Budget;

    fn deref(&self) -> &Budget {
        &self.budget
    }
}

impl fmt::Debug for SleepableBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "SleepableBudget({:?}, asleep: {})",
            self.name(),
            self.is_asleep()
        )
    }
}

impl fmt::Debug for Awake<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Awake({:?})", self.budget.name())
    }
}
