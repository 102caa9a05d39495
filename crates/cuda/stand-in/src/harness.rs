//! A Rust test's way to the stand-in. The state that counts is the loaded library's, so all of this
//! goes through its exports.

use libloading::Library;
use parking_lot::{Mutex, MutexGuard};
use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Cargo builds a dependency's library into `deps`, with the tests and below other programs.
fn built_library() -> io::Result<PathBuf> {
    let mut folder = std::env::current_exe()?.with_file_name("");
    folder.extend((!folder.ends_with("deps")).then_some("deps"));
    Ok(folder.join("libstowage_cuda_stand_in.so"))
}

/// Links the stand-in into an empty folder, under the driver's names, for another process's
/// `LD_LIBRARY_PATH`. The caller is a test whose package depends on this one.
pub fn install(folder: &Path) -> io::Result<()> {
    let library = built_library()?.canonicalize()?;
    let link = |name| std::os::unix::fs::symlink(&library, folder.join(name));
    ["libcuda.so.1", "libcuda.so"]
        .into_iter()
        .try_for_each(link)
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let path = built_library().expect("the test program has a path");
    // SAFETY: it is this crate, which has no initialisers.
    unsafe { Library::new(path) }.expect("cargo built the stand-in beside the test program")
});

/// The stand-in as this process's `libcuda.so.1`, for one test at a time.
#[derive(Debug)]
pub struct StandIn {
    _turn: MutexGuard<'static, ()>,
}

macro_rules! control {
    ($self:ident.$name:ident($($value:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: the type is that of the export, and any string outlives the call.
        unsafe {
            $self.symbol::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name))($($value),*)
        }
    };
}

impl StandIn {
    /// Waits for other tests to finish with the stand-in, and resets it. Call it before anything
    /// looks for the driver.
    pub fn load() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let this = Self { _turn: TURN.lock() };
        control!(this.stand_in_reset() -> ());
        this
    }

    /// An export, for a test that plays the part of an engine.
    ///
    /// # Safety
    /// `F` is its function pointer type.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller's promise, and the library is never closed.
        *unsafe { LIBRARY.get(name.as_bytes()) }.expect(name)
    }

    /// The rules broken so far.
    pub fn violations(&self) -> u64 {
        control!(self.stand_in_violations() -> u64)
    }

    /// The calls of `cuMemFree` and `cuMemFreeHost` so far that had to wait for work on the device.
    pub fn waiting_frees(&self) -> u64 {
        control!(self.stand_in_waiting_frees() -> u64)
    }

    /// The allocations, handles, reservations, streams, events and context references that exist.
    pub fn objects(&self) -> u64 {
        control!(self.stand_in_objects() -> u64)
    }

    /// The bytes taken from a device.
    pub fn used_bytes(&self, device: c_int) -> u64 {
        control!(self.stand_in_used_bytes(device => c_int) -> u64)
    }

    /// How often an entry point has been called.
    pub fn calls(&self, name: &str) -> u64 {
        let name = self.entry_point(name);
        control!(self.stand_in_calls(name.as_ptr() => *const c_char) -> u64)
    }

    /// Lets `skip` calls of an entry point through, and makes the next `times` return `code`.
    pub fn fail(&self, name: &str, code: u32, skip: u64, times: u64) {
        let name = self.entry_point(name);
        control!(self.stand_in_fail(
            name.as_ptr() => *const c_char, code => u32, skip => u64, times => u64
        ) -> ());
    }

    /// Makes every later call in a device's contexts return `code`.
    pub fn lose(&self, device: c_int, code: u32) {
        control!(self.stand_in_lose(device => c_int, code => u32) -> ());
    }

    /// Acts as some of WSL's drivers do: it claims RDMA for mapped memory, and fails when that is asked for.
    pub fn be_wsl(&self) {
        control!(self.stand_in_be_wsl() -> ());
    }

    /// Stops or resumes a stream's work.
    pub fn stall(&self, stream: *mut c_void, stalled: bool) {
        control!(self.stand_in_stall(stream.addr() => usize, stalled.into() => c_int) -> ());
    }

    /// Panics if a rule was broken or anything is left.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.violations(), 0, "rules were broken");
        assert_eq!(self.objects(), 0, "objects were left at the driver");
    }

    /// A misspelt name would otherwise count nothing and fail nothing.
    fn entry_point(&self, name: &str) -> CString {
        // SAFETY: the function is not called.
        unsafe { self.symbol::<unsafe extern "C" fn()>(name) };
        CString::new(name).expect("the name has no zero byte")
    }
}
