use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

/// Numbers distinct strings from 0, keeping them in one buffer: millions cost no allocation each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interner {
    text: String,
    ends: Vec<usize>,
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Interner {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn get(&self, index: u32) -> &str {
        slice(&self.text, &self.ends, index)
    }

    pub(crate) fn find(&self, text: &str) -> Option<u32> {
        self.table
            .find(self.hasher.hash_one(text), |&index| self.get(index) == text)
            .copied()
    }

    pub(crate) fn intern(&mut self, text: &str) -> u32 {
        self.find(text).unwrap_or_else(|| {
            let index = self.ends.len() as u32;
            self.text.push_str(text);
            self.ends.push(self.text.len());
            let hash = |&index: &u32| self.hasher.hash_one(slice(&self.text, &self.ends, index));
            self.table.insert_unique(hash(&index), index, hash);
            index
        })
    }
}

fn slice<'a>(text: &'a str, ends: &[usize], index: u32) -> &'a str {
    let index = index as usize;
    &text[index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]]
}
