//! Byte counts as people read and write them.

use std::fmt;

/// The largest request of any pool. Sums of a few sizes and alignments cannot overflow.
#[doc(hidden)]
pub const MAX_SIZE: u64 = 1 << 50;

/// A byte count that prints as `1.50 GiB`, and parses from a number with an optional unit.
///
/// Letter case does not matter. `KB` to `TB` are powers of 1,000; `KiB` to `TiB`, `Ki` to `Ti` and
/// `K` to `T` are powers of 1,024. A fraction is rounded down to whole bytes, but never to 0.
///
/// ```
/// # use stowage_core::Size;
/// assert_eq!("1.5GiB".parse::<Size>()?, Size(3 << 29));
/// assert_eq!(Size(3 << 29).to_string(), "1.50 GiB");
/// # stowage_core::Result::<()>::Ok(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(1024).unwrap_or(0);
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        let scale = 1 << (10 * power);
        if self.0.is_multiple_of(scale) {
            f.pad(&format!("{} {unit}", self.0 / scale))
        } else {
            f.pad(&format!("{:.2} {unit}", self.0 as f64 / scale as f64))
        }
    }
}

impl Size {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let fail = |cause| format!("{text:?} is not a size: {cause}");
        let trimmed = text.trim();
        let (number, unit) = trimmed.split_at(
            trimmed
                .find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(trimmed.len()),
        );
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if trimmed.starts_with('-') {
            return Err(fail("it is negative"));
        }
        if (whole.is_empty() && fraction.is_empty())
            || fraction.contains('.')
            || unit.starts_with(',')
        {
            return Err(fail(
                "write a number and a unit, such as 4096, 512MB or 1.5GiB",
            ));
        }
        let unit: u128 = match unit.trim_start().to_ascii_lowercase().as_str() {
            "" | "b" | "byte" | "bytes" => 1,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "tb" => 1_000_000_000_000,
            "k" | "ki" | "kib" => 1 << 10,
            "m" | "mi" | "mib" => 1 << 20,
            "g" | "gi" | "gib" => 1 << 30,
            "t" | "ti" | "tib" => 1 << 40,
            _ => {
                return Err(fail(
                    "the units are B, KB, MB, GB, TB, KiB, MiB, GiB and TiB",
                ));
            }
        };
        let value = |digit: u8| u128::from(digit - b'0');
        let from_whole = whole.bytes().fold(0u128, |sum, digit| {
            sum.saturating_mul(10).saturating_add(value(digit) * unit)
        });
        let from_fraction = fraction
            .bytes()
            .rev()
            .fold(0, |carry, digit| (carry + value(digit) * unit) / 10);
        let bytes = from_whole.saturating_add(from_fraction);
        if (unit == 1 && !fraction.is_empty())
            || (bytes == 0 && fraction.bytes().any(|digit| digit != b'0'))
        {
            return Err(fail("bytes are whole; is the unit missing or too small?"));
        }
        u64::try_from(bytes)
            .map(Self)
            .map_err(|_| fail("it overflows 64 bits"))
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn units_and_fractions_are_exact() {
        for (text, bytes) in [
            ("0", 0),
            ("6GiB", 6 << 30),
            (" 2 g ", 2 << 30),
            ("0.1kb", 100),
            (".3KiB", 307),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(text.parse::<Size>().unwrap().0, bytes, "{text}");
        }
    }

    #[test]
    fn errors_name_the_text() {
        for text in [
            "",
            "GiB",
            "-1",
            "1.5",
            "1.000",
            "1,5GiB",
            "1.2.3MB",
            "6GiBs",
            "0.0001KB",
            "16777216TiB",
            "1e9",
        ] {
            assert!(
                text.parse::<Size>()
                    .unwrap_err()
                    .to_string()
                    .contains(&format!("{text:?}")),
                "{text}"
            );
        }
    }
}
