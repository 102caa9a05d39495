//! Element types.

use crate::invalid;
use std::fmt;
use stowage_core::Result;

/// An element's type, as DLPack describes it. Elements of less than a byte are packed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// By DLPack's code: the name, and the bits where the name fixes them.
const KINDS: [(&str, Option<u8>); 18] = [
    ("int", None),
    ("uint", None),
    ("float", None),
    ("handle", None),
    ("bfloat", None),
    ("complex", None),
    ("bool", None),
    ("float8_e3m4", Some(8)),
    ("float8_e4m3", Some(8)),
    ("float8_e4m3b11fnuz", Some(8)),
    ("float8_e4m3fn", Some(8)),
    ("float8_e4m3fnuz", Some(8)),
    ("float8_e5m2", Some(8)),
    ("float8_e5m2fnuz", Some(8)),
    ("float8_e8m0fnu", Some(8)),
    ("float6_e2m3fn", Some(6)),
    ("float6_e3m2fn", Some(6)),
    ("float4_e2m1fn", Some(4)),
];

macro_rules! scalars {
    ($($name:ident = $code:literal, $bits:literal, $doc:literal;)*) => {$(
        #[doc = $doc]
        pub const $name: Self = Self { code: $code, bits: $bits, lanes: 1 };
    )*};
}

impl DType {
    scalars! {
        I4 = 0, 4, "A signed integer of 4 bits, two to a byte.";
        I8 = 0, 8, "`i8`.";
        I16 = 0, 16, "`i16`.";
        I32 = 0, 32, "`i32`.";
        I64 = 0, 64, "`i64`.";
        U4 = 1, 4, "An unsigned integer of 4 bits, two to a byte.";
        U8 = 1, 8, "`u8`.";
        U16 = 1, 16, "`u16`.";
        U32 = 1, 32, "`u32`.";
        U64 = 1, 64, "`u64`.";
        F16 = 2, 16, "An IEEE half.";
        F32 = 2, 32, "`f32`.";
        F64 = 2, 64, "`f64`.";
        BF16 = 4, 16, "The upper half of an `f32`.";
        BOOL = 6, 8, "A truth value in one byte.";
        F8_E4M3FN = 10, 8, "A float with 4 bits of exponent and 3 of mantissa, and no infinity.";
        F8_E5M2 = 12, 8, "A float with 5 bits of exponent and 2 of mantissa.";
        F4_E2M1FN = 17, 4, "A float of 4 bits, two to a byte.";
    }

    /// Any type of DLPack 1.1, from the fields of its `DLDataType`.
    pub fn new(code: u8, bits: u8, lanes: u16) -> Result<Self> {
        match KINDS.get(usize::from(code)) {
            None => Err(invalid(format!("{code} is not a DLPack type code"))),
            Some(_) if bits == 0 || lanes == 0 => Err(invalid(format!(
                "a type needs bits and lanes, and has {bits} and {lanes}"
            ))),
            Some(&(name, Some(fixed))) if fixed != bits => {
                Err(invalid(format!("{name} has {fixed} bits, not {bits}")))
            }
            Some(_) => Ok(Self { code, bits, lanes }),
        }
    }

    /// DLPack's `DLDataTypeCode`.
    pub fn code(self) -> u8 {
        self.code
    }

    /// The bits of one lane.
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// The lanes of one element.
    pub fn lanes(self) -> u16 {
        self.lanes
    }

    pub(crate) fn element_bits(self) -> u128 {
        u128::from(self.bits) * u128::from(self.lanes)
    }

    /// At most 16, which every buffer has.
    pub(crate) fn alignment(self) -> u64 {
        1 << (self.element_bits().trailing_zeros().clamp(3, 7) - 3)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match KINDS[usize::from(self.code)] {
            (name, None) => write!(f, "{name}{}", self.bits)?,
            (name, Some(_)) => f.write_str(name)?,
        }
        match self.lanes {
            1 => Ok(()),
            lanes => write!(f, "x{lanes}"),
        }
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
