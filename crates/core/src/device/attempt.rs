//! The wait for memory, for what has no cache of its own to search.

use super::account::Account;
use super::explain::Ask;
use super::pressure::{Requester, obtain};
use crate::driver::Result;

struct Attempt<F>(F);

impl<T, F: Fn() -> Result<T>> Requester for Attempt<F> {
    type Found = T;

    fn attempt(&self, _: bool) -> Result<T> {
        self.0()
    }
}

/// Calls `attempt` until it has room, as a pool's request would.
#[doc(hidden)]
pub fn obtain_by<T>(account: &Account, ask: Ask<'_>, attempt: impl Fn() -> Result<T>) -> Result<T> {
    obtain(account, ask, &Attempt(attempt))
}
