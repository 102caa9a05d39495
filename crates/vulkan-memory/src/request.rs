//! What an engine asks for, and the memory types that would do.

use ash::vk::{self, MemoryPropertyFlags as Flags};

const COHERENT: u32 = Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw();
/// Types with other properties need a feature, or suit only some resources.
const ORDINARY: u32 = COHERENT | Flags::DEVICE_LOCAL.as_raw() | Flags::HOST_CACHED.as_raw();

/// The kind of memory that is wanted. Flags are `VkMemoryPropertyFlags`.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    required: u32,
    preferred: u32,
    types: u32,
    pub(crate) pooled: stowage::Request<'a>,
}

/// A resource's `VkMemoryRequirements`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Requirements {
    /// Its bytes.
    pub size: u64,
    /// What its offset must be a multiple of.
    pub alignment: u64,
    /// A bit for each memory type that it can have.
    pub memory_type_bits: u32,
}

impl<'a> Request<'a> {
    /// Memory with all the `required` properties, and as many of the `preferred` as can be had.
    pub fn new(required: u32, preferred: u32) -> Self {
        Self {
            required,
            preferred,
            types: u32::MAX,
            // An engine frees between its submissions, not while it waits here.
            pooled: stowage::Request::new(0).wait_for_threads(false),
        }
    }

    /// The device's own memory, for kernels.
    pub fn device() -> Self {
        Self::new(Flags::DEVICE_LOCAL.as_raw(), 0)
    }

    /// Coherent memory that the host writes and the device reads.
    pub fn upload() -> Self {
        Self::new(COHERENT, 0)
    }

    /// Coherent memory that the device writes and the host reads.
    pub fn readback() -> Self {
        Self::new(COHERENT, Flags::HOST_CACHED.as_raw())
    }

    /// Allows only the memory types whose bits are set.
    pub fn memory_types(self, bits: u32) -> Self {
        Self {
            types: bits,
            ..self
        }
    }

    /// Names the memory in reports, recordings and the list of holders.
    pub fn name(self, name: &'a str) -> Self {
        let pooled = self.pooled.name(name);
        Self { pooled, ..self }
    }

    /// Keeps the memory apart from temporaries, as suits weights.
    pub fn long_lived(self, long_lived: bool) -> Self {
        let pooled = self.pooled.long_lived(long_lived);
        Self { pooled, ..self }
    }

    /// Without retry, a request that does not fit calls no evictor and waits for no other process.
    pub fn retry(self, retry: bool) -> Self {
        let pooled = self.pooled.retry(retry);
        Self { pooled, ..self }
    }

    /// The types that would do, each with a rank: the least is the best. That has the most preferred
    /// properties, and then the fewest that were not asked for, since those make a type scarce.
    pub(crate) fn candidates(
        &self,
        types: &[vk::MemoryType],
        allowed: u32,
    ) -> impl Iterator<Item = (u32, u32)> {
        let (required, asked) = (self.required, self.required | self.preferred);
        let allowed = allowed & self.types;
        (0..).zip(types).filter_map(move |(index, kind)| {
            let flags = kind.property_flags.as_raw();
            let (missing, extra) = (asked & !flags, flags & !asked);
            (allowed >> index & 1 == 1 && missing & required == 0 && extra & !ORDINARY == 0)
                .then(|| (missing.count_ones() * u32::BITS + extra.count_ones(), index))
        })
    }

    pub(crate) fn describe(&self, allowed: u32) -> String {
        let (flags, allowed) = (Flags::from_raw(self.required), allowed & self.types);
        format!("the properties [{flags:?}] among the memory types {allowed:#b}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_gets_the_plainest_types_of_a_discrete_card_first() {
        let (local, coherent) = (Flags::DEVICE_LOCAL, Flags::from_raw(COHERENT));
        let types = [
            Flags::empty(),
            local | coherent,
            local | Flags::DEVICE_COHERENT_AMD,
            local,
            coherent | Flags::HOST_CACHED,
            coherent,
        ];
        let types = types.map(|flags| vk::MemoryType::default().property_flags(flags));
        let order = |request: Request<'_>, allowed| {
            let mut all: Vec<_> = request.candidates(&types, allowed).collect();
            all.sort_unstable();
            all.into_iter().map(|(_, index)| index).collect::<Vec<_>>()
        };
        assert_eq!(order(Request::device(), !0), [3, 1]);
        assert_eq!(order(Request::upload(), !0), [5, 1, 4]);
        assert_eq!(order(Request::readback(), !0), [4, 5, 1]);
        assert_eq!(order(Request::new(COHERENT, local.as_raw()), !0), [1, 5, 4]);
        assert_eq!(order(Request::upload().memory_types(0b10110), 0b11100), [4]);
        assert_eq!(order(Request::device(), 0b100), [0u32; 0]);
    }
}
