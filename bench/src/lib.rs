//! Baselines and workloads for the benchmarks.
