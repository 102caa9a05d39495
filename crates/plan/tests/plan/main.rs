//! The planner, and the checker of its plans.

mod check;
mod planner;
