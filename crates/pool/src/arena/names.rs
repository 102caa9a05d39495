//! The names of live buffers, and the bytes under each. A name has a small number, its *label*.

use foldhash::HashMap;
use std::cmp::Reverse;
use std::sync::Arc;
use stowage_core::Holder;
use stowage_core::internal::Coverage;

/// Up to this many names are kept although they have no buffer, and are simply looked through.
const FEW: usize = 1024;
/// How many a refusal gets from each arena: several times what it lists, as arenas share names.
const SHORTLIST: usize = 32;
const RECENT: usize = 256;

pub struct Names {
    /// By label. Label 0 means no name.
    entries: Vec<Entry>,
    labels: HashMap<Arc<str>, u32>,
    vacant: Vec<u32>,
    /// By the address of a caller's text: the label that it had last time, which saves hashing it.
    recent: [u32; RECENT],
    /// The number of names at which those with no buffer are next forgotten.
    sweep_at: usize,
    /// Every name that is not on it has at most `floor` bytes. So a refusal need not look at them all.
    shortlist: Vec<u32>,
    floor: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Entry {
    text: Option<Arc<str>>,
    bytes: u64,
    buffers: u64,
    is_shortlisted: bool,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            entries: vec![Entry::default()],
            labels: HashMap::default(),
            vacant: Vec::new(),
            recent: [0; RECENT],
            sweep_at: FEW,
            shortlist: Vec::new(),
            floor: 0,
            bytes: 0,
        }
    }
}

impl Names {
    /// Counts a buffer under a name, and returns its label.
    #[inline(always)]
    pub fn add(&mut self, text: &str, size: u64) -> u32 {
        let address = text.as_ptr().addr();
        let slot = (address ^ address >> 8) % RECENT;
        let mut label = self.recent[slot];
        if self.text(label) != Some(text) {
            label = self.look_up(text);
            self.recent[slot] = label;
        }
        self.entries[label as usize].buffers += 1;
        self.grow(label, size);
        label
    }

    /// Counts more bytes for a buffer that has been added.
    #[inline(always)]
    pub fn grow(&mut self, label: u32, size: u64) {
        let entry = &mut self.entries[label as usize];
        entry.bytes += size;
        self.bytes += size;
        if !entry.is_shortlisted && entry.bytes > self.floor {
            self.shortlist(label);
        }
    }

    #[inline(always)]
    pub fn shrink(&mut self, label: u32, size: u64) {
        self.entries[label as usize].bytes -= size;
        self.bytes -= size;
    }

    #[inline(always)]
    pub fn remove(&mut self, label: u32, size: u64) {
        self.entries[label as usize].buffers -= 1;
        self.shrink(label, size);
    }

    #[inline(always)]
    pub fn text(&self, label: u32) -> Option<&str> {
        self.entries[label as usize].text.as_deref()
    }

    pub fn holders(&mut self, coverage: Coverage) -> Vec<Holder> {
        let all = 1..self.entries.len() as u32;
        let labels = match coverage {
            Coverage::All => all.collect(),
            Coverage::Largest => {
                self.shorten();
                let is_sure = |&&label: &&u32| self.entries[label as usize].bytes >= self.floor;
                // So many have been freed that others may be larger now.
                if self.floor != 0 && self.shortlist.iter().filter(is_sure).count() < SHORTLIST / 2
                {
                    (self.shortlist, self.floor) = (all.collect(), 0);
                    self.shorten();
                }
                self.shortlist.clone()
            }
        };
        let holder = |label: u32| {
            let entry = &self.entries[label as usize];
            let name = entry.text.as_deref().filter(|_| entry.bytes != 0)?;
            Some(Holder::new(name.into(), entry.bytes, entry.buffers))
        };
        labels.into_iter().filter_map(holder).collect()
    }

    #[inline(never)]
    fn look_up(&mut self, text: &str) -> u32 {
        if let Some(&label) = self.labels.get(text) {
            return label;
        }
        if self.labels.len() > self.sweep_at {
            let is_unused = |_: &_, &mut label: &mut u32| self.entries[label as usize].buffers == 0;
            self.vacant
                .extend(self.labels.extract_if(is_unused).map(|(_, label)| label));
            (self.vacant.iter()).for_each(|&label| self.entries[label as usize].text = None);
            self.sweep_at = FEW.max(2 * self.labels.len());
        }
        let label = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() as u32 - 1
        });
        let text = self.entries[label as usize].text.insert(text.into());
        self.labels.insert(text.clone(), label);
        label
    }

    #[cold]
    fn shortlist(&mut self, label: u32) {
        self.entries[label as usize].is_shortlisted = true;
        self.shortlist.push(label);
        if self.shortlist.len() > FEW {
            self.shorten();
        }
    }

    fn shorten(&mut self) {
        let bytes = |label: u32| self.entries[label as usize].bytes;
        if self.shortlist.len() > SHORTLIST {
            let by_size = |&label: &u32| Reverse(bytes(label));
            let (_, &mut next, _) = self
                .shortlist
                .select_nth_unstable_by_key(SHORTLIST, by_size);
            self.floor = self.floor.max(bytes(next));
        }
        for (rank, &label) in self.shortlist.iter().enumerate() {
            self.entries[label as usize].is_shortlisted = rank < SHORTLIST;
        }
        self.shortlist.truncate(SHORTLIST);
    }
}
