//! Offloaded weights, on the strict mock and the host.

mod passes;
mod rig;
mod room;
mod simulation;
mod sources;
