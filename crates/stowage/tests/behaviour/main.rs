//! What the pools promise, on the mock device and the host.

mod best_backend;
mod budgets;
mod buffers;
mod busy_device;
mod capture;
mod counters;
mod debug;
mod explanations;
mod extending;
mod faults;
mod footprint;
mod giving_back;
mod known_faults;
mod pending_contract;
mod platform;
mod pressure;
mod recording;
mod retry;
mod rig;
mod serving;
mod settings;
mod streams;
