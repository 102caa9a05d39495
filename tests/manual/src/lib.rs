//! Makes each Rust example of the manual a doc test.
#![cfg(doctest)]

#[doc = include_str!("../../../docs/cuda.md")]
mod cuda {}
#[doc = include_str!("../../../docs/memory-problems.md")]
mod memory_problems {}
#[doc = include_str!("../../../docs/offloading.md")]
mod offloading {}
#[doc = include_str!("../../../docs/opencl.md")]
mod opencl {}
#[doc = include_str!("../../../docs/planning.md")]
mod planning {}
#[doc = include_str!("../../../docs/pools.md")]
mod pools {}
#[doc = include_str!("../../../docs/serving.md")]
mod serving {}
#[doc = include_str!("../../../docs/settings.md")]
mod settings {}
#[cfg(target_os = "linux")]
#[doc = include_str!("../../../docs/sharing.md")]
mod sharing {}
#[doc = include_str!("../../../docs/streams.md")]
mod streams {}
#[doc = include_str!("../../../docs/tensors.md")]
mod tensors {}
#[doc = include_str!("../../../docs/vulkan.md")]
mod vulkan {}
#[doc = include_str!("../../../docs/wgpu.md")]
mod wgpu {}
#[doc = include_str!("../../../docs/writing-a-backend.md")]
mod writing_a_backend {}
#[doc = include_str!("../../../README.md")]
mod readme {}
