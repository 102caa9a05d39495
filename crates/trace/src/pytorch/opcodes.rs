//! Splits a pickle into the opcodes of plain data, which Python's `pickletools` documents.

use crate::Error;

#[derive(Clone, Copy)]
pub(super) enum Op<'a> {
    Stop,
    /// The protocol's number or a frame's length, which say nothing of the data.
    Framing,
    Mark,
    /// Puts the top of the stack in the memo, under this key or else the next.
    Remember(Option<usize>),
    Recall(usize),
    Number(u64),
    Text(&'a str),
    True,
    /// A value that no field which is read may have.
    Other,
    List,
    Dict,
    Append(Count),
    SetItems(Count),
    Tuple(Count),
}

/// How much of the stack an opcode takes.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Top(usize),
    FromMark,
}

pub(super) struct Opcodes<'a> {
    length: usize,
    rest: &'a [u8],
}

impl<'a> Opcodes<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self {
            length: bytes.len(),
            rest: bytes,
        }
    }

    pub(super) fn offset(&self) -> usize {
        self.length - self.rest.len()
    }

    pub(super) fn next(&mut self) -> Result<Op<'a>, Error> {
        let offset = self.offset();
        let text = |bytes| {
            str::from_utf8(bytes)
                .map(Op::Text)
                .map_err(|_| damaged(offset))
        };
        Ok(match self.take(1)?[0] {
            b'.' => Op::Stop,
            0x80 => self.take(1).and(Ok(Op::Framing))?, // PROTO
            0x95 => self.take(8).and(Ok(Op::Framing))?, // FRAME
            b'(' => Op::Mark,
            0x94 => Op::Remember(None),                         // MEMOIZE
            b'q' => Op::Remember(Some(self.unsigned(1)?)),      // BINPUT
            b'r' => Op::Remember(Some(self.unsigned(4)?)),      // LONG_BINPUT
            b'h' => Op::Recall(self.unsigned(1)?),              // BINGET
            b'j' => Op::Recall(self.unsigned(4)?),              // LONG_BINGET
            b'K' => Op::Number(self.unsigned(1)? as u64),       // BININT1
            b'M' => Op::Number(self.unsigned(2)? as u64),       // BININT2
            b'J' => signed(self.take(4)?),                      // BININT
            0x8a => signed(self.counted(1)?),                   // LONG1
            0x8b => signed(self.counted(4)?),                   // LONG4
            0x8c => text(self.counted(1)?)?,                    // SHORT_BINUNICODE
            b'X' => text(self.counted(4)?)?,                    // BINUNICODE
            0x8d => text(self.counted(8)?)?,                    // BINUNICODE8
            0x88 => Op::True,                                   // NEWTRUE
            b'N' | 0x89 => Op::Other,                           // NONE, NEWFALSE
            b'G' => self.take(8).and(Ok(Op::Other))?,           // BINFLOAT
            b'C' => self.counted(1).and(Ok(Op::Other))?,        // SHORT_BINBYTES
            b'B' => self.counted(4).and(Ok(Op::Other))?,        // BINBYTES
            0x8e | 0x96 => self.counted(8).and(Ok(Op::Other))?, // BINBYTES8, BYTEARRAY8
            b']' | b')' | 0x8f => Op::List, // EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET
            b'}' => Op::Dict,               // EMPTY_DICT
            b'a' => Op::Append(Count::Top(1)), // APPEND
            b'e' | 0x90 => Op::Append(Count::FromMark), // APPENDS, ADDITEMS
            b's' => Op::SetItems(Count::Top(2)), // SETITEM
            b'u' => Op::SetItems(Count::FromMark), // SETITEMS
            code @ 0x85..=0x87 => Op::Tuple(Count::Top(usize::from(code - 0x84))), // TUPLE1 to TUPLE3
            b't' | 0x91 => Op::Tuple(Count::FromMark), // TUPLE, FROZENSET
            // GLOBAL, STACK_GLOBAL, INST, OBJ, REDUCE, BUILD, NEWOBJ, NEWOBJ_EX, BINPERSID
            b'c' | 0x93 | b'i' | b'o' | b'R' | b'b' | 0x81 | 0x92 | b'Q' => {
                return Err(Error::new(
                    "the pickle holds Python objects or code, which a PyTorch memory snapshot does not; nothing was run. If it is a model or a checkpoint, it says nothing of memory: run the job under `stowage run --explain`",
                ));
            }
            _ => return Err(damaged(offset)),
        })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..count).ok_or_else(|| {
            Error::new(format!(
                "the pickle is truncated: it breaks off after {} bytes",
                self.length
            ))
        })
    }

    /// A little-endian number of `width` bytes.
    fn unsigned(&mut self, width: usize) -> Result<usize, Error> {
        let number = little_endian(self.take(width)?).and_then(|number| number.try_into().ok());
        Ok(number.unwrap_or(usize::MAX))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Result<&'a [u8], Error> {
        let count = self.unsigned(width)?;
        self.take(count)
    }
}

/// A number in two's complement, if it is not negative and fits.
fn signed(bytes: &[u8]) -> Op<'static> {
    match bytes.last() {
        Some(0x80..) => Op::Other,
        _ => little_endian(bytes).map_or(Op::Other, Op::Number),
    }
}

fn little_endian(bytes: &[u8]) -> Option<u64> {
    bytes.iter().rev().try_fold(0u64, |number, &byte| {
        Some(number.checked_mul(256)? + u64::from(byte))
    })
}

pub(super) fn damaged(offset: usize) -> Error {
    Error::new(format!("the pickle is damaged at byte {offset}"))
}
