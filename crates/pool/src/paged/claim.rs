//! Carries a plan out. Its ranges are out of the heap meanwhile, so no other thread touches them.

use super::addresses::Spaces;
use super::idle::IdleIndex;
use super::plan::{Plan, Step};
use super::table::{Address, Table};
use crate::arena::{Heap, is_refusal};
use crate::ranges::{NodeId, Readiness};
use std::sync::Arc;
use stowage_core::{AddressSpace, Error, ErrorKind, Mark, Paging, Result, StreamId};

/// What the paged pool keeps beside its heap.
#[derive(Default)]
pub struct Pages {
    pub table: Table,
    pub idle: IdleIndex,
    /// Replaced as a whole, so that a claim can use it outside the lock.
    pub spaces: Arc<Spaces>,
}

pub struct Claim {
    pub plan: Plan,
    paging: Paging,
    stream: StreamId,
    spaces: Arc<Spaces>,
    /// Used nodes, and whether the stream may have work on each.
    window: Option<(NodeId, bool)>,
    donors: Vec<(NodeId, bool)>,
    /// How many of the steps have been taken.
    done: usize,
    /// A step has failed in the driver, for another reason than lack of memory.
    is_doubtful: bool,
}

impl Claim {
    /// Takes the plan's donors out of the heap, and its window out of `free`.
    pub fn new(
        heap: &mut Heap,
        pages: &mut Pages,
        plan: Plan,
        free: Option<NodeId>,
        paging: Paging,
        stream: StreamId,
    ) -> Self {
        let (start, end) = plan.window;
        let window = free.map(|free| {
            let is_dirty = !heap.is_clean(heap.ranges.get(free), start)
                || plan.donors.iter().any(|donor| !donor.is_clean);
            (heap.ranges.carve(free, start, end - start), is_dirty)
        });
        let mut donors = Vec::new();
        let mut pieces = &plan.donors[..];
        while let Some(highest) = pieces.first() {
            pages.idle.update(heap, &pages.table, paging.page_size);
            let Some((free, _)) = pages.idle.find(heap, highest.home, highest.size) else {
                unreachable!("the plan was made under this hold of the lock");
            };
            // The pieces that lie right below it in the same range are taken along.
            let (mut start, floor) = (highest.home.1 + highest.size, heap.ranges.get(free).offset);
            while let Some(piece) = pieces.first().filter(|piece| {
                let is_next = (piece.home.0, piece.home.1 + piece.size) == (highest.home.0, start);
                is_next && piece.home.1 >= floor && piece.is_clean == highest.is_clean
            }) {
                (start, pieces) = (piece.home.1, &pieces[1..]);
            }
            let size = highest.home.1 + highest.size - start;
            donors.push((heap.ranges.carve(free, start, size), !highest.is_clean));
        }
        set_going(&mut pages.table, &plan.steps, true);
        Self {
            plan,
            paging,
            stream,
            spaces: pages.spaces.clone(),
            window,
            donors,
            done: 0,
            is_doubtful: false,
        }
    }

    pub fn has_dirty_donors(&self) -> bool {
        self.donors.iter().any(|donor| donor.1)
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
                        match self.paging.aliasing {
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
                    Step::Return(..) => {}
                }
            }
            self.done += 1;
        }
        Ok(())
    }

    /// Enters what was done, and puts the ranges back, all but the `block` if every step was taken.
    /// `mark` is of the stream, from after the claim was made.
    pub fn finish(
        &self,
        heap: &mut Heap,
        pages: &mut Pages,
        mark: Mark,
        block: (u64, u64),
    ) -> Option<NodeId> {
        let table = &mut pages.table;
        let left_by = self
            .has_dirty_donors()
            .then(|| table.begin_move(self.stream, mark));
        let (done, undone) = self.plan.steps.split_at(self.done);
        set_going(table, undone, false);
        for &step in done {
            match step {
                Step::Unalias(at, _) => table.remove_alias(at),
                Step::Release(at, _) => table.remove_piece(at),
                Step::Move(from, to, _) if !self.paging.aliasing => table.relocate(from, to),
                Step::Move(from, to, _) | Step::Return(from, to) => table.rehome(from, to, left_by),
                Step::Create(at, size) => table.add_piece(at, size),
            }
        }
        for &(donor, is_dirty) in &self.donors {
            self.put_back(heap, table, donor, is_dirty);
        }
        let (window, is_dirty) = self.window?;
        let (start, end) = match self.failed_step() {
            None => block,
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
        let is_rest_dirty =
            heap.keeps_streams_apart || self.has_dirty_donors() || is_dirty && !undone.is_empty();
        for rest in before.into_iter().chain(after) {
            self.put_back(heap, table, rest, is_rest_dirty);
        }
        if !undone.is_empty() {
            return None;
        }
        if is_dirty {
            heap.note_reuse(self.stream, (end - start).saturating_sub(self.plan.created));
        }
        heap.refresh_after(node, |free| backed_to(table, free));
        Some(node)
    }

    fn put_back(&self, heap: &mut Heap, table: &Table, node: NodeId, is_dirty: bool) {
        let range = heap.ranges.get(node);
        let readiness = Readiness {
            backed_to: backed_to(table, range),
            clean_from: if is_dirty { range.end() } else { 0 },
        };
        heap.put_back(node, self.stream, readiness);
    }
}

fn backed_to(table: &Table, range: &crate::ranges::Node) -> u64 {
    Some(table.backed_to((range.region, range.offset), range.end()))
        .filter(|&to| to < range.end())
        .unwrap_or(u64::MAX)
}

fn set_going(table: &mut Table, steps: &[Step], is_going: bool) {
    for step in steps {
        if let Step::Unalias(address, _) = *step {
            table.set_going(address, is_going);
        }
    }
}
