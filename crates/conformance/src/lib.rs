//! The suite that every Stowage backend passes.
//!
//! ```
//! # mod stowage { pub use {stowage_conformance as testing, stowage_host::*}; }
//! use stowage::testing::Suite;
//! use stowage::Host;
//!
//! let report = Suite::new(|| Ok(Host::new(0))).run();
//! println!("{report}");
//! report.assert_passed();
//! ```

#[macro_use]
mod check;
mod cases;
mod report;
mod rig;
mod stall;
mod suite;
mod watched;

pub use report::{Outcome, Report, Verdict};
pub use suite::Suite;
