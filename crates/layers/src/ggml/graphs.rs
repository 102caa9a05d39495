//! Backs what a graph touches before it runs, and gives back what graphs no longer need.

use super::growing::{self, Growing, Shared};
use super::library as real;
use super::plan::{self, Inputs, Plan, Uses};
use super::tensor::Handle;
use crate::guard::guarded;
use crate::meter::Refused;
use crate::notes;
use parking_lot::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Arc;

const STATUS_ALLOC_FAILED: c_int = -2;
/// A stream's pages go back after this many graphs have done without them. A batch reads all its
/// streams as far as the longest, so the need goes up and down from one batch to the next.
const SMALLER_GRAPHS: u32 = 8;

#[derive(Default)]
struct Scheduler {
    /// The address of the graph that it has allocated, and that graph's plan.
    allocated: Option<(usize, Arc<Plan>)>,
    /// The tensors whose context shift has failed. llama.cpp goes on, so the next step must fail too.
    unshifted: BTreeSet<usize>,
}

impl Scheduler {
    /// Says whether a graph may run on these tensors. A model with a sliding window has two caches
    /// and shifts each by itself, so one shift makes up only for its own tensors.
    fn admit(&mut self, tensors: impl Iterator<Item = usize>, is_step: bool) -> bool {
        if is_step {
            return std::mem::take(&mut self.unshifted).is_empty();
        }
        tensors.for_each(|tensor| _ = self.unshifted.remove(&tensor));
        true
    }

    fn note_failure(&mut self, plan: &Plan) {
        if !is_step(plan) {
            self.unshifted.extend(plan.keys());
        }
    }
}

/// Whether a graph runs the model. Any other graph on a cache is a context shift.
fn is_step(plan: &Plan) -> bool {
    plan.values().any(|uses| uses.is_stored_to)
}

static SCHEDULERS: Mutex<BTreeMap<usize, Scheduler>> = Mutex::new(BTreeMap::new());

fn with_scheduler<T>(scheduler: Handle, call: impl FnOnce(&mut Scheduler) -> T) -> T {
    call(SCHEDULERS.lock().entry(scheduler.addr()).or_default())
}

/// The plan is made first, since allocating replaces the inputs with the device's copies of them.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_alloc_graph(
    scheduler: Handle,
    graph: Handle,
) -> bool {
    // SAFETY: the program's own arguments, and tensors grow only under a checked version.
    unsafe {
        let plan = guarded(None, || {
            growing::is_any().then(|| plan::of(graph, Inputs::Original))
        });
        let is_allocated = real::ggml_backend_sched_alloc_graph(scheduler, graph);
        with_scheduler(scheduler, |it| {
            if !is_allocated && let Some(plan) = &plan {
                it.note_failure(plan);
            }
            it.allocated = plan
                .filter(|_| is_allocated)
                .map(|plan| (graph.addr(), plan.into()));
        });
        is_allocated
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_reset(scheduler: Handle) {
    with_scheduler(scheduler, |it| it.allocated = None);
    // SAFETY: the program's own argument.
    unsafe { real::ggml_backend_sched_reset(scheduler) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_free(scheduler: Handle) {
    SCHEDULERS.lock().remove(&scheduler.addr());
    // SAFETY: the program's own argument.
    unsafe { real::ggml_backend_sched_free(scheduler) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute_async(
    scheduler: Handle,
    graph: Handle,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let Ok(covered) = guarded(Err(Refused), || prepare(scheduler, graph)) else {
            return STATUS_ALLOC_FAILED;
        };
        let status = real::ggml_backend_sched_graph_compute_async(scheduler, graph);
        if !covered.is_empty() {
            real::ggml_backend_sched_synchronize(scheduler);
            guarded((), || {
                covered
                    .iter()
                    .for_each(|it| it.lock().buffer.uncover_holes())
            });
        }
        status
    }
}

/// ggml's own may have the call above inlined.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute(
    scheduler: Handle,
    graph: Handle,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let status = ggml_backend_sched_graph_compute_async(scheduler, graph);
        real::ggml_backend_sched_synchronize(scheduler);
        status
    }
}

/// Returns the tensors whose holes it has covered for this run.
///
/// # Safety
/// The graph is about to run on the scheduler.
unsafe fn prepare(scheduler: Handle, graph: Handle) -> Result<Vec<Shared>, Refused> {
    if !growing::is_any() {
        return Ok(Vec::new());
    }
    let plan = match with_scheduler(scheduler, |it| it.allocated.clone()) {
        Some((allocated, plan)) if allocated == graph.addr() => plan,
        // SAFETY: the caller's promise, and tensors grow only under a checked version.
        _ => Arc::new(unsafe { plan::of(graph, Inputs::MaybeCopies) }),
    };
    let need = |(&root, uses): (_, &'_ Uses)| {
        let tensor = growing::at(root)?;
        // SAFETY: the caller's promise.
        let pages = unsafe { uses.pages_now(&tensor.lock()) };
        Some((tensor, pages))
    };
    let needs: Vec<_> = (plan.iter())
        .filter_map(|entry| {
            need(entry).map(|(tensor, pages)| Need {
                tensor,
                uses: entry.1,
                pages,
            })
        })
        .collect();

    (needs.iter()).for_each(|need| need.tensor.lock().has_pending_copy = false);

    let is_step = is_step(&plan);
    let is_admitted = with_scheduler(scheduler, |it| it.admit(plan.keys().copied(), is_step));
    if !is_admitted || is_step && needs.iter().any(Need::reads_spoiled_stream) {
        notes::say(
            "a step is refused, since the cache had no memory for a copy or a context shift before it",
        );
        return Err(Refused);
    }
    let must_grow = needs.iter().any(Need::lacks_pages);
    for need in &needs {
        let tensor = &mut *need.tensor.lock();
        let surplus = need.surplus(tensor, must_grow);
        if !surplus.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { real::ggml_backend_sched_synchronize(scheduler) };
            tensor.buffer.release(surplus);
        }
    }
    back_all(&needs).inspect_err(|Refused| with_scheduler(scheduler, |it| it.note_failure(&plan)))
}

/// If it fails, every tensor has what it had before.
fn back_all(needs: &[Need<'_>]) -> Result<Vec<Shared>, Refused> {
    let mut gained = Vec::new();
    let backed = needs.iter().try_for_each(|need| {
        let tensor = &mut *need.tensor.lock();
        gained.push(tensor.back(need.wanted())?);
        match need.uses.is_rotated {
            true => tensor.cover_holes(),
            false => Ok(()),
        }
    });
    if backed.is_err() {
        for (need, pages) in needs.iter().zip(gained) {
            let buffer = &mut need.tensor.lock().buffer;
            buffer.uncover_holes();
            buffer.release(pages);
        }
    }
    let rotated = needs.iter().filter(|need| need.uses.is_rotated);
    backed.map(|()| rotated.map(|need| need.tensor.clone()).collect())
}

/// What one run of a graph needs of one tensor.
struct Need<'a> {
    tensor: Shared,
    uses: &'a Uses,
    pages: Vec<bool>,
}

impl Need<'_> {
    fn wanted(&self) -> impl Iterator<Item = usize> {
        (0..self.pages.len()).filter(|&page| self.pages[page])
    }

    fn lacks_pages(&self) -> bool {
        let tensor = self.tensor.lock();
        self.wanted().any(|page| !tensor.buffer.is_backed(page))
    }

    fn reads_spoiled_stream(&self) -> bool {
        let tensor = self.tensor.lock();
        (tensor.streams.iter().zip(&self.uses.streams))
            .any(|(it, &is_read)| is_read && it.is_spoiled)
    }

    /// The pages to give back now. With `at_once`, that is all that hold nothing.
    fn surplus(&self, tensor: &mut Growing, at_once: bool) -> Vec<usize> {
        let mut all = Vec::new();
        let is_covered = |&stream: &usize| self.uses.is_a_plain_step() && self.uses.streams[stream];
        for stream in (0..tensor.streams.len()).filter(is_covered) {
            let pages = tensor.pages_within(&tensor.bytes_of_stream(stream));
            let unneeded = |&page: &usize| !self.pages[page] && tensor.buffer.is_backed(page);
            let surplus: Vec<_> = pages.filter(unneeded).collect();
            let count = &mut tensor.streams[stream].smaller_graphs;
            *count = (*count + 1) * u32::from(!surplus.is_empty());
            if at_once || *count >= SMALLER_GRAPHS {
                *count = 0;
                all.extend(surplus);
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shift_of_one_cache_does_not_make_up_for_that_of_another() {
        let (whole, window) = (1, 2);
        for (shifted, may_step) in [(window, false), (whole, true)] {
            let mut scheduler = Scheduler::default();
            scheduler.unshifted.insert(whole);
            assert!(scheduler.admit([shifted].into_iter(), false));
            assert_eq!(scheduler.admit([whole, window].into_iter(), true), may_step);
        }
    }
}
