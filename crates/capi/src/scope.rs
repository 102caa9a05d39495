//! What a Python program has said of the requests that its engines make on this thread: the budget
//! that they go to, and their name.

use crate::source::Source;
use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use stowage::Request;

/// Returns null, or a name that lasts until the thread calls it again.
pub(crate) type Namer = unsafe extern "C" fn() -> *const c_char;

#[derive(Default)]
pub(crate) struct Scope {
    /// `None` hides the budgets that were entered before it.
    pub budgets: Vec<Option<Arc<Source>>>,
    pub names: Vec<Arc<str>>,
}

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
}

static NAMER: OnceLock<Namer> = OnceLock::new();
/// The entries of all threads, and the namer. While there is none, a request pays for one load.
pub(crate) static ENTRIES: AtomicUsize = AtomicUsize::new(0);

/// Changes this thread's scope. What `change` returns is dropped after the scope is let go.
pub(crate) fn change<T>(change: impl FnOnce(&mut Scope) -> T) -> T {
    SCOPE.with_borrow_mut(|scope| {
        let count = |scope: &Scope| scope.budgets.len() + scope.names.len();
        let (before, result) = (count(scope), change(scope));
        ENTRIES.fetch_add(count(scope).wrapping_sub(before), Relaxed);
        result
    })
}

/// # Safety
/// It may be called on any thread, for as long as the process lasts.
pub(crate) unsafe fn set_namer(namer: Namer) {
    if NAMER.set(namer).is_ok() {
        ENTRIES.fetch_add(1, Relaxed);
    }
}

/// Where this thread's requests to `own` go. Those that are made to a budget stay there.
pub(crate) fn source(own: &Arc<Source>) -> Arc<Source> {
    let innermost = |scope: &RefCell<Scope>| {
        let is_of_device = |budget: &&Arc<Source>| budget.pool.device() == own.pool.device();
        let scope = scope.borrow();
        let mut visible = scope.budgets.iter().rev().map_while(Option::as_ref);
        visible.find(is_of_device).cloned()
    };
    let entered = SCOPE.try_with(innermost).ok().flatten();
    (entered.filter(|_| own.pool.budget().is_none())).unwrap_or_else(|| own.clone())
}

fn name() -> Option<Arc<str>> {
    let given = SCOPE.try_with(|scope| scope.borrow().names.last().cloned());
    given.ok().flatten().or_else(|| {
        // SAFETY: the promise of `set_namer`. The text is copied before the next call.
        unsafe {
            let text = NAMER.get()?();
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into())
        }
    })
}

#[inline(always)]
pub(crate) fn apply<T>(
    own: &Arc<Source>,
    request: Request<'_>,
    allocate: impl FnOnce(&Source, Request<'_>) -> T,
) -> T {
    match is_empty() {
        true => allocate(own, request),
        false => apply_entries(own, request, allocate),
    }
}

#[inline(always)]
pub(crate) fn is_empty() -> bool {
    ENTRIES.load(Relaxed) == 0
}

#[cold]
fn apply_entries<T>(
    own: &Arc<Source>,
    request: Request<'_>,
    allocate: impl FnOnce(&Source, Request<'_>) -> T,
) -> T {
    let name = name();
    allocate(
        &source(own),
        name.as_deref().into_iter().fold(request, Request::name),
    )
}
