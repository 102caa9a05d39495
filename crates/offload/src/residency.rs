//! Gets units onto the device, and frames off it.
//!
//! The plan says where each chunk should be. Frames follow it as they are used, and only as far as
//! that needs no wait. A frame that the plan lacks is *surplus*: it serves on until its room is needed.

use crate::frames::{FrameId, Frames, add_mark};
use crate::graph::{Capture, is_captured};
use crate::order::Order;
use crate::plan::{Place, Plan};
use crate::upload::{Uploader, fence, not_pinned};
use std::time::{Duration, Instant};
use stowage_core::internal::{Account, Ledger};
use stowage_core::{Error, ErrorKind, Mark, Result, Space, Stream, StreamId};
use stowage_host::Host;

/// How many units ahead uploads may start. It bounds the host's work for each unit.
const LOOKAHEAD: usize = 16;
/// Weights leave this share of a device to the driver and its libraries, which cannot ask for room.
const UNTOUCHED_SHARE: u64 = 16;
const MOST_UNTOUCHED: u64 = 1 << 30;

#[derive(Clone, Default)]
struct UnitState {
    holds: usize,
    /// The end of its latest upload, and the streams that have been made to wait for that.
    upload: Option<Mark>,
    ordered: Vec<StreamId>,
}

pub struct Residency {
    pub frames: Frames,
    pub uploader: Uploader,
    pub order: Order,
    pub plan: Plan,
    units: Vec<UnitState>,
    held_units: usize,
    /// While a graph may run, every chunk keeps its frame, and what a slot holds is not known.
    has_graphs: bool,
    capture: Option<Capture>,
}

/// The room for weights under one of an account's ledgers.
pub fn room_under(account: &Account, ledger: &Ledger) -> u64 {
    let device = &account.device;
    if ledger.budget.is_some() {
        return ledger.room();
    }
    let total = device.info().total_memory;
    let of_host = || device.executor::<Host>()?.available_memory();
    let unheld = total.saturating_sub(device.usage(Space::Device).held_bytes);
    let free = device.free_memory().or_else(of_host).unwrap_or(unheld);
    let untouched = (total / UNTOUCHED_SHARE).min(MOST_UNTOUCHED);
    ledger
        .room()
        .min((free + ledger.stored()).saturating_sub(untouched))
}

fn room(account: &Account) -> u64 {
    let rooms = account
        .parent
        .chain()
        .map(|ledger| room_under(account, ledger));
    rooms.min().unwrap_or(0)
}

fn is_slot(id: &FrameId) -> bool {
    matches!(id.1, Place::Slot(_))
}

fn had_room(result: Result<()>) -> Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
        other => other.map(|()| true),
    }
}

impl Residency {
    pub fn new(frames: Frames, uploader: Uploader) -> Self {
        let count = frames.homes.len();
        let order = Order::new(count);
        Self {
            plan: Plan::new(&frames.chunks, &order.units, 1, u64::MAX),
            units: vec![UnitState::default(); count],
            held_units: 0,
            has_graphs: false,
            capture: None,
            frames,
            uploader,
            order,
        }
    }

    fn held(&self) -> u64 {
        self.frames.account.ledger.held()
    }

    /// Whether frames may be given back or rearranged now.
    pub fn can_change(&self) -> bool {
        !self.has_graphs && self.frames.account.may_release()
    }

    /// Each unit in use needs a slot, and one more lets an upload overlap them.
    fn replan(&mut self, bytes: u64) {
        let overlaps = !self.frames.account.device.info().synchronous;
        let slots = self.order.most_held() + usize::from(overlaps);
        self.plan = Plan::new(&self.frames.chunks, &self.order.units, slots, bytes);
    }

    /// Plans for what it holds and `room` more.
    pub fn plan_for(&mut self, room: u64) {
        self.replan(self.held().saturating_add(room));
        if !self.plan.streams() {
            self.release_surplus(Duration::ZERO);
        }
    }

    fn is_free(&self, id: FrameId) -> bool {
        let holder = self.frames.all.get(&id).and_then(|frame| frame.holder);
        holder.is_none_or(|unit| self.units[unit].holds == 0)
    }

    fn is_surplus(&self, id: FrameId) -> bool {
        !self.plan.has(id.0, id.1, self.frames.all[&id].size)
    }

    /// Returns the bytes that streams kept for longer than `patience`.
    fn release_surplus(&mut self, patience: Duration) -> u64 {
        if self.can_change() {
            self.keep_last_holders();
        }
        let frames = self.frames.all.keys().copied();
        let surplus = Vec::from_iter(frames.filter(|&id| self.is_surplus(id)));
        self.release(surplus, 0, patience)
    }

    /// The last chunk in a surplus slot keeps it as its own, which spares an upload.
    fn keep_last_holders(&mut self) {
        for id @ (stripe, _) in Vec::from_iter(self.frames.all.keys().copied().filter(is_slot)) {
            if let Some(unit) = self.frames.all[&id].holder
                && self.is_surplus(id)
                && self.plan.place(unit, stripe) == Place::Own(unit)
            {
                self.frames.make_own(id, unit);
            }
        }
    }

    /// Releases those of the frames that are not in use, until `target` is held or about to be.
    fn release(&mut self, frames: Vec<FrameId>, target: u64, patience: Duration) -> u64 {
        let (start, mut pending) = (Instant::now(), 0);
        for id in frames {
            if self.can_change() && self.held() > target + pending && self.is_free(id) {
                let (size, left) = (
                    self.frames.all[&id].size,
                    patience.saturating_sub(start.elapsed()),
                );
                pending += size * u64::from(!self.frames.release(id, left));
            }
        }
        pending
    }

    /// Gives back at least `bytes`, as far as they are not in use. Returns those that streams kept
    /// for longer than `patience`.
    pub fn give_way(&mut self, bytes: u64, patience: Duration) -> u64 {
        if !self.can_change() {
            return 0;
        }
        let (start, target) = (Instant::now(), self.held().saturating_sub(bytes));
        self.replan(target.min(self.plan.bytes));
        let pending = self.release_surplus(patience);
        let frames = self.frames.all.keys().rev().copied();
        let planned = Vec::from_iter(frames.filter(|&id| !self.is_surplus(id)));
        pending
            + self.release(
                planned,
                target + pending,
                patience.saturating_sub(start.elapsed()),
            )
    }

    /// The bytes of a unit's chunks that have no frame.
    pub fn missing_bytes(&self, unit: usize) -> u64 {
        let chunks = self.frames.chunks[unit].iter().enumerate();
        let missing = chunks.filter(|&(stripe, _)| self.frames.holding(unit, stripe).is_none());
        missing.map(|(_, size)| size).sum()
    }

    /// Has later work on `stream` find a unit on the device, until it is [let go](Self::let_go).
    pub fn hold(&mut self, unit: usize, stream: &Stream, is_captured: bool) -> Result<()> {
        match is_captured {
            true => self.follow_capture(stream)?,
            false if self.has_graphs => self.end_capture()?,
            false => {}
        }
        self.count_hold(unit, 1);
        self.order.note_held(self.held_units);
        let stripes = 0..self.frames.chunks[unit].len();
        (stripes.into_iter())
            .try_for_each(|stripe| self.find_frame(unit, stripe))
            .and_then(|()| match is_captured {
                true => self.load_in_graph(unit),
                false => self.load_for(unit, stream),
            })
            .inspect_err(|_| self.count_hold(unit, -1))
    }

    fn count_hold(&mut self, unit: usize, change: isize) {
        let holds = &mut self.units[unit].holds;
        self.held_units -= usize::from(*holds != 0);
        *holds = holds.saturating_add_signed(change);
        self.held_units += usize::from(*holds != 0);
    }

    /// Ends a hold. `others` are the further streams that have used the unit.
    pub fn let_go(&mut self, unit: usize, stream: &Stream, others: &[StreamId], is_captured: bool) {
        let slots = Vec::from_iter(self.frames.of(unit).filter(is_slot));
        let account = self.frames.account.clone();
        let timelines = &account.core().timelines;
        let own = match &mut self.capture {
            Some(capture) if is_captured => {
                capture.note_readers(&slots);
                None
            }
            _ if slots.is_empty() => Some(timelines.mark(stream.id())),
            // The slot's next upload waits for this.
            _ => Some(fence(stream)),
        };
        let frames = Vec::from_iter(self.frames.of(unit));
        for mark in others.iter().map(|&id| timelines.mark(id)).chain(own) {
            self.note_work(unit, &frames, mark);
        }
        self.count_hold(unit, -1);
        account.core().connection.note_progress();
    }

    fn note_work(&mut self, unit: usize, frames: &[FrameId], mark: Mark) {
        let Frames {
            account,
            homes,
            all,
            ..
        } = &mut self.frames;
        add_mark(account, &mut homes[unit].busy, mark);
        for id in frames {
            (all.entry(*id)).and_modify(|frame| add_mark(account, &mut frame.busy, mark));
        }
    }

    /// Gives a chunk that is needed now a frame: its planned one, or else any.
    fn find_frame(&mut self, unit: usize, stripe: usize) -> Result<()> {
        if self.frames.holding(unit, stripe).is_some() || self.take_planned(unit, stripe, &[])? {
            return Ok(());
        }
        if let Some(id) = self.frames.homes[unit].places[stripe].map(|place| (stripe, place)) {
            if self.is_free(id) {
                return self.frames.assign(id, unit);
            }
            if self.can_change() {
                let (busy, device) = (&self.frames.homes[unit].busy, &self.frames.account.device);
                self.check_submitted(busy, device.retry_timeout())?;
                let timelines = &self.frames.account.core().timelines;
                busy.iter().try_for_each(|&mark| timelines.finish(mark))?;
            }
            if self.has_graphs || !self.frames.detach(unit, stripe) {
                return Err(Error::invalid(format!(
                    "unit {unit} shares a slot with one that is in use, and a graph keeps it from moving; release that one first"
                )));
            }
        }
        let size = self.frames.chunks[unit][stripe];
        let slots = (stripe, Place::Slot(0))..=(stripe, Place::Slot(usize::MAX));
        let fitting = self
            .frames
            .all
            .range(slots)
            .filter(|(_, slot)| slot.size >= size);
        let own = (stripe, Place::Own(unit));
        let kept = self.frames.all.contains_key(&own).then_some(own);
        match kept.or_else(|| fitting.map(|(&id, _)| id).find(|&id| self.is_free(id))) {
            Some(id) => self.frames.assign(id, unit),
            None => self.frames.create(own, size, unit),
        }
    }

    /// Gives a chunk its planned frame, if that needs no wait, and says whether it did. The frames
    /// of the units that come `sooner` are left alone.
    fn take_planned(&mut self, unit: usize, stripe: usize, sooner: &[usize]) -> Result<bool> {
        let size = self.frames.chunks[unit][stripe];
        let own = (stripe, Place::Own(unit));
        if self.plan.place(unit, stripe) == own.1 && !self.frames.all.contains_key(&own) {
            let account = self.frames.account.clone();
            if room(&account) < size {
                self.release_surplus(Duration::ZERO);
            }
            if let room = room(&account)
                && room < size
            {
                // Others have taken the room since the plan was made.
                self.replan(self.plan.bytes.min(self.held() + room));
                if self.plan.place(unit, stripe) == own.1 {
                    return Ok(false);
                }
            }
        }
        let id @ (_, place) = (stripe, self.plan.place(unit, stripe));
        let frame = self.frames.all.get(&id);
        let is_needed_sooner =
            (frame.and_then(|frame| frame.holder)).is_some_and(|holder| sooner.contains(&holder));
        if is_needed_sooner || !self.is_free(id) {
            return Ok(false);
        }
        if frame.is_some_and(|frame| frame.size < size)
            && (self.has_graphs || !self.frames.release(id, Duration::ZERO))
        {
            return Ok(false);
        }
        let is_elsewhere = self.frames.homes[unit].places[stripe].is_some_and(|now| now != place);
        if is_elsewhere && (self.has_graphs || !self.frames.detach(unit, stripe)) {
            return Ok(false);
        }
        if self.frames.all.contains_key(&id) {
            return self.frames.assign(id, unit).map(|()| true);
        }
        let size = if id == own {
            size
        } else {
            self.plan.slot_size(stripe)
        };
        if had_room(self.frames.create(id, size, unit))? {
            return Ok(true);
        }
        self.release_surplus(Duration::ZERO);
        had_room(self.frames.create(id, size, unit))
    }

    /// The frames that a unit has been given, and has yet to be uploaded to.
    fn unloaded(&self, unit: usize) -> Vec<FrameId> {
        let stripes = 0..self.frames.chunks[unit].len();
        let frames = stripes.filter_map(|stripe| self.frames.holding(unit, stripe));
        frames.filter(|&id| !self.frames.is_loaded(id)).collect()
    }

    fn load_for(&mut self, unit: usize, stream: &Stream) -> Result<()> {
        // Only the engine's own stream is known to come after the launches of its graphs.
        let on = match self.has_graphs {
            true => stream.clone(),
            false => self.uploader.stream.clone(),
        };
        self.load(
            unit,
            &self.unloaded(unit),
            &on,
            stream.device().retry_timeout(),
        )?;
        let UnitState {
            upload, ordered, ..
        } = &mut self.units[unit];
        if let Some(mark) = upload.filter(|_| !ordered.contains(&stream.id())) {
            stream.order_after_marks(&[mark])?;
            let timelines = &self.frames.account.core().timelines;
            ordered.retain(|&id| timelines.get(id).is_some());
            ordered.push(stream.id());
        }
        Ok(())
    }

    /// Waiting for work that this very thread has yet to submit would never end.
    fn check_submitted(&self, marks: &[Mark], patience: Duration) -> Result<()> {
        let timelines = &self.frames.account.core().timelines;
        for &mark in marks {
            if !timelines.is_submitted(mark)? && !timelines.all_pass(&[mark], patience) {
                return Err(Error::invalid(
                    "a slot is still needed by work that may not have been submitted; submit each unit's work before acquiring the next",
                ));
            }
        }
        Ok(())
    }

    /// Uploads a unit's chunks to some of its frames, after all earlier work on those. `patience` is
    /// for work that has not been submitted.
    fn load(
        &mut self,
        unit: usize,
        frames: &[FrameId],
        on: &Stream,
        patience: Duration,
    ) -> Result<()> {
        if frames.is_empty() {
            return Ok(());
        }
        // With its last upload, so that one mark stands for all of them.
        let mut earlier = Vec::from_iter(self.units[unit].upload);
        earlier.extend(frames.iter().flat_map(|id| &self.frames.all[id].busy));
        earlier.retain(|mark| mark.position().0 != on.id());
        earlier.sort_by_key(|mark| (mark.position().0, std::cmp::Reverse(mark.position().1)));
        earlier.dedup_by_key(|mark| mark.position().0);
        self.check_submitted(&earlier, patience)?;
        on.order_after_marks(&earlier)?;
        let uploaded = frames.iter().try_for_each(|&id| {
            if let Some(job) = self.frames.job(unit, id.0) {
                // SAFETY: the frame is this chunk's, the stream has been ordered after all its
                // work, and its readers will wait for the mark below, as does the teardown.
                unsafe { self.uploader.upload(on, &job) }?;
            }
            self.frames.note_loaded(id, unit);
            Ok(())
        });
        let mark = fence(on);
        for id in frames {
            self.frames
                .all
                .entry(*id)
                .and_modify(|frame| frame.busy.clear());
        }
        self.note_work(unit, frames, mark);
        self.units[unit].upload = Some(mark);
        self.units[unit].ordered.clear();
        uploaded
    }

    /// Starts the uploads of the units that are likely to come next, as far as frames are free. A
    /// failure shows when the unit is needed.
    pub fn prefetch(&mut self) {
        if self.has_graphs || self.frames.account.device.info().synchronous {
            return;
        }
        let (upcoming, on) = (self.order.upcoming(LOOKAHEAD), self.uploader.stream.clone());
        for (position, &unit) in upcoming.iter().enumerate() {
            let mut is_whole = true;
            for stripe in 0..self.frames.chunks[unit].len() {
                // Staging would keep the host from queuing the kernels that it should overlap.
                is_whole &= self.frames.holding(unit, stripe).is_some()
                    || self.uploader.is_pinned(unit)
                        && matches!(
                            self.take_planned_for(unit, stripe, &upcoming[..position]),
                            Ok(true)
                        );
            }
            let unloaded = self.unloaded(unit);
            let can_load = unloaded.is_empty() || self.uploader.is_pinned(unit);
            if !can_load || self.load(unit, &unloaded, &on, Duration::ZERO).is_err() || !is_whole {
                return;
            }
        }
    }

    /// As [`take_planned`](Self::take_planned), for a unit that nobody holds yet.
    fn take_planned_for(&mut self, unit: usize, stripe: usize, sooner: &[usize]) -> Result<bool> {
        self.count_hold(unit, 1);
        let taken = self.take_planned(unit, stripe, sooner);
        self.count_hold(unit, -1);
        taken
    }

    /// A graph starts with no work on its slots, and counts on nothing in them.
    fn follow_capture(&mut self, stream: &Stream) -> Result<()> {
        if (self.capture.as_ref()).map_or(Ok(false), |capture| capture.goes_on(stream))? {
            return Ok(());
        }
        let timelines = &self.frames.account.core().timelines;
        for (_, slot) in self.frames.all.iter_mut().filter(|(id, _)| is_slot(id)) {
            slot.busy
                .iter()
                .try_for_each(|&mark| timelines.finish(mark))?;
            slot.busy.clear();
        }
        self.forget_slots(true);
        (self.capture, self.has_graphs) = (Some(Capture::begin(stream)?), true);
        Ok(())
    }

    /// A graph may have been launched since the last call.
    fn end_capture(&mut self) -> Result<()> {
        if (self.capture.as_ref()).map_or(Ok(false), |capture| is_captured(capture.stream()))? {
            let message = "the weights are being captured into a graph on another stream";
            return Err(Error::invalid(message));
        }
        let was_captured = self.capture.take().is_some();
        self.forget_slots(was_captured);
        Ok(())
    }

    /// With `even_held`, a unit that is held across the edge of a capture is uploaded again if it
    /// is acquired on the other side.
    fn forget_slots(&mut self, even_held: bool) {
        for id in Vec::from_iter(self.frames.all.keys().copied().filter(is_slot)) {
            if self.is_free(id) {
                self.frames.vacate(id);
            } else if even_held {
                self.frames.unload(id);
            }
        }
    }

    /// Uploads what will stay at once, and has the graph upload the rest at each launch.
    fn load_in_graph(&mut self, unit: usize) -> Result<()> {
        let (slots, own): (Vec<_>, Vec<_>) = self.unloaded(unit).into_iter().partition(is_slot);
        self.load(unit, &own, &self.uploader.stream.clone(), Duration::ZERO)?;
        let timelines = &self.frames.account.core().timelines;
        (self.units[unit].upload).map_or(Ok(()), |mark| timelines.finish(mark))?;
        self.units[unit].upload = None;
        let Some(capture) = self.capture.as_ref().filter(|_| !slots.is_empty()) else {
            return Ok(());
        };
        if !self.uploader.is_pinned(unit) {
            return Err(not_pinned(unit));
        }
        capture.upload(&slots, |native| {
            let mut jobs = slots.iter().filter_map(|id| self.frames.job(unit, id.0));
            // SAFETY: the copy comes between the slot's readers in the graph. The frames and the
            // sources stay as they are until the graphs are forgotten, which waits for the device.
            jobs.try_for_each(|job| unsafe { self.uploader.capture(native, &job) })
        })?;
        slots
            .into_iter()
            .for_each(|id| self.frames.note_loaded(id, unit));
        Ok(())
    }

    pub fn forget_graphs(&mut self) -> Result<()> {
        if self.has_graphs {
            self.end_capture()?;
            self.frames.account.device.synchronize()?;
            self.has_graphs = false;
        }
        Ok(())
    }

    /// All the work that may still touch its memory.
    pub fn work(&self) -> Vec<Mark> {
        let timelines = &self.frames.account.core().timelines;
        let busy = self
            .frames
            .homes
            .iter()
            .flat_map(|home| home.busy.iter().copied());
        let of_graphs = self.has_graphs.then(|| timelines.mark_all());
        busy.chain(of_graphs.into_iter().flatten()).collect()
    }
}
