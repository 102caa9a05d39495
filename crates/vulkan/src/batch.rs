//! The binds that have yet to be submitted. Vulkan allows a batch to bind each range only once, so a
//! later bind replaces the earlier ones that it overlaps.

use ash::vk;
use std::collections::BTreeMap;

/// The ends and memory of disjoint ranges, by buffer and start. Null memory unbinds.
#[derive(Debug, Default)]
pub(crate) struct Batch(BTreeMap<vk::Buffer, BTreeMap<u64, (u64, vk::DeviceMemory)>>);

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Memory is bound from its start, so a range that has some is only ever replaced whole.
    pub fn bind(&mut self, buffer: vk::Buffer, start: u64, end: u64, memory: vk::DeviceMemory) {
        let ranges = self.0.entry(buffer).or_default();
        while let Some((&old_start, &(old_end, old))) =
            (ranges.range(..end).next_back()).filter(|(_, (old_end, _))| *old_end > start)
        {
            ranges.remove(&old_start);
            if old_start < start {
                ranges.insert(old_start, (start, old));
            }
            if end < old_end {
                ranges.insert(end, (old_end, old));
            }
        }
        ranges.insert(start, (end, memory));
    }

    pub fn by_buffer(&self) -> Vec<(vk::Buffer, Vec<vk::SparseMemoryBind>)> {
        let bind = |(&start, &(end, memory)): (&u64, &(u64, _))| {
            (vk::SparseMemoryBind::default().resource_offset(start))
                .size(end - start)
                .memory(memory)
        };
        (self.0.iter())
            .map(|(&buffer, ranges)| (buffer, ranges.iter().map(bind).collect()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ash::vk::Handle;

    #[test]
    fn a_later_bind_replaces_what_it_overlaps_and_no_more() {
        let (mut batch, [one, other]) = (Batch::default(), [1, 2].map(vk::Buffer::from_raw));
        batch.bind(other, 0, 64, vk::DeviceMemory::from_raw(9));
        for (start, end, memory) in [(0, 8, 5), (0, 8, 0), (8, 16, 0), (2, 4, 6), (6, 12, 7)] {
            batch.bind(one, start, end, vk::DeviceMemory::from_raw(memory));
        }
        assert_eq!(batch.by_buffer().len(), 2);
        let found: Vec<_> = (batch.by_buffer().into_iter())
            .filter(|&(buffer, _)| buffer == one)
            .flat_map(|(_, binds)| binds)
            .map(|bind| (bind.resource_offset, bind.size, bind.memory.as_raw()))
            .collect();
        let expected = [(0, 2, 0), (2, 2, 6), (4, 2, 0), (6, 6, 7), (12, 4, 0)];
        assert_eq!(found, expected);
    }
}
