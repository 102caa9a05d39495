//! Which items are live in which sections.

use std::ops::Range;

use crate::part::Part;

pub(super) struct Cover {
    /// The items live in each section.
    pub live: Vec<Vec<usize>>,
    /// The first item that starts at or after each section.
    pub first: Vec<usize>,
    /// For each item, a size that nothing it could rest on is below.
    pub smallest_below: Vec<u64>,
}

impl Cover {
    pub fn new(part: &Part) -> Self {
        let items = &part.items;
        let mut live = vec![Vec::new(); part.sections()];
        for (index, item) in items.iter().enumerate() {
            live[item.span()]
                .iter_mut()
                .for_each(|list| list.push(index));
        }
        let first = (0..=part.sections())
            .map(|section| items.partition_point(|item| item.start < section))
            .collect();
        let mut smallest_below = vec![u64::MAX; items.len()];
        for list in &mut live {
            // Short items are the likeliest to lie on the floor, which ends a scan early.
            list.sort_by_key(|&index| items[index].span().len());
            let smallest = list
                .iter()
                .map(|&index| items[index].padded)
                .min()
                .unwrap_or(0);
            for &index in &*list {
                smallest_below[index] = smallest_below[index].min(smallest);
            }
        }
        Self {
            live,
            first,
            smallest_below,
        }
    }

    /// The items live at some time in `span`.
    pub fn meeting(&self, span: Range<usize>) -> impl Iterator<Item = usize> {
        let later = self.first[span.start + 1]..self.first[span.end];
        self.live[span.start].iter().copied().chain(later)
    }
}
