//! Keeps a capture's pool from releasing memory for as long as its graph may run.

use std::time::Duration;
use stowage_core::internal::Account;
use stowage_core::{Lock, Mark};

#[derive(Default)]
pub(super) struct GraphHold(Lock<State>);

#[derive(Clone, Default)]
enum State {
    #[default]
    None,
    UntilLetGo,
    Until(Vec<Mark>),
}

impl GraphHold {
    pub fn begin(&self, account: &Account) {
        *self.0.lock() = State::UntilLetGo;
        account.gate.close();
    }

    /// The graph may have been launched on any stream, so the hold lasts until all have passed.
    pub fn let_go(&self, account: &Account) {
        let marks = account.core().timelines.mark_all();
        *self.0.lock() = State::Until(marks);
    }

    pub fn is_held(&self) -> bool {
        !matches!(*self.0.lock(), State::None)
    }

    /// Whether it waits only for the graph's last launches.
    pub fn is_ending(&self) -> bool {
        matches!(*self.0.lock(), State::Until(_))
    }

    /// Whether no graph can run on the memory any more, after waiting up to `patience`.
    pub fn has_ended(&self, account: &Account, patience: Duration) -> bool {
        let state = self.0.lock().clone();
        match state {
            State::None => return true,
            State::Until(marks) if account.core().timelines.all_pass(&marks, patience) => {}
            _ => return false,
        }
        let was = std::mem::take(&mut *self.0.lock());
        if !matches!(was, State::None) {
            account.gate.open();
        }
        true
    }
}
