//! Budgets whose physical memory can go away and come back at the same addresses.

mod budget;
mod dormant;

pub use budget::{Awake, Contents, SleepableBudget};
