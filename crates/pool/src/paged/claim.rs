//! Carries a plan out. Its window is out of the heap meanwhile, and the slots that it changes are
//! busy, so no other thread touches them.

use super::addresses::Spaces;
use super::idle::IdleRanges;
use super::marks::Marks;
use super::plan::{Plan, Step};
use super::table::{Address, Role, Table};
use crate::arena::{Heap, is_refusal};
use crate::ranges::{NodeId, Readiness};
use std::sync::Arc;
use stowage_core::{AddressSpace, Error, ErrorKind, Mark, Result, StreamId};

/// What the paged pool keeps beside its heap.
#[derive(Default)]
pub struct Pages {
    pub table: Table,
    /// Replaced as a whole, so that a claim can use it outside the lock.
    pub spaces: Arc<Spaces>,
    pub passed: Marks,
    pub plans: u64,
    pub idle_ranges: IdleRanges,
}

pub struct Claim {
    pub plan: Plan,
    aliasing: bool,
    stream: StreamId,
    /// The work that may still touch the pieces at their old homes.
    pub left_behind: Option<Mark>,
    spaces: Arc<Spaces>,
    /// A used node, and whether the stream may have work on it.
    window: Option<(NodeId, bool)>,
    /// For each step that has a slot, what that was before it became busy.
    roles: Vec<Role>,
    /// How many of the steps have been taken.
    done: usize,
    /// A step has failed in the driver, for another reason than lack of memory.
    is_doubtful: bool,
}

impl Step {
    /// The slot that it takes away, or moves a piece from.
    fn slot(self) -> Option<Address> {
        match self {
            Self::Unalias(at, _) | Self::Release(at, _) | Self::Move(at, ..) => Some(at),
            Self::Create(..) => None,
        }
    }
}

impl Claim {
    /// Takes the plan's window out of the heap, and makes its returns. `mark` is of the stream.
    pub fn new(
        heap: &mut Heap,
        pages: &mut Pages,
        plan: Plan,
        aliasing: bool,
        (stream, mark): (StreamId, Mark),
    ) -> Self {
        let left_behind = plan
            .donors
            .iter()
            .any(|donor| !donor.is_clean)
            .then_some(mark);
        let ((start, end), table) = (plan.window, &mut pages.table);
        let is_dirty = |free| left_behind.is_some() || !heap.is_clean(heap.ranges.get(free), start);
        let window = plan.free.map(|free| (free, is_dirty(free)));
        for donor in &plan.donors {
            // The clean end of a range must not start in the middle of a page that has no memory.
            let clean_from = (donor.home.1 + donor.size) * u64::from(!donor.is_clean);
            heap.ranges.worsen(
                donor.node,
                Readiness {
                    backed_to: donor.home.1,
                    clean_from,
                },
            );
        }
        for &(from, to) in &plan.returns {
            table.set_role(from, Role::Alias(left_behind));
            table.set_role(to, Role::Home);
        }
        let slots = plan.steps.iter().filter_map(|step| step.slot());
        Self {
            roles: slots
                .map(|at| table.set_role(at, Role::Busy).role)
                .collect(),
            window: window
                .map(|(free, is_dirty)| (heap.ranges.carve(free, start, end - start), is_dirty)),
            plan,
            aliasing,
            stream,
            left_behind,
            spaces: pages.spaces.clone(),
            done: 0,
            is_doubtful: false,
        }
    }

    /// The step that failed.
    pub fn failed_step(&self) -> Option<Step> {
        self.plan.steps.get(self.done).copied()
    }

    /// Makes the driver calls, up to the first that fails.
    pub fn run(&mut self) -> Result<()> {
        let result = self.take_steps();
        let is_asleep = result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::Asleep);
        self.is_doubtful = result.is_err() && !is_refusal(&result) && !is_asleep;
        result
    }

    /// How many of the next steps go in one call: the moves of pieces that stay side by side.
    fn run_length(&self) -> usize {
        let follows = |pair: &&[Step]| match **pair {
            [Step::Move(from, to, size), next] => {
                next == Step::Move((from.0, from.1 + size), (to.0, to.1 + size), size)
            }
            _ => false,
        };
        let next = self.plan.steps[self.done..].windows(2);
        1 + next.take_while(follows).count()
    }

    fn take_steps(&mut self) -> Result<()> {
        let space = |address: Address| -> Result<&AddressSpace> {
            (self.spaces.get(address.0))
                .ok_or_else(|| Error::new(ErrorKind::Driver, "a reservation is gone"))
        };
        while let Some(&step) = self.plan.steps.get(self.done) {
            // SAFETY: the table says what is mapped where, and the claim keeps other threads from
            // these pieces, places and aliases. Only clean pieces and finished aliases are unmapped.
            unsafe {
                match step {
                    Step::Unalias(at, size) | Step::Release(at, size) => {
                        space(at)?.unmap(at.1, size)?
                    }
                    Step::Move(from, to, size) => {
                        let (count, target) = (self.run_length(), (space(to)?, to.1));
                        match self.aliasing {
                            true => space(from)?.alias(from.1, target, size * count as u64)?,
                            false => space(from)?.move_to(from.1, target, size * count as u64)?,
                        }
                        self.done += count;
                        continue;
                    }
                    Step::Create(at, _) => {
                        let new =
                            self.plan.steps[self.done..]
                                .iter()
                                .map_while(|step| match *step {
                                    Step::Create(at, size) => Some((at.1, size)),
                                    _ => None,
                                });
                        space(at)?.map(&new.collect::<Vec<_>>(), |_| self.done += 1)?;
                        continue;
                    }
                }
            }
            self.done += 1;
        }
        Ok(())
    }

    /// Enters what was done, and puts the window back, all but the block if every step was taken.
    pub fn finish(&self, heap: &mut Heap, table: &mut Table) -> Option<NodeId> {
        let (done, undone) = self.plan.steps.split_at(self.done);
        for (step, &role) in undone.iter().zip(self.roles.iter().skip(self.done)) {
            if let Some(at) = step.slot() {
                table.set_role(at, role);
            }
        }
        for &step in done {
            match step {
                Step::Unalias(at, _) | Step::Release(at, _) => table.remove(at),
                Step::Move(from, to, size) => {
                    let piece = table.set_role(from, Role::Alias(self.left_behind)).piece;
                    table.add_home(to, size, Some(piece));
                    if !self.aliasing {
                        table.remove(from);
                    }
                }
                Step::Create(at, size) => table.add_home(at, size, None),
            }
        }
        let (window, is_dirty) = self.window?;
        let (start, end) = match self.failed_step() {
            None => self.plan.block,
            // The addresses may be spoiled, so they stay out of the heap for good.
            Some(Step::Move(_, at, size) | Step::Create(at, size)) if self.is_doubtful => {
                (at.1, at.1 + size * self.run_length() as u64)
            }
            Some(_) => {
                self.put_back(heap, table, window, is_dirty);
                return None;
            }
        };
        let (window_start, window_end) = self.plan.window;
        let before =
            (window_start < start).then(|| heap.ranges.split(window, start - window_start));
        let (node, after) = match end < window_end {
            true => (heap.ranges.split(window, end - start), Some(window)),
            false => (window, None),
        };
        // Past the block there are only the pieces that have just come, and new ones are clean.
        // But a piece that two streams share is never idle for either, if they are kept apart.
        let is_rest_dirty = heap.keeps_streams_apart
            || self.left_behind.is_some()
            || is_dirty && !undone.is_empty();
        for rest in before.into_iter().chain(after) {
            self.put_back(heap, table, rest, is_rest_dirty);
        }
        if !undone.is_empty() {
            return None;
        }
        if is_dirty {
            heap.note_reuse(self.stream, (end - start).saturating_sub(self.plan.created));
        }
        heap.refresh_after(node, |free| {
            table.backed_to((free.region, free.offset), free.end())
        });
        Some(node)
    }

    fn put_back(&self, heap: &mut Heap, table: &Table, node: NodeId, is_dirty: bool) {
        let range = heap.ranges.get(node);
        let readiness = Readiness {
            backed_to: table.backed_to((range.region, range.offset), range.end()),
            clean_from: if is_dirty { range.end() } else { 0 },
        };
        heap.put_back(node, self.stream, readiness);
    }
}
