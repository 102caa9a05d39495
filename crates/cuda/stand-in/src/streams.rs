//! Streams and events. The legacy stream's implicit waits are not modelled.

use crate::capture::{Capture, Graph};
use crate::state::*;
use crate::work::{Point, Work, finish};
use std::collections::{BTreeMap, HashMap, VecDeque};

/// Handles are large and aligned, as pointers are. PyTorch tells them from its own numbers by that.
const FIRST_HANDLE: usize = 0x10_0000;
const HANDLE_STEP: usize = 16;

#[derive(Default)]
pub struct Stream {
    pub id: u64,
    pub context: usize,
    pub device: usize,
    pub blocking: bool,
    pub stalled: bool,
    pub queue: VecDeque<Work>,
    /// The operations that have left the queue.
    pub done: u64,
    pub capture: Option<Capture>,
}

impl Stream {
    pub fn end(&self) -> Point {
        Point {
            stream: self.id,
            count: self.done + self.queue.len() as u64,
        }
    }
}

#[derive(Clone, Default)]
pub struct Event {
    context: usize,
    points: Vec<Point>,
    /// The id of the capture that it was recorded in.
    captured: Option<u64>,
    /// The tick at which it was last recorded.
    recorded_at: Option<u64>,
}

#[derive(Default)]
pub struct Streams {
    /// Destroyed streams stay here while they have work.
    pub by_id: BTreeMap<u64, Stream>,
    /// The id behind each live handle.
    pub handles: HashMap<usize, u64>,
    pub events: HashMap<usize, Event>,
    pub graphs: HashMap<usize, Graph>,
}

fn dead() -> Fault {
    Fault::Violation(INVALID_HANDLE, "the handle is not alive")
}

impl State {
    /// The stream behind a handle, of any context. A legacy stream's id is its context's handle.
    pub fn any_stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        // A created stream knows its context, and only the default ones need one to be current.
        let created = self
            .streams
            .handles
            .get(&handle)
            .and_then(|id| self.streams.by_id.get(id));
        let (context, device) = match created.map(|stream| (stream.context, stream.device)) {
            Some(own) => own,
            None => self.current()?,
        };
        let id = match handle {
            0 | 1 => context as u64,
            _ => *self.streams.handles.get(&handle).ok_or_else(dead)?,
        };
        Ok(self.streams.by_id.entry(id).or_insert_with(|| Stream {
            id,
            context,
            device,
            ..Stream::default()
        }))
    }

    /// A stream of the current context that may be given work.
    pub fn stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        let context = self.any_stream(handle)?.context;
        self.owned_by_current(context)?;
        if handle < 2 {
            let text = "the legacy stream was used while a blocking stream is captured";
            let tied = |stream: &Stream| stream.blocking && stream.context == context;
            self.void_captures(tied, CAPTURE_IMPLICIT, text)?;
        }
        self.any_stream(handle)
    }

    /// A stream whose properties are asked for. The driver refuses some of that in a capture.
    fn described(&mut self, handle: usize) -> Outcome<&mut Stream> {
        let id = self.any_stream(handle)?.id;
        let text = "a stream that is being captured was asked about";
        self.void_captures(|stream| stream.id == id, CAPTURE_UNSUPPORTED, text)?;
        self.any_stream(handle)
    }

    fn event(&self, handle: usize) -> Outcome<Event> {
        self.current()?;
        self.streams.events.get(&handle).cloned().ok_or_else(dead)
    }

    fn record(&mut self, handle: usize, points: Vec<Point>, captured: Option<u64>) -> Outcome {
        let (context, recorded_at) = (self.event(handle)?.context, Some(self.pace.now));
        self.owned_by_current(context)?;
        let event = Event {
            context,
            points,
            captured,
            recorded_at,
        };
        self.streams.events.insert(handle, event);
        Ok(())
    }

    /// An event that the host may ask about.
    fn recorded(&mut self, handle: usize) -> Outcome<Event> {
        let event = self.event(handle)?;
        self.check_capture_mode()?;
        if let Some(point) = event.points.first().filter(|_| event.captured.is_some()) {
            let text = "the event was recorded in a capture";
            self.void_captures(|stream| stream.id == point.stream, CAPTURED_EVENT, text)?;
            return Err(Fault::Violation(CAPTURED_EVENT, text));
        }
        Ok(event)
    }
}

entry_points! {
    fn cuStreamCreate(state, stream: Out<usize>, flags: u32) {
        state.current()?;
        rule(flags < 2, INVALID_VALUE, "no such flags")?;
        // The lowest free handle, so that a destroyed stream's comes back at once.
        let mut handle = FIRST_HANDLE;
        while state.streams.handles.contains_key(&handle) {
            handle += HANDLE_STEP;
        }
        let id = state.unique();
        state.streams.handles.insert(handle, id);
        state.any_stream(handle)?.blocking = flags == 0;
        stream.set(handle)
    }

    fn cuStreamDestroy_v2(state, stream: usize) {
        rule(stream >= FIRST_HANDLE, INVALID_HANDLE, "a default stream cannot be destroyed")?;
        let found = state.stream(stream)?;
        rule(found.capture.is_none(), CAPTURE_UNSUPPORTED, "the stream is being captured")?;
        let (id, idle) = (found.id, found.queue.is_empty());
        state.streams.handles.remove(&stream);
        if idle {
            state.streams.by_id.remove(&id);
        }
        Ok(())
    }

    fn cuStreamGetCtx(state, stream: usize, context: Out<usize>) {
        context.set(state.described(stream)?.context)
    }

    fn cuStreamGetId(state, stream: usize, id: Out<u64>) {
        id.set(state.described(stream)?.id)
    }

    fn cuStreamSynchronize(state, stream: usize) {
        let end = state.stream(stream)?.end();
        let text = "a stream that is being captured was waited for";
        state.void_captures(|stream| stream.id == end.stream, CAPTURE_UNSUPPORTED, text)?;
        state.check_capture_mode()?;
        finish(state, &[end])
    }

    fn cuStreamQuery(state, stream: usize) {
        let end = state.described(stream)?.end();
        state.advance(end).then_some(()).ok_or(Fault::Answer(NOT_READY))
    }

    fn cuCtxSynchronize(state) {
        let (_, device) = state.current()?;
        state.check_no_capture_on(device)?;
        let ends = state.unfinished(|other| other == device);
        finish(state, &ends)
    }

    fn cuCtxRecordEvent(state, context: usize, event: usize) {
        rule(state.event(event)?.context == context, INVALID_HANDLE, "the event is of the context")?;
        let text = "the context's work was recorded during a capture";
        state.void_captures(|stream| stream.context == context, CAPTURE_UNSUPPORTED, text)?;
        let (_, device) = state.current()?;
        let ends = state.unfinished(|other| other == device);
        state.record(event, ends, None)
    }

    fn cuStreamWaitEvent(state, stream: usize, event: usize, flags: u32) {
        rule(flags == 0, INVALID_VALUE, "the flags are zero")?;
        let (event, id) = (state.event(event)?, state.stream(stream)?.id);
        if let (Some(capture), Some(&point)) = (event.captured, event.points.first()) {
            return state.wait_in_capture(stream, capture, point);
        }
        let text = "a wait crosses the edge of a capture";
        state.void_captures(|stream| stream.id == id, CAPTURE_ISOLATION, text)?;
        event.points.into_iter().try_for_each(|point| state.queue(stream, Work::Wait(point)).map(drop))
    }

    fn cuEventCreate(state, event: Out<usize>, flags: u32) {
        let (context, _) = state.current()?;
        rule(flags < 8, INVALID_VALUE, "no such flags")?;
        let handle = state.unique() as usize;
        state.streams.events.insert(handle, Event { context, ..Event::default() });
        event.set(handle)
    }

    fn cuEventDestroy_v2(state, event: usize) {
        state.owned_by_current(state.event(event)?.context)?;
        state.streams.events.remove(&event);
        Ok(())
    }

    fn cuEventRecord(state, event: usize, stream: usize) {
        let stream = state.stream(stream)?;
        let (mut end, captured) = (stream.end(), stream.capture.as_ref());
        end.count = captured.map_or(end.count, |capture| capture.work.len() as u64);
        let captured = captured.map(|capture| capture.id);
        state.record(event, vec![end], captured)
    }

    fn cuEventQuery(state, event: usize) {
        let event = state.recorded(event)?;
        let is_due = event.recorded_at.is_none_or(|tick| state.pace.is_due(tick));
        if is_due && event.points.iter().all(|&point| state.advance(point)) {
            return Ok(());
        }
        state.note_poll();
        Err(Fault::Answer(NOT_READY))
    }

    fn cuEventSynchronize(state, event: usize) {
        let event = state.recorded(event)?;
        finish(state, &event.points)
    }
}
