//! Shares the budget between the heuristics and the exact search, for one part.

use fastrand::Rng;

use crate::budget::{Budget, Spent};
use crate::greedy::{Greedy, Heuristic};
use crate::part::Part;
use crate::search::{Outcome, Search};

/// What placing one item greedily costs, in the search's units of work.
const GREEDY_WORK: u64 = 500;

/// A part, its best layout so far, and what is proven about it.
pub(crate) struct Improver {
    pub part: Part,
    pub addresses: Vec<u64>,
    /// The size of `addresses`, or `u64::MAX` while every layout has overflowed.
    pub bytes: u64,
    /// The least height seen. With several arenas it counts their unused ends, unlike `bytes`.
    height: u64,
    /// No layout is lower.
    least_height: u64,
    greedies: Vec<Greedy>,
    /// The heuristic that last made a better layout.
    leader: usize,
    passes: u64,
    search: Option<Search>,
}

impl Improver {
    /// Makes the first layout, which no budget limits.
    pub fn new(part: Part) -> Self {
        let first = Greedy::new(Heuristic::ALL[0], &part);
        let addresses = first
            .place(&part, &mut Budget::new(None, None))
            .unwrap_or_default();
        Self {
            bytes: part.space.bytes(&part.items, &addresses),
            height: part.height(&addresses),
            least_height: part.padded_peak,
            addresses,
            greedies: vec![first],
            leader: 0,
            passes: 1,
            search: Search::new(&part),
            part,
        }
    }

    /// No plan takes fewer bytes.
    pub fn needed_bytes(&self) -> u64 {
        match self.part.space.max_arena {
            None => self.least_height,
            // Arenas that are together no larger than one could be joined into one.
            Some(max_arena) if self.part.is_plain() => self
                .part
                .peak
                .max(self.least_height.min(max_arena.saturating_add(1))),
            Some(_) => self.part.peak,
        }
    }

    /// Whether there is nothing left to try.
    pub fn is_exhausted(&self) -> bool {
        self.height <= self.least_height
    }

    /// Makes one more pass or attempt. A layout of `goal` bytes would do; if `firm`, no larger
    /// one is of any use.
    pub fn improve(
        &mut self,
        goal: u64,
        firm: bool,
        rng: &mut Rng,
        budget: &mut Budget,
    ) -> Result<(), Spent> {
        let target = self.draw_target(goal, firm, rng);
        let greedy_work = self.passes * self.part.items.len() as u64 * GREEDY_WORK;
        let all_tried = self.greedies.len() == Heuristic::ALL.len();
        match &mut self.search {
            Some(search) if all_tried && search.work <= greedy_work => {
                match search.attempt(&self.part, target, rng, budget)? {
                    Outcome::Found(addresses) => _ = self.offer(addresses),
                    Outcome::Impossible => self.least_height = target + 1,
                    Outcome::GaveUp => {}
                }
                Ok(())
            }
            _ => self.greedy_pass(target, rng, budget),
        }
    }

    /// A height to aim for, below the best so far. The goal itself is often the easiest, since
    /// with no slack the search sees its mistakes at once.
    fn draw_target(&self, goal: u64, firm: bool, rng: &mut Rng) -> u64 {
        let highest = self.height - 1;
        let lowest = goal.max(self.least_height).min(highest);
        if rng.u8(0..8) < if firm { 7 } else { 3 } {
            return lowest;
        }
        highest - ((highest - lowest) >> rng.u8(1..6)) * u64::from(rng.u8(0..8) > 0)
    }

    fn greedy_pass(
        &mut self,
        target: u64,
        rng: &mut Rng,
        budget: &mut Budget,
    ) -> Result<(), Spent> {
        let turn = if let Some(&untried) = Heuristic::ALL.get(self.greedies.len()) {
            self.greedies.push(Greedy::new(untried, &self.part));
            self.greedies.len() - 1
        } else if rng.u8(0..3) == 0 {
            self.leader
        } else {
            usize::from(rng.u8(0..Heuristic::ALL.len() as u8))
        };
        self.passes += 1;
        let addresses = self.greedies[turn].place(&self.part, budget)?;
        self.greedies[turn].learn(&self.part, &addresses, target, rng);
        if self.offer(addresses) {
            self.leader = turn;
        }
        Ok(())
    }

    /// Keeps a layout if it is the smallest yet, and says whether it was.
    fn offer(&mut self, addresses: Vec<u64>) -> bool {
        self.height = self.height.min(self.part.height(&addresses));
        let bytes = self.part.space.bytes(&self.part.items, &addresses);
        let smaller = bytes < self.bytes;
        if smaller {
            (self.bytes, self.addresses) = (bytes, addresses);
        }
        smaller
    }
}
