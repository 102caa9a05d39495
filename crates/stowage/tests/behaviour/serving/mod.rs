//! What servers use, on the strict mock and the host.

mod admission;
mod blocks;
mod graphs;
mod growable;
mod pressure;
mod sharing;
mod simulation;
mod sleep;
