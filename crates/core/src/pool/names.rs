//! The names of live buffers. A buffer without one never comes here.

use super::Holder;
use crate::sync::Mutex;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// Names and sizes, by block id.
#[derive(Default)]
pub(super) struct Names(Mutex<HashMap<u64, (String, u64)>>);

impl Names {
    pub fn insert(&self, id: u64, name: &str, size: u64) {
        self.0.lock().insert(id, (name.into(), size));
    }

    pub fn remove(&self, id: u64) -> Option<String> {
        self.0.lock().remove(&id).map(|(name, _)| name)
    }

    pub fn get(&self, id: u64) -> Option<String> {
        self.0.lock().get(&id).map(|(name, _)| name.clone())
    }

    pub fn holders(&self) -> Vec<(String, u64)> {
        self.0.lock().values().cloned().collect()
    }
}

/// The five names with the most bytes.
pub(super) fn largest(buffers: impl IntoIterator<Item = (String, u64)>) -> Vec<Holder> {
    let mut totals = BTreeMap::<String, (u64, u64)>::new();
    for (name, size) in buffers {
        let total = totals.entry(name).or_default();
        *total = (total.0 + size, total.1 + 1);
    }
    let mut holders: Vec<_> = totals
        .into_iter()
        .map(|(name, (bytes, buffers))| Holder {
            name,
            bytes,
            buffers,
        })
        .collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders.truncate(5);
    holders
}
