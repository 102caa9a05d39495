//! Byte counts as people read and write them.

use std::fmt;

/// A byte count that prints as `1.50 GiB`.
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
