//! Which pieces of memory are mapped where.
//!
//! A piece has one *home*, where the heap hands it out. On a device that can map a piece twice, a
//! move leaves the old mapping standing as an *alias*: work may still be running there, and moving
//! back later needs no driver call.

use stowage_core::Mark;

/// A region's number in the heap, and an offset in it.
pub type Address = (u32, u64);

/// One mapping of a piece.
#[derive(Clone, Copy)]
pub struct Slot {
    pub offset: u64,
    pub size: u64,
    pub piece: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Home,
    /// With the work that may still touch the piece here.
    Alias(Option<Mark>),
    /// Some thread is calling the driver about it.
    Busy,
}

#[derive(Clone, Copy, Default)]
pub struct Piece {
    pub home: Address,
    pub busy_slots: u32,
    /// The number of the last plan that took it, so that none takes it twice.
    pub plan: u64,
}

#[derive(Default)]
pub struct Table {
    /// By region, and in order of offset.
    slots: Vec<Vec<Slot>>,
    pub pieces: Vec<Piece>,
    unused_pieces: Vec<usize>,
}

impl Slot {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }
}

impl Table {
    pub fn of(&self, region: u32) -> &[Slot] {
        self.slots.get(region as usize).map_or(&[], |own| own)
    }

    /// The slots that end after an address, in its region.
    pub fn from(&self, (region, offset): Address) -> &[Slot] {
        let slots = self.of(region);
        &slots[slots.partition_point(|slot| slot.end() <= offset)..]
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Slot)> {
        (0..)
            .zip(&self.slots)
            .flat_map(|(region, own)| own.iter().map(move |slot| (region, slot)))
    }

    /// The slots that overlap a range.
    pub fn within(&self, start: Address, end: u64) -> &[Slot] {
        let slots = self.from(start);
        &slots[..slots.partition_point(|slot| slot.offset < end)]
    }

    /// The first offset in a range that is in no piece's home, or the largest number if there is none.
    pub fn backed_to(&self, start: Address, end: u64) -> u64 {
        let mut at = start.1;
        for slot in self.from(start) {
            if at >= end || slot.offset > at || slot.role != Role::Home {
                break;
            }
            at = slot.end();
        }
        if at < end { at } else { u64::MAX }
    }

    /// Changes the role of the slot at an address, and returns the slot as it was.
    pub fn set_role(&mut self, address: Address, role: Role) -> Slot {
        let index = self.index(address);
        let slot = &mut self.slots[address.0 as usize][index];
        let (old, piece) = (*slot, &mut self.pieces[slot.piece]);
        slot.role = role;
        piece.busy_slots += u32::from(role == Role::Busy);
        piece.busy_slots -= u32::from(old.role == Role::Busy);
        if role == Role::Home {
            piece.home = address;
        }
        old
    }

    /// Enters a new home of a piece, or else that of a new piece.
    pub fn add_home(&mut self, home: Address, size: u64, piece: Option<usize>) {
        let piece = piece
            .or_else(|| self.unused_pieces.pop())
            .unwrap_or_else(|| {
                self.pieces.push(Piece::default());
                self.pieces.len() - 1
            });
        self.pieces[piece].home = home;
        self.slots
            .resize(self.slots.len().max(home.0 as usize + 1), Vec::new());
        let (index, offset, role) = (self.index(home), home.1, Role::Home);
        self.slots[home.0 as usize].insert(
            index,
            Slot {
                offset,
                size,
                piece,
                role,
            },
        );
    }

    /// Removes a slot. A piece that has not been given another home ends with its home.
    pub fn remove(&mut self, address: Address) {
        let (piece, index) = (
            self.set_role(address, Role::Alias(None)).piece,
            self.index(address),
        );
        self.slots[address.0 as usize].remove(index);
        if self.pieces[piece].home == address {
            self.unused_pieces.push(piece);
        }
    }

    fn index(&self, (region, offset): Address) -> usize {
        self.slots[region as usize].partition_point(|slot| slot.offset < offset)
    }
}
