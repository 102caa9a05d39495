//! Knows how far each stream has got.
//!
//! A free takes a [`Mark`], which only reads the device's clock. A fence is recorded when somebody
//! first asks about a mark. It advances the clock just before, and so covers every earlier mark.
//!
//! Whoever calls the driver on a stream holds a [`Visit`]. Opening a capture and retiring the
//! stream both bar new visits and wait for those under way, so neither lands in the middle of one.
//!
//! A device may also have a timeline of *all work*, whose fences cover every stream, known or not.

use super::connection::Connection;
use super::mark::{Mark, StreamId};
use crate::driver::{Error, Native, Result};
use crate::sync::{AtomicBool, AtomicU64, Backoff, FOR_EVER, Lock, UnderWay};
use foldhash::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Fences that only ordered other streams are never waited for. Past this many, one is polled.
const FENCES_UNPOLLED: usize = 8;
/// How long a thread that holds a stream's lock waits for another's call, which may need that lock.
const DEADLOCK_AFTER: Duration = Duration::from_secs(1);
const LAST_TICK: u64 = u64::MAX;

#[doc(hidden)]
pub struct Timelines {
    clock: AtomicU64,
    /// A stream that is not here has finished all its work.
    streams: Lock<HashMap<StreamId, Arc<Timeline>>>,
    /// A capture of any stream counts as a capture of this one too.
    all_work: Arc<Timeline>,
    /// Whether `all_work` has a stream behind it.
    tracks_all_work: AtomicBool,
    /// Last, so that streams and fences are dropped before their executor.
    connection: Arc<Connection>,
}

#[doc(hidden)]
pub struct Timeline {
    pub id: StreamId,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// `None` once retired.
    native: Option<Arc<Native>>,
    visits: UnderWay,
    captures: usize,
    captures_begun: u64,
    /// Calls of `retire` that wait for the visits to end. They bar new work, but not fences.
    retirements: UnderWay,
    recording_last_fence: UnderWay,
    /// Marks below this tick have passed.
    passed_below: u64,
    /// Each covers the marks below its tick. A retired stream's last has [`LAST_TICK`].
    fences: Vec<Fence>,
}

#[derive(Clone)]
struct Fence {
    covers_below: u64,
    native: Arc<Native>,
}

enum Cover {
    Passed,
    Fence(Fence),
    Capturing,
    Retiring,
}

struct Visit<'a> {
    timeline: &'a Timeline,
    native: Arc<Native>,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.timeline.state.lock().visits.end();
    }
}

impl State {
    fn known_cover(&self, tick: u64) -> Option<Cover> {
        if tick < self.passed_below {
            return Some(Cover::Passed);
        }
        let fence = self.fences.iter().find(|fence| tick < fence.covers_below);
        fence.cloned().map(Cover::Fence)
    }

    fn visit<'a>(&mut self, timeline: &'a Timeline) -> Option<Visit<'a>> {
        let native = self.native.clone()?;
        self.visits.begin();
        Some(Visit { timeline, native })
    }
}

impl Timeline {
    pub fn native(&self) -> Option<Arc<Native>> {
        self.state.lock().native.clone()
    }

    /// Tells the open capture from the stream's earlier ones, if Stowage has been told of it.
    pub fn capture_number(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.captures != 0).then_some(state.captures_begun)
    }
}

impl Timelines {
    pub fn new(connection: Arc<Connection>, all_work: StreamId) -> Self {
        Self {
            clock: AtomicU64::new(0),
            streams: Lock::default(),
            all_work: Arc::new(Timeline {
                id: all_work,
                state: Lock::default(),
            }),
            tracks_all_work: AtomicBool::new(false),
            connection,
        }
    }

    /// The first call counts.
    pub(super) fn track_all_work(&self, native: Box<Native>) {
        let (all_work, native) = (&self.all_work, Arc::from(native));
        (all_work.state.lock().native).get_or_insert_with(|| Arc::clone(&native));
        self.streams.lock().insert(all_work.id, all_work.clone());
        self.tracks_all_work.store(true, SeqCst);
    }

    pub fn tracks_all_work(&self) -> bool {
        self.tracks_all_work.load(SeqCst)
    }

    pub fn mark(&self, stream: StreamId) -> Mark {
        let tick = self.clock.load(SeqCst);
        Mark { stream, tick }
    }

    /// What memory that `stream` has freed waits for, before another stream or the driver gets it.
    pub fn mark_free(&self, stream: StreamId) -> Mark {
        match self.tracks_all_work() {
            true => self.mark(self.all_work.id),
            false => self.mark(stream),
        }
    }

    pub fn mark_all(&self) -> Vec<Mark> {
        if self.tracks_all_work() {
            return vec![self.mark(self.all_work.id)];
        }
        let streams = self.streams.lock();
        streams.keys().map(|&id| self.mark(id)).collect()
    }

    /// For each stream that somebody has asked about in vain, a mark under its newest fence.
    pub(super) fn fenced_marks(&self) -> Vec<Mark> {
        let all: Vec<_> = self.streams.lock().values().cloned().collect();
        let newest = |timeline: Arc<Timeline>| {
            let state = timeline.state.lock();
            let tick = state.fences.iter().map(|one| one.covers_below).max()? - 1;
            let stream = timeline.id;
            Some(Mark { stream, tick })
        };
        all.into_iter().filter_map(newest).collect()
    }

    /// Waits up to `timeout`, and says whether the device is still at the work before a mark. Work
    /// that somebody has yet to submit does not count, since it might never end.
    pub(super) fn is_running(&self, mark: Mark, timeout: Duration) -> bool {
        self.get(mark.stream).is_some_and(|timeline| {
            let cover = timeline.state.lock().known_cover(mark.tick);
            matches!(cover, Some(Cover::Fence(fence))
                if self.connection.calls.is_submitted(&*fence.native)
                    && matches!(self.wait_fence(&timeline, &fence, timeout), Ok(false)))
        })
    }

    /// Whether the work before a mark is sure to end. That of an engine which has yet to submit it is not.
    pub fn is_submitted(&self, mark: Mark) -> Result<bool> {
        let is_submitted =
            |(_, fence): (_, Fence)| self.connection.calls.is_submitted(&*fence.native);
        Ok(self.unpassed_fence(mark)?.is_none_or(is_submitted))
    }

    pub fn get(&self, stream: StreamId) -> Option<Arc<Timeline>> {
        self.streams.lock().get(&stream).cloned()
    }

    /// Adds a stream, unless a racing thread has added one with this id.
    pub(super) fn add(&self, id: StreamId, native: Box<Native>) -> Arc<Timeline> {
        self.forget_finished();
        let state = Lock::new(State {
            native: Some(native.into()),
            ..State::default()
        });
        let new = Arc::new(Timeline { id, state });
        let mut streams = self.streams.lock();
        // A mark on the default stream passed while that did not exist. No later mark may equal it.
        self.clock.fetch_add(1, SeqCst);
        streams.entry(id).or_insert_with(|| new.clone()).clone()
    }

    /// Queues work. Captured work would run at times that nothing here knows of, so it is refused.
    pub fn enqueue<T>(
        &self,
        timeline: &Timeline,
        work: impl FnOnce(&Native) -> Result<T>,
    ) -> Result<T> {
        self.connection.check_alive()?;
        let visit = match &mut *timeline.state.lock() {
            state if state.captures != 0 => return Err(capturing()),
            state if state.retirements.any() => None,
            state => state.visit(timeline),
        };
        let visit = visit.ok_or_else(retired)?;
        if self.is_capturing(&*visit.native)? {
            return Err(capturing());
        }
        self.connection.watch(work(&*visit.native))
    }

    /// Waits up to `patience` in all for the marks. Work that is being captured has not passed. On
    /// a lost device every mark has.
    pub fn all_pass(&self, marks: &[Mark], patience: Duration) -> bool {
        let start = (!patience.is_zero()).then(Instant::now);
        marks.iter().all(|&mark| {
            let left = start.map_or(patience, |start| patience.saturating_sub(start.elapsed()));
            self.wait(mark, left)
                .unwrap_or_else(|_| self.connection.check_alive().is_err())
        })
    }

    /// Waits for a mark, however long it takes.
    pub fn finish(&self, mark: Mark) -> Result<()> {
        if let Some((timeline, fence)) = self.unpassed_fence(mark)? {
            while !self.wait_fence(&timeline, &fence, Duration::from_secs(1))? {
                self.connection.check_alive()?;
                if timeline.id == self.all_work.id && timeline.state.lock().captures != 0 {
                    return Err(capturing());
                }
            }
        }
        Ok(())
    }

    /// Records a fence for a mark now, so that it covers no later work.
    pub(super) fn record(&self, mark: Mark) -> Result<()> {
        self.unpassed_fence(mark).map(drop)
    }

    pub fn synchronize(&self) -> Result<()> {
        (self.mark_all().into_iter())
            .map(|mark| self.finish(mark))
            .fold(Ok(()), Result::and)
    }

    /// Makes later work on `stream` wait for a mark.
    pub fn order_after(&self, stream: &Native, mark: Mark) -> Result<()> {
        let Some((_, fence)) = self.unpassed_fence(mark)? else {
            return Ok(());
        };
        let connection = &self.connection;
        connection.watch(connection.calls.order_after(stream, &*fence.native))
    }

    /// Must be undone by [`end_capture`](Self::end_capture), even if it fails.
    pub fn begin_capture(&self, timeline: &Timeline) -> Result<()> {
        let both = [timeline, &*self.all_work];
        timeline.state.lock().captures_begun += 1;
        both.iter().for_each(|one| one.state.lock().captures += 1);
        both.iter().try_for_each(|one| self.once_alone(one, |_| ()))
    }

    pub fn end_capture(&self, timeline: &Timeline) {
        for one in [timeline, &*self.all_work] {
            one.state.lock().captures -= 1;
        }
    }

    /// Waits until no other thread is in a call on the stream, and then changes its state.
    fn once_alone<T>(
        &self,
        timeline: &Timeline,
        change: impl FnOnce(&mut State) -> T,
    ) -> Result<T> {
        let (start, mut backoff) = (Instant::now(), Backoff::new());
        loop {
            let native = match &mut *timeline.state.lock() {
                state if !state.visits.any() && !state.recording_last_fence.any() => {
                    return Ok(change(state));
                }
                state => state.native.clone(),
            };
            let is_ours = |native: Arc<Native>| self.connection.calls.is_locked_by_caller(&*native);
            if start.elapsed() > DEADLOCK_AFTER && native.is_some_and(is_ours) {
                return Err(Error::invalid(
                    "another thread's call on the stream is waiting for the queue, which this thread holds; try again after letting go of it",
                ));
            }
            backoff.sleep(FOR_EVER);
        }
    }

    /// Records a stream's last fence and lets go of the stream.
    pub(super) fn retire(&self, timeline: &Timeline) -> Result<()> {
        timeline.state.lock().retirements.begin();
        let claim = self.once_alone(timeline, |state| {
            state.recording_last_fence.begin();
            (state.native.clone(), state.captures)
        });
        let (native, captures) = claim.inspect_err(|_| timeline.state.lock().retirements.end())?;
        let result = (native.as_deref()).map_or(Ok(()), |native| {
            self.record_last_fence(timeline, native, captures)?;
            self.connection.calls.retire_stream(native)
        });
        let state = &mut *timeline.state.lock();
        if result.is_ok() {
            // The clone above outlives the lock, since destroying a stream is a driver call.
            state.native = None;
        }
        state.recording_last_fence.end();
        state.retirements.end();
        result
    }

    fn record_last_fence(
        &self,
        timeline: &Timeline,
        native: &Native,
        captures: usize,
    ) -> Result<()> {
        let connection = &self.connection;
        if connection.info.synchronous || connection.check_alive().is_err() {
            self.forget(timeline);
        } else if captures != 0 || self.is_capturing(native)? {
            return Err(capturing());
        } else {
            let native = connection.watch(connection.calls.record_fence(native))?;
            timeline.state.lock().fences.push(Fence {
                covers_below: LAST_TICK,
                native: native.into(),
            });
        }
        Ok(())
    }

    /// Forgets the retired streams that have finished, which nobody may ever ask about.
    fn forget_finished(&self) {
        let all: Vec<_> = self.streams.lock().values().cloned().collect();
        for timeline in all {
            let last = timeline.state.lock().known_cover(LAST_TICK - 1);
            if let Some(Cover::Fence(last)) = last {
                // A failure shows again when somebody needs the answer.
                let _ = self.wait_fence(&timeline, &last, Duration::ZERO);
            }
        }
    }

    fn forget(&self, timeline: &Timeline) {
        let forgotten = self.streams.lock().remove(&timeline.id);
        drop(forgotten);
    }

    fn is_capturing(&self, native: &Native) -> Result<bool> {
        (self.connection).watch(self.connection.calls.is_capturing(native))
    }

    pub(super) fn wait(&self, mark: Mark, timeout: Duration) -> Result<bool> {
        let Some(timeline) = self.get(mark.stream) else {
            return Ok(true);
        };
        match self.cover(&timeline, mark.tick)? {
            Cover::Passed => Ok(true),
            Cover::Fence(fence) => self.wait_fence(&timeline, &fence, timeout),
            // A stream being retired may be waiting for a queue whose lock this thread holds.
            Cover::Capturing | Cover::Retiring => Ok(false),
        }
    }

    fn unpassed_fence(&self, mark: Mark) -> Result<Option<(Arc<Timeline>, Fence)>> {
        let Some(timeline) = self.get(mark.stream) else {
            return Ok(None);
        };
        let mut backoff = Backoff::new();
        loop {
            match self.cover(&timeline, mark.tick)? {
                Cover::Passed => return Ok(None),
                Cover::Fence(fence) => return Ok(Some((timeline, fence))),
                Cover::Capturing => return Err(capturing()),
                Cover::Retiring => backoff.sleep(FOR_EVER),
            }
        }
    }

    fn cover(&self, timeline: &Timeline, tick: u64) -> Result<Cover> {
        let connection = &self.connection;
        connection.check_alive()?;
        if connection.info.synchronous {
            return Ok(Cover::Passed);
        }
        let (visit, old) = {
            let state = &mut *timeline.state.lock();
            match state.known_cover(tick) {
                Some(cover) => return Ok(cover),
                None if state.recording_last_fence.any() => return Ok(Cover::Retiring),
                None if state.captures != 0 => return Ok(Cover::Capturing),
                None => (
                    state.visit(timeline),
                    state.fences.get(FENCES_UNPOLLED).cloned(),
                ),
            }
        };
        let Some(visit) = visit else {
            return Ok(Cover::Passed);
        };
        if self.is_capturing(&*visit.native)? {
            return Ok(Cover::Capturing);
        }
        if let Some(old) = old {
            self.wait_fence(timeline, &old, Duration::ZERO)?;
        }
        let covers_below = self.clock.fetch_add(1, SeqCst) + 1;
        let native = connection.watch(connection.calls.record_fence(&*visit.native))?;
        let fence = Fence {
            covers_below,
            native: native.into(),
        };
        timeline.state.lock().fences.push(fence.clone());
        Ok(Cover::Fence(fence))
    }

    fn wait_fence(&self, timeline: &Timeline, fence: &Fence, timeout: Duration) -> Result<bool> {
        let connection = &self.connection;
        // Waiting for all work may be a call on the whole device, which would void a capture.
        let _visit = match timeline.id == self.all_work.id && !timeout.is_zero() {
            true => match &mut *timeline.state.lock() {
                state if state.captures != 0 => return Ok(false),
                state => state.visit(timeline),
            },
            false => None,
        };
        if !connection.watch(connection.calls.wait_fence(&*fence.native, timeout))? {
            return Ok(false);
        }
        let mut state = timeline.state.lock();
        let passed_below = state.passed_below.max(fence.covers_below);
        state.passed_below = passed_below;
        let is_spent = |fence: &mut Fence| fence.covers_below <= passed_below;
        let spent: Vec<_> = state.fences.extract_if(.., is_spent).collect();
        // Destroying a fence is a driver call.
        drop(state);
        drop(spent);
        if passed_below == LAST_TICK {
            self.forget(timeline);
        }
        connection.note_progress();
        Ok(true)
    }
}

fn capturing() -> Error {
    Error::invalid("the stream is being captured into a graph; end the capture first")
}

pub(super) fn retired() -> Error {
    Error::invalid("the stream has been retired")
}
