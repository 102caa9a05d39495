//! Which devices may use a device's mapped memory.

use cudarc::driver::sys::CUdeviceptr;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;

#[derive(Debug, Default)]
pub(crate) struct Access {
    /// Their ordinals, besides its own. Every call that maps or unmaps holds this for reading.
    pub peers: RwLock<Vec<u32>>,
    /// The sizes of the mappings by address, which a later peer must be granted too.
    pub granted: Mutex<HashMap<CUdeviceptr, usize>>,
}
