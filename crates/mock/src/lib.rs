//! Testing aids: a strict [`Mock`] device, and a [`Counting`] allocator.
//!
//! ```
//! # mod stowage { pub use {stowage_mock as testing, stowage_pool::*}; }
//! use stowage::testing::Mock;
//! use stowage::Policy;
//!
//! let mock = Mock::new(0, 1 << 30);
//! let device = mock.device()?;
//! let (pool, stream) = (Policy::BFC.pool(&device)?, device.default_stream()?);
//! let queue = mock.queue(&stream)?;
//! queue.stall();
//! pool.allocate(4096)?.fill(&stream, 7)?;
//! assert_eq!(queue.unfinished(), 1);
//! queue.resume();
//! drop(pool);
//! assert_eq!((mock.held_bytes(), mock.violations()), (0, vec![]));
//! # stowage_core::Result::<()>::Ok(())
//! ```

mod control;
mod counting;
mod executor;
mod pages;
mod queues;
mod state;

pub use control::{Mock, Queue};
pub use counting::{Counting, Counts, DeviceCount};
pub use executor::{MockFence, MockMemory, MockStream};
