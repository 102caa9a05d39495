//! Stream capture, and the calls that void it. A stream that waits for a captured event joins the
//! capture as a branch, and at a launch each branch runs on a stream of its own.

use crate::state::*;
use crate::streams::Stream;
use crate::work::{Point, Work};
use std::collections::BTreeMap;
use std::thread::{self, ThreadId};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

/// The work of each branch, by its stream. The points of its waits count captured work alone.
#[derive(Clone)]
pub struct Graph {
    origin: u64,
    branches: BTreeMap<u64, Vec<Work>>,
}

/// One stream's part in a capture.
pub struct Capture {
    pub work: Vec<Work>,
    pub id: u64,
    /// The stream that began it.
    origin: u64,
    mode: u32,
    thread: ThreadId,
    void: bool,
}

impl State {
    /// Fails, and voids their captures, if any of the chosen streams is being captured.
    pub fn void_captures(
        &mut self,
        chosen: impl Fn(&Stream) -> bool,
        code: Code,
        text: &'static str,
    ) -> Outcome {
        let mut allowed = true;
        for stream in self.streams.by_id.values_mut() {
            if chosen(stream)
                && let Some(capture) = &mut stream.capture
            {
                (capture.void, allowed) = (true, false);
            }
        }
        rule(allowed, code, text)
    }

    /// For the calls that cuda.h calls potentially unsafe, which a relaxed thread may make.
    pub fn check_capture_mode(&mut self) -> Outcome {
        let mode = CAPTURE_MODE.get();
        let forbids = |capture: &Capture| {
            let own = capture.thread == thread::current().id() && capture.mode != RELAXED;
            mode != RELAXED && (own || mode == GLOBAL && capture.mode == GLOBAL)
        };
        let text = "the call needs the relaxed mode during a capture";
        let chosen = |stream: &Stream| stream.capture.as_ref().is_some_and(forbids);
        self.void_captures(chosen, CAPTURE_UNSUPPORTED, text)
    }

    /// For the calls that may wait for the whole device, which no mode allows.
    pub fn check_no_capture_on(&mut self, device: usize) -> Outcome {
        let text = "the call may wait for the device during a capture";
        self.void_captures(|stream| stream.device == device, CAPTURE_UNSUPPORTED, text)?;
        self.check_capture_mode()
    }

    /// Has a stream wait for a point of the capture `id`, and so join that.
    pub fn wait_in_capture(&mut self, handle: usize, id: u64, point: Point) -> Outcome {
        let text = "a wait crosses the edge of a capture";
        let source = self.streams.by_id.get(&point.stream);
        let source = source.and_then(|stream| stream.capture.as_ref().filter(|open| open.id == id));
        let branch = source.map(|open| Capture {
            work: Vec::new(),
            ..*open
        });
        let stream = self.stream(handle)?;
        let (own, is_foreign) = (
            stream.id,
            stream.capture.as_ref().is_some_and(|own| own.id != id),
        );
        match branch.filter(|_| !is_foreign && handle > 1) {
            Some(branch) => stream
                .capture
                .get_or_insert(branch)
                .work
                .push(Work::Wait(point)),
            None => {
                self.void_captures(|stream| stream.id == own, CAPTURE_ISOLATION, text)?;
                return Err(Fault::Violation(CAPTURE_ISOLATION, text));
            }
        }
        Ok(())
    }

    fn end_capture(&mut self, handle: usize) -> Outcome<Graph> {
        let stream = self.stream(handle)?;
        let (origin, open) = (stream.id, stream.capture.as_ref());
        let text = "the stream has not begun a capture";
        let id = open
            .filter(|open| open.origin == origin)
            .map(|open| open.id);
        let id = id.ok_or(Fault::Violation(INVALID_VALUE, text))?;
        let (mut branches, mut is_void) = (BTreeMap::new(), false);
        for stream in self.streams.by_id.values_mut() {
            if let Some(capture) = stream.capture.take_if(|open| open.id == id) {
                is_void |= capture.void;
                branches.insert(stream.id, capture.work);
            }
        }
        if is_void {
            return Err(Fault::Answer(CAPTURE_INVALIDATED));
        }
        let has_joined = |(&branch, work): (&u64, &Vec<Work>)| {
            let is_of_end = |own: &Work| matches!(own, Work::Wait(at) if (at.stream, at.count) == (branch, work.len() as u64));
            branch == origin || branches[&origin].iter().any(is_of_end)
        };
        rule(
            branches.iter().all(has_joined),
            CAPTURE_UNJOINED,
            "a branch has not joined the capture again",
        )?;
        Ok(Graph { origin, branches })
    }

    fn launch(&mut self, Graph { origin, branches }: Graph, handle: usize) -> Outcome {
        let stream = self.stream(handle)?;
        let (start, context, device) = (stream.end(), stream.context, stream.device);
        let mut starts = BTreeMap::from([(origin, start)]);
        for &branch in branches.keys().filter(|&&branch| branch != origin) {
            starts.insert(
                branch,
                Point {
                    stream: self.unique(),
                    count: 0,
                },
            );
        }
        let mut ends = Vec::new();
        for (branch, work) in branches {
            let mut work = work.into_iter().map(|work| match work {
                Work::Wait(Point { stream, count }) => Work::Wait(Point {
                    count: starts[&stream].count + count,
                    ..starts[&stream]
                }),
                other => other,
            });
            if branch == origin {
                work.try_for_each(|work| self.queue(handle, work).map(drop))?;
            } else {
                let (id, queue) = (starts[&branch].stream, work.collect());
                let stream = Stream {
                    id,
                    context,
                    device,
                    queue,
                    ..Stream::default()
                };
                ends.push(stream.end());
                self.streams.by_id.insert(id, stream);
            }
        }
        // Branches run as early as they may, so that a missing edge shows in the bytes.
        ends.into_iter().for_each(|end| _ = self.advance(end));
        Ok(())
    }

    fn graph(&self, handle: usize) -> Outcome<Graph> {
        let graph = self.streams.graphs.get(&handle).cloned();
        graph.ok_or(Fault::Violation(INVALID_VALUE, "the graph is not alive"))
    }

    fn add_graph(&mut self, work: Graph) -> usize {
        let handle = self.unique() as usize;
        self.streams.graphs.insert(handle, work);
        handle
    }

    fn destroy_graph(&mut self, handle: usize) -> Outcome {
        let alive = self.streams.graphs.remove(&handle).is_some();
        rule(alive, INVALID_VALUE, "the graph is not alive")
    }
}

entry_points! {
    fn cuThreadExchangeStreamCaptureMode(_state, mode: &mut u32) {
        rule(*mode <= RELAXED, INVALID_VALUE, "no such mode")?;
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }

    fn cuStreamBeginCapture_v2(state, handle: usize, mode: u32) {
        let id = state.unique();
        let stream = state.stream(handle)?;
        let possible = handle > 1 && stream.capture.is_none() && mode <= RELAXED;
        rule(possible, CAPTURE_UNSUPPORTED, "the stream cannot begin a capture")?;
        let thread = thread::current().id();
        stream.capture = Some(Capture { work: Vec::new(), id, origin: stream.id, mode, thread, void: false });
        Ok(())
    }

    fn cuStreamEndCapture(state, stream: usize, graph: Out<usize>) {
        let captured = state.end_capture(stream)?;
        graph.set(state.add_graph(captured))
    }

    fn cuStreamIsCapturing(state, handle: usize, status: Out<u32>) {
        let stream = state.any_stream(handle)?;
        let context = stream.context;
        let answer = stream.capture.as_ref().map_or(0, |capture| 1 + u32::from(capture.void));
        let tied = |one: &Stream| one.blocking && one.context == context && one.capture.is_some();
        if handle < 2 && state.streams.by_id.values().any(tied) {
            return Err(Fault::Answer(CAPTURE_IMPLICIT));
        }
        status.set(answer)
    }

    // The form of CUDA 10.1, which tells nothing of the graph.
    fn cuStreamGetCaptureInfo(state, handle: usize, status: Out<u32>, id: Out<u64>) {
        let capture = state.any_stream(handle)?.capture.as_ref();
        status.set(capture.map_or(0, |capture| 1 + u32::from(capture.void)))?;
        id.set(capture.map_or(0, |capture| capture.id))
    }

    fn cuGraphGetNodes(state, graph: usize, nodes: usize, count: Out<usize>) {
        rule(nodes == 0, INVALID_VALUE, "the stand-in only counts nodes")?;
        let work = state.graph(graph)?.branches.into_values().flatten();
        count.set(work.filter(|work| !matches!(work, Work::Wait(_))).count())
    }

    fn cuGraphInstantiateWithFlags(state, executable: Out<usize>, graph: usize, _flags: u64) {
        let work = state.graph(graph)?;
        executable.set(state.add_graph(work))
    }

    fn cuGraphLaunch(state, executable: usize, stream: usize) {
        let graph = state.graph(executable)?;
        state.launch(graph, stream)
    }

    fn cuGraphDestroy(state, graph: usize) {
        state.destroy_graph(graph)
    }

    fn cuGraphExecDestroy(state, executable: usize) {
        state.destroy_graph(executable)
    }
}
