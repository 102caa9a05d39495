//! Which heaps the limit covers, and how large a program sees them.

use crate::meter::Room;
use ash::vk;
use stowage::Space;

#[derive(Clone, Copy)]
pub struct Heaps {
    pub real: vk::PhysicalDeviceMemoryProperties,
    /// All the heaps are the same memory, whatever their flags.
    pub is_unified: bool,
}

impl Heaps {
    /// The heaps that are the device's, with their sizes.
    fn counted(&self) -> impl Iterator<Item = (usize, u64)> {
        let is_local =
            |heap: &vk::MemoryHeap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
        (self.real.memory_heaps_as_slice().iter().enumerate())
            .filter(move |(_, heap)| self.is_unified || is_local(heap))
            .map(|(index, heap)| (index, heap.size))
    }

    pub fn total(&self) -> u64 {
        self.counted().map(|(_, size)| size).sum()
    }

    pub fn space_of(&self, memory_type: u32) -> Space {
        let kind = self.real.memory_types_as_slice().get(memory_type as usize);
        let is_its = |(heap, _)| kind.is_none_or(|kind| kind.heap_index as usize == heap);
        match self.counted().any(is_its) {
            true => Space::Device,
            false => Space::Pinned,
        }
    }

    /// Programs add the heaps up, so each gets a part of `bytes` in proportion to its size.
    fn part(&self, bytes: u64, size: u64) -> u64 {
        (u128::from(bytes) * u128::from(size) / u128::from(self.total().max(1))) as u64
    }

    pub fn limit_sizes(&self, room: Room, shown: &mut vk::PhysicalDeviceMemoryProperties) {
        for (heap, size) in self.counted() {
            shown.memory_heaps[heap].size = size.min(self.part(room.limit, size));
        }
    }

    pub fn limit_budgets(
        &self,
        room: Room,
        shown: &mut vk::PhysicalDeviceMemoryBudgetPropertiesEXT<'_>,
    ) {
        for (heap, size) in self.counted() {
            let free = shown.heap_budget[heap].saturating_sub(shown.heap_usage[heap]);
            let (held, free) = (
                self.part(room.held, size),
                free.min(self.part(room.free, size)),
            );
            // Vulkan promises a budget above zero.
            shown.heap_budget[heap] = (held + free).min(size).max(1);
            shown.heap_usage[heap] = held;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its own 900 bytes, a window of 100 that the host can map, and 1,000 of the host's.
    fn card(is_unified: bool) -> Heaps {
        let (local, host) = (vk::MemoryHeapFlags::DEVICE_LOCAL, Default::default());
        let heaps = [(900, local), (1000, host), (100, local)];
        let types = [0, 1, 2].map(|heap| vk::MemoryType::default().heap_index(heap));
        let real = vk::PhysicalDeviceMemoryProperties::default()
            .memory_heaps(&heaps.map(|(size, flags)| vk::MemoryHeap { size, flags }))
            .memory_types(&types);
        Heaps { real, is_unified }
    }

    #[test]
    fn host_heaps_are_under_the_limit_only_on_unified_memory() {
        let spaces = |heaps: Heaps| [0, 1, 2].map(|kind| heaps.space_of(kind));
        assert_eq!(
            spaces(card(false)),
            [Space::Device, Space::Pinned, Space::Device]
        );
        assert_eq!(spaces(card(true)), [Space::Device; 3]);
    }

    #[test]
    fn the_heaps_add_up_to_the_limit_and_their_budgets_to_the_room() {
        let (limit, held, free) = (500, 100, 200);
        let (heaps, room) = (card(false), Room { limit, held, free });
        let mut shown = heaps.real;
        heaps.limit_sizes(room, &mut shown);
        assert_eq!(
            shown.memory_heaps.map(|heap| heap.size)[..3],
            [450, 1000, 50]
        );

        let mut shown = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        shown.heap_budget[..3].copy_from_slice(&[900, 1000, 5]);
        heaps.limit_budgets(room, &mut shown);
        assert_eq!(shown.heap_usage[..3], [90, 0, 10]);
        assert_eq!(shown.heap_budget[..3], [270, 1000, 15]);
    }
}
