//! The driver's state, and what every entry point goes through.

use crate::contexts::Context;
use crate::memory::Memory;
use crate::pace::Pace;
use crate::streams::Streams;
use crate::textures::Texture;
use parking_lot::{Mutex, MutexGuard};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;

pub type Code = u32;
pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_INITIALIZED: Code = 3;
pub const INVALID_DEVICE: Code = 101;
pub const INVALID_CONTEXT: Code = 201;
pub const INVALID_HANDLE: Code = 400;
pub const NOT_READY: Code = 600;
pub const ILLEGAL_ADDRESS: Code = 700;
pub const PEER_ALREADY_ENABLED: Code = 704;
pub const CAPTURE_UNSUPPORTED: Code = 900;
pub const CAPTURE_INVALIDATED: Code = 901;
pub const CAPTURE_UNJOINED: Code = 904;
pub const CAPTURE_ISOLATION: Code = 905;
pub const CAPTURE_IMPLICIT: Code = 906;
pub const CAPTURED_EVENT: Code = 907;
pub const UNKNOWN: Code = 999;

pub const DEVICES: usize = 2;
pub const TOTAL_MEMORY: u64 = 16 << 30;

/// A failed call.
pub enum Fault {
    /// The answer to a fair question.
    Answer(Code),
    /// The caller broke this rule.
    Violation(Code, &'static str),
}

pub type Outcome<T = ()> = Result<T, Fault>;

pub fn rule(holds: bool, code: Code, rule: &'static str) -> Outcome {
    holds.then_some(()).ok_or(Fault::Violation(code, rule))
}

pub struct Script {
    pub code: Code,
    pub skip: u64,
    pub times: u64,
}

#[derive(Default)]
pub struct State {
    pub started: bool,
    pub is_wsl: bool,
    pub violations: u64,
    pub waiting_frees: u64,
    pub uploaded_bytes: u64,
    pub calls: HashMap<&'static str, u64>,
    pub scripts: HashMap<String, Script>,
    pub lost: [Option<Code>; DEVICES],
    pub contexts: HashMap<usize, Context>,
    pub memory: Memory,
    pub pace: Pace,
    pub streams: Streams,
    pub textures: HashMap<u64, Texture>,
    numbers: u64,
}

pub static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
pub type Locked = MutexGuard<'static, State>;

thread_local! {
    /// Never dropped: PyTorch calls the driver from static destructors.
    pub static CONTEXT_STACK: RefCell<ManuallyDrop<Vec<usize>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    pub static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) };
}

impl State {
    /// A number that nothing else has had.
    pub fn unique(&mut self) -> u64 {
        self.numbers += 1;
        0x1000 + self.numbers
    }

    pub fn violate(&mut self, place: &str, rule: &str) {
        self.violations += 1;
        eprintln!("CUDA stand-in violation in {place}: {rule}");
    }

    fn admit(&mut self, name: &'static str) -> Outcome {
        *self.calls.entry(name).or_default() += 1;
        match self.scripts.get_mut(name) {
            Some(script) if script.skip != 0 => script.skip -= 1,
            Some(script) if script.times != 0 => {
                script.times -= 1;
                return Err(Fault::Answer(script.code));
            }
            _ => {}
        }
        let ready =
            self.started || matches!(name, "cuInit" | "cuGetErrorString" | "cuDriverGetVersion");
        rule(ready, NOT_INITIALIZED, "cuInit comes first")
    }
}

pub fn enter(name: &'static str, call: impl FnOnce(&mut Locked) -> Outcome) -> Code {
    let mut state = STATE.lock();
    match state.admit(name).and_then(|()| call(&mut state)) {
        Ok(()) => 0,
        Err(Fault::Answer(code)) => code,
        Err(Fault::Violation(code, rule)) => {
            state.violate(name, rule);
            code
        }
    }
}

/// A pointer that the caller gave for a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl Out<()> {
    /// For a result whose type depends on another argument.
    pub fn cast<T>(&self) -> Out<T> {
        Out(self.0.cast())
    }
}

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Outcome {
        rule(!self.0.is_null(), INVALID_VALUE, "a result needs a place")?;
        // SAFETY: only an entry point's caller makes one, and promises that it is writable.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// Exports entry points. Each is `unsafe` as cuda.h describes, and its body has the locked state.
macro_rules! entry_points {
    ($(fn $name:ident($state:ident $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $crate::state::Code {
            $crate::state::enter(stringify!($name), |$state| $body)
        }
    )*};
}
