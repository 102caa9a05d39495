//! What the caller asks to have placed.

use std::ops::Range;

/// A block of memory that is needed for a known span of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    name: Option<Box<str>>,
    lifetime: Range<u64>,
    size: u64,
    alignment: u64,
}

impl Buffer {
    /// A buffer of `size` bytes, with no name and an alignment of 1.
    ///
    /// Time is in any unit, and lifetimes are half-open: `0..2` and `2..4` may share memory.
    pub fn new(lifetime: Range<u64>, size: u64) -> Self {
        Self {
            name: None,
            lifetime,
            size,
            alignment: 1,
        }
    }

    /// Gives the buffer a name, which errors quote and the plan keeps.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into_boxed_str());
        self
    }

    /// Asks for an offset that is a multiple of `alignment`, which must be a power of two.
    #[must_use]
    pub fn aligned(mut self, alignment: u64) -> Self {
        self.alignment = alignment;
        self
    }

    /// The name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// When the buffer is live.
    pub fn lifetime(&self) -> Range<u64> {
        self.lifetime.clone()
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What the offset is a multiple of.
    pub fn alignment(&self) -> u64 {
        self.alignment
    }

    /// How messages refer to this buffer, which stands at `index` in its problem.
    pub(crate) fn label(&self, index: usize) -> String {
        self.name()
            .map_or_else(|| format!("#{index}"), |name| format!("{name:?}"))
    }
}
