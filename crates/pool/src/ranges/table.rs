//! A vector that only grows, indexed without bounds checks in release builds.
//!
//! The checks cost a fifth of the warm path. They can go because this type is private to `ranges`,
//! where every index is a link or list that the same `Ranges` stored after adding the entry.

use std::ops::{Index, IndexMut};

#[derive(Default)]
pub struct Table<T>(Vec<T>);

impl<T: Clone> Table<T> {
    pub fn len(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn extend(&mut self, value: T, count: u32) {
        self.0.extend(std::iter::repeat_n(value, count as usize));
    }

    pub fn as_slice(&self) -> &[T] {
        &self.0
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        debug_assert!((index as usize) < self.0.len());
        // SAFETY: see the module's comment.
        unsafe { self.0.get_unchecked(index as usize) }
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        debug_assert!((index as usize) < self.0.len());
        // SAFETY: see the module's comment.
        unsafe { self.0.get_unchecked_mut(index as usize) }
    }
}
