//! Setting the calling thread's scope, which stowage_allocate_with and the calls here obey.

use crate::status::{StowageStatus, call, given, invalid, text};
use crate::{StowageDevice, scope};
use std::ffi::c_char;
use std::sync::Arc;

/// Sends the thread's requests for the budget's device to the budget.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_enter(budget: Option<&StowageDevice>) -> StowageStatus {
    call(|| {
        let source = given(budget, "budget")?.source.clone();
        scope::change(|scope| scope.budgets.push(Some(source)));
        Ok(())
    })
}

/// Undoes the thread's last stowage_adaptor_enter of this budget.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_leave(budget: Option<&StowageDevice>) -> StowageStatus {
    call(|| {
        let own = &given(budget, "budget")?.source;
        let left = scope::change(|scope| {
            let at = scope
                .budgets
                .iter()
                .rposition(|one| one.as_ref().is_some_and(|one| Arc::ptr_eq(one, own)))?;
            Some(scope.budgets.remove(at))
        });
        left.map(drop)
            .ok_or_else(|| invalid("this thread has not entered the budget"))
    })
}

/// With true, takes the thread out of the budgets that it has entered. False undoes that.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_hide_budgets(hide: bool) -> StowageStatus {
    call(|| {
        scope::change(|scope| {
            if hide {
                scope.budgets.push(None);
            } else if let Some(at) = scope.budgets.iter().rposition(Option::is_none) {
                scope.budgets.remove(at);
            }
        });
        Ok(())
    })
}

/// Names the thread's requests, or with NULL goes back to the name before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_name(name: *const c_char) -> StowageStatus {
    call(|| {
        // SAFETY: the caller's promise.
        match unsafe { text(name, "name") }? {
            Some(name) => scope::change(|scope| scope.names.push(name.into())),
            None => drop(scope::change(|scope| scope.names.pop())),
        }
        Ok(())
    })
}

/// Has `namer` name all other requests from now on. It is called on the thread of each, with no
/// lock held, and returns NULL or a name that lasts until that thread calls it again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_name_with(namer: unsafe extern "C" fn() -> *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { scope::set_namer(namer) };
}
