//! Falling asleep and waking, each all or nothing.

use super::dormant::{Dormant, IdleRanges};
use crate::device::account::Account;
use crate::device::attempt::obtain_by;
use crate::device::budget::Budget;
use crate::device::explain::Ask;
use crate::device::handle::Device;
use crate::device::ledger::Ledger;
use crate::device::mutex::Mutex;
use crate::device::region::{Region, RegionCore};
use crate::device::stream::Stream;
use crate::device::supply::Supply;
use crate::device::wakefulness::{Vigil, Wakefulness};
use crate::driver::{Error, ErrorKind, Result, Space};
use crate::sync::{Naps, background};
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
    wakefulness: Arc<Wakefulness>,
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
    _vigil: Vigil<'a>,
}

impl Device {
    /// Makes a budget that can sleep. It needs a device with virtual memory.
    pub fn sleepable_budget(&self, name: &str, limit: u64) -> Result<SleepableBudget> {
        if self.info().paging.is_none() {
            let message = format!("sleeping needs virtual memory, which {} lacks", self.info());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let wakefulness = Arc::new(Wakefulness::new(name));
        let ledger = Ledger::sleepable(self.ledger(Space::Device), name, wakefulness.clone());
        Ok(SleepableBudget {
            budget: self.add_budget(ledger, limit)?,
            wakefulness,
            state: Arc::default(),
        })
    }
}

impl SleepableBudget {
    /// Whether it is asleep, or on its way into or out of sleep.
    pub fn is_asleep(&self) -> bool {
        self.wakefulness.is_asleep()
    }

    /// Keeps it awake for as long as the result lives. It fails if the budget is asleep.
    pub fn stay_awake(&self) -> Result<Awake<'_>> {
        Ok(Awake {
            budget: &self.budget,
            _vigil: self.wakefulness.vigil()?,
        })
    }

    /// Waits for the work queued on all the device's streams, and gives the budget's physical
    /// memory back. A budget that is asleep stays as it is.
    ///
    /// It fails, and the budget stays awake, if an [`Awake`] outlasts the device's retry timeout, a
    /// graph is being captured, or the backup does not fit. If the driver fails to take a piece
    /// back, or to wait for the backup, the budget is asleep with its contents whole. Another call
    /// then releases the rest.
    pub fn sleep(&self, contents: Contents) -> Result<()> {
        let (device, mut state) = (self.device(), self.settled_state()?);
        let State {
            dormant,
            unfinished,
        } = &mut *state;
        let was_awake = !self.is_asleep();
        if was_awake {
            *dormant = self.fall_asleep(contents, unfinished)?;
        }
        let Some(passage) = device.0.gate.enter() else {
            if was_awake {
                dormant.clear();
                self.open();
            }
            return Err(Error::invalid(
                "a budget cannot go to sleep during a graph capture",
            ));
        };
        let mut regions = with_regions(dormant);
        // SAFETY: all work was waited for, the budget takes no more, and the gate is open.
        let released =
            (regions.iter_mut()).try_for_each(|(one, region)| unsafe { one.release(region) });
        drop(passage);
        device.0.connection.note_progress();
        released
    }

    /// Maps the memory again, restores what was kept, and waits for that. It finds room as a
    /// request with retry does. If it fails, the budget sleeps on with its backup whole. A budget
    /// that is awake stays as it is.
    pub fn wake(&self) -> Result<()> {
        let device = self.device();
        let size: u64 = match &mut self.settled_state()?.dormant {
            _ if !self.is_asleep() => return Ok(()),
            dormant => with_regions(dormant)
                .iter()
                .map(|(one, _)| one.missing_bytes())
                .sum(),
        };
        let ask = Ask {
            size: size.min(device.0.connection.largest_region),
            name: Some(self.name()),
            retry: true,
            timeout: None,
            waits_for_threads: true,
        };
        let account = Account::new(device, Space::Device, &self.budget.ledger);
        obtain_by(&account, ask, || self.try_to_wake())
    }

    /// Locks the state, once the copies of an earlier call that failed have ended.
    fn settled_state(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock()?;
        if let Some(copies) = &mut state.unfinished {
            copies.stream.synchronize()?;
            copies.ends.clear();
            state.unfinished = None;
            // They were those of a backup, so nothing has been released.
            if state.dormant.is_empty() {
                self.open();
            }
        }
        Ok(state)
    }

    fn fall_asleep(
        &self,
        contents: Contents,
        unfinished: &mut Option<Copies>,
    ) -> Result<Vec<Dormant>> {
        let (device, start) = (self.device(), Instant::now());
        let connection = &device.0.connection;
        let tenants = connection.tenants.under(&self.budget.ledger);
        for tenant in &tenants {
            connection.log_failure(
                tenant.trim(0, device.retry_timeout().saturating_sub(start.elapsed())),
            );
        }
        let start = Instant::now();
        Naps::until(|| {
            self.wakefulness.try_to_fall_asleep() || start.elapsed() > device.retry_timeout()
        });
        if !self.is_asleep() {
            let name = self.name();
            return Err(Error::invalid(format!(
                "the budget {name:?} is in use; drop every result of `stay_awake` first"
            )));
        }
        connection.tenants.note_new_limit();
        let settled = device.synchronize().and_then(|()| {
            let reservations = self.wakefulness.reservations().into_iter();
            let mut dormant: Vec<_> = reservations.filter_map(Dormant::new).collect();
            if contents == Contents::Keep && device.has_transfers() {
                // A range that is handed out after this look cannot be written until the wake.
                let idle = tenants
                    .iter()
                    .flat_map(|tenant| tenant.idle_ranges())
                    .collect();
                self.back_up(&mut dormant, &idle, unfinished)?;
            }
            Ok(dormant)
        });
        if settled.is_err() && unfinished.is_none() {
            self.open();
        }
        settled
    }

    fn back_up(
        &self,
        dormant: &mut [Dormant],
        idle: &IdleRanges,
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

    fn try_to_wake(&self) -> Result<()> {
        let (device, mut state) = (self.device(), self.settled_state()?);
        let State {
            dormant,
            unfinished,
        } = &mut *state;
        if !self.is_asleep() {
            return Ok(());
        }
        let mut regions = with_regions(dormant);
        let holdings: Vec<_> = regions
            .iter()
            .map(|(_, region)| region.holding.clone())
            .collect();
        let promises = (regions.iter().zip(&holdings))
            .map(|((one, _), holding)| holding.account.promise(one.missing_bytes()));
        let mut promises = promises.collect::<Result<Vec<_>>>()?;
        let stream = device.create_stream()?;
        // SAFETY: the budget takes no work yet, and the stream is finished below.
        let queued = (regions.iter_mut().zip(&mut promises)).try_for_each(
            |((one, region), promise)| unsafe { one.restore(region, promise, &stream) },
        );
        finish(stream, &regions, unfinished)?;
        if queued.is_err() {
            if let Some(_passage) = device.0.gate.enter() {
                for (one, region) in &mut regions {
                    // SAFETY: the only work on it has finished, and the gate is open.
                    device
                        .0
                        .connection
                        .log_failure(unsafe { one.release(region) });
                }
            }
            return queued;
        }
        self.open();
        drop(regions);
        dormant.clear();
        Ok(())
    }

    fn open(&self) {
        self.wakefulness.wake();
        self.device().0.connection.tenants.note_new_limit();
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
