//! Which chunks stay on the device within a given room, and which slot each of the others takes.
//!
//! Chunks are given up in one fixed order, so a smaller room uploads nothing that stays. Stripes go
//! one after another. Every unit then streams about as many bytes, and slots need hold only those.
//! Within a stripe, units go in bit-reversed order, which keeps the rest evenly spaced.

/// Names a frame within its stripe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// That of this unit alone.
    Own(usize),
    Slot(usize),
}

#[derive(Default)]
pub struct Plan {
    /// By unit, and then by stripe.
    places: Vec<Vec<Place>>,
    stripes: Vec<Stripe>,
    /// What all its frames take.
    pub bytes: u64,
}

/// The chunks that a stripe has given up.
#[derive(Clone, Copy, Default)]
struct Stripe {
    streamed_bytes: u64,
    slots: usize,
    slot_size: u64,
}

impl Stripe {
    fn saving(self) -> u64 {
        (self.streamed_bytes).saturating_sub(self.slots as u64 * self.slot_size)
    }
}

impl Plan {
    /// The plan that streams least within `room`, or else the smallest. `chunks` has each unit's
    /// sizes, and `order` the units that a pass uses. Each stripe has `slots`, if there is room.
    pub fn new(chunks: &[Vec<u64>], order: &[usize], slots: usize, room: u64) -> Self {
        let depth = chunks.iter().map(Vec::len).max().unwrap_or(0);
        let own = |(unit, sizes): (usize, &Vec<u64>)| vec![Place::Own(unit); sizes.len()];
        let mut plan = Self {
            places: chunks.iter().enumerate().map(own).collect(),
            stripes: vec![
                Stripe {
                    slots,
                    ..Stripe::default()
                };
                depth
            ],
            bytes: chunks.iter().flatten().sum(),
        };
        let mut is_used = vec![false; chunks.len()];
        order.iter().for_each(|&unit| is_used[unit] = true);
        let unused: Vec<_> = (0..chunks.len()).filter(|&unit| !is_used[unit]).collect();
        'enough: for units in [&unused, order] {
            for stripe in 0..depth {
                for (unit, size) in order_of_giving_up(chunks, units, stripe) {
                    if plan.bytes <= room {
                        break 'enough;
                    }
                    plan.places[unit][stripe] = Place::Slot(0);
                    plan.change(stripe, |stripe| {
                        stripe.streamed_bytes += size;
                        stripe.slot_size = stripe.slot_size.max(size);
                    });
                }
            }
        }
        for fewer in (1..slots).rev() {
            for stripe in (0..depth).rev() {
                if plan.bytes > room {
                    plan.change(stripe, |stripe| stripe.slots = fewer);
                }
            }
        }
        plan.deal_slots(order.iter().chain(&unused));
        plan
    }

    fn change(&mut self, stripe: usize, change: impl FnOnce(&mut Stripe)) {
        let stripe = &mut self.stripes[stripe];
        self.bytes += stripe.saving();
        change(stripe);
        self.bytes -= stripe.saving();
    }

    /// Streamed chunks take their stripe's slots in turn. Where slots would save nothing, all stay.
    fn deal_slots<'a>(&mut self, units: impl Iterator<Item = &'a usize>) {
        for stripe in self.stripes.iter_mut().filter(|one| one.saving() == 0) {
            stripe.slots = 0;
        }
        let mut turns = vec![0usize; self.stripes.len()];
        for &unit in units {
            let chunks = self.places[unit].iter_mut().zip(&self.stripes);
            for ((place, stripe), turn) in chunks.zip(&mut turns) {
                if *place != Place::Own(unit) {
                    *place = (turn.checked_rem(stripe.slots)).map_or(Place::Own(unit), Place::Slot);
                    *turn += 1;
                }
            }
        }
    }

    pub fn place(&self, unit: usize, stripe: usize) -> Place {
        self.places[unit][stripe]
    }

    pub fn slot_size(&self, stripe: usize) -> u64 {
        self.stripes[stripe].slot_size
    }

    /// Whether it has a frame of this size at that place.
    pub fn has(&self, stripe: usize, place: Place, size: u64) -> bool {
        match place {
            Place::Own(unit) => self.place(unit, stripe) == place,
            Place::Slot(slot) => {
                slot < self.stripes[stripe].slots && size == self.slot_size(stripe)
            }
        }
    }

    pub fn streams(&self) -> bool {
        self.stripes.iter().any(|stripe| stripe.slots != 0)
    }
}

/// The units that have a chunk in a stripe, with its size. A chunk above the usual size comes late,
/// since it would make every slot as large.
fn order_of_giving_up(chunks: &[Vec<u64>], units: &[usize], stripe: usize) -> Vec<(usize, u64)> {
    let sized = (units.iter()).filter_map(|&unit| Some((unit, *chunks[unit].get(stripe)?)));
    let mut all: Vec<_> = sized.enumerate().collect();
    all.sort_by_key(|&(_, (_, size))| size);
    // The usual size is that of the chunk in which the middle byte lies.
    let (total, mut below) = (all.iter().map(|(_, (_, size))| size).sum::<u64>(), 0);
    let usual = all.iter().map(|&(_, (_, size))| size).find(|size| {
        below += size;
        2 * below >= total
    });
    all.sort_by_key(|&(position, (_, size))| (usual.max(Some(size)), position.reverse_bits()));
    all.into_iter().map(|(_, chunk)| chunk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(plan: &Plan, units: usize, stripe: usize) -> Vec<usize> {
        Vec::from_iter((0..units).filter(|&unit| plan.place(unit, stripe) != Place::Own(unit)))
    }

    #[test]
    fn streamed_units_are_evenly_spaced_and_a_smaller_room_keeps_no_other() {
        let (chunks, order) = (vec![vec![1]; 60], Vec::from_iter(0..60));
        let mut before = Vec::new();
        for room in (2..60).rev() {
            let plan = Plan::new(&chunks, &order, 2, room);
            let now = streamed(&plan, 60, 0);
            assert_eq!((plan.bytes, now.len() as u64), (room, 60 - room + 2));
            assert!(before.iter().all(|unit| now.contains(unit)));
            let widest = now.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
            assert!(widest <= 2 * 64 / now.len(), "{now:?}");
            before = now;
        }
    }

    #[test]
    fn the_smallest_plan_is_the_largest_unit() {
        let chunks = [vec![4, 4, 4, 1], vec![4, 2], vec![4, 2], vec![3]];
        assert_eq!(Plan::new(&chunks, &[0, 1, 2, 3], 2, 0).bytes, 13);
    }

    #[test]
    fn unused_units_go_first_and_oversized_ones_last() {
        let chunks = [9, 2, 2, 2, 2, 2, 2, 2, 2].map(|size| vec![size]);
        let plan = Plan::new(&chunks, &[0, 1, 2, 3, 4, 5], 2, 23);
        assert_eq!(streamed(&plan, 9, 0), [6, 7, 8]);
        let plan = Plan::new(&chunks, &[0, 1, 2, 3, 4, 5], 2, 13);
        assert_eq!(streamed(&plan, 9, 0), Vec::from_iter(1..9));
    }
}
