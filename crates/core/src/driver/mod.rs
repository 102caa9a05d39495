//! The lowest floor: what a backend implements, and the plain data that every floor speaks in.

mod erased;
mod error;
mod executor;
mod image;
mod info;
mod piece;
mod report;
mod size;

pub use erased::{Calls, Memory, Native, Place, Texels, Transfer};
pub use error::{Error, ErrorKind, Refusal, Result};
pub use executor::{Executor, Textures, Transfers, VirtualMemory};
pub use image::{ImageDesc, ImageLayout, ImageObject, TexelFormat};
pub use info::{DeviceInfo, Paging, Space};
pub use piece::Piece;
pub use report::{Cause, Holder, Neighbour, OutOfMemory};
pub use size::{MAX_SIZE, Size};
