//! The traits, devices, limits, streams and buffers of Stowage.
