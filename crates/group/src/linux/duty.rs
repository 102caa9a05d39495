//! Joining, and what a member then does on the background thread: it answers requests, describes
//! itself, and mends the file.

use super::accounts::Table;
use super::folder;
use super::member::Member;
use super::messages::Request;
use crate::view::{BudgetView, Description, HolderView, Terms};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use stowage_core::internal::{Group, Shortage, background};
use stowage_core::{Device, Error, ErrorKind, Result, Size};

/// How long a request can go unseen. A look is one read of the file.
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// How stale a description can be, and how long a deleted file goes unnoticed by an idle member.
const UPKEEP_EVERY: Duration = Duration::from_millis(100);
/// How long a member goes on giving for one request, as its streams finish with freed memory.
const LONGEST_ANSWER: Duration = Duration::from_secs(1);
/// How many budgets and holders a description has, and how many characters of any text.
const LISTED: usize = 8;
const TEXT: usize = 120;

pub fn join(device: &Device, terms: &Terms) -> Result<()> {
    let info = device.info();
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let mut words: Vec<_> = words.collect();
    if let Some(program) = words.first_mut() {
        program.drain(..program.rfind('/').map_or(0, |slash| slash + 1));
    }
    let identity = Description {
        command: shorten(&words.join(" ")),
        device: shorten(&info.to_string()),
        product: shorten(&info.name),
        run: terms.run.as_deref().map(shorten),
        ..Description::default()
    };
    let path = folder::folder().join(folder::file_name(&terms.name, info));
    let member = Arc::new(Member::join(path, terms, identity)?);
    if terms.share != 0 {
        reserve(&member, terms.share, device.retry_timeout())?;
    }
    device.join(member.clone())?;
    let (device, member) = (device.downgrade(), Arc::downgrade(&member));
    let mut duty = Duty::default();
    background::run(Duration::ZERO, move || {
        duty.step(&*member.upgrade()?, &device);
        Some(LOOK_EVERY)
    });
    Ok(())
}

fn shorten(text: &str) -> String {
    text.chars().take(TEXT).collect()
}

fn reserve(member: &Member, share: u64, patience: Duration) -> Result<()> {
    let (start, mut appeal) = (Instant::now(), None);
    while !member.reserve(share)? {
        let was_asking = appeal.is_some();
        appeal = member.ask(Shortage::Limit(share), was_asking);
        if appeal.is_none() && member.look() < share || start.elapsed() >= patience {
            let mut message = format!(
                "the group {:?} cannot guarantee a share of {}: it has {} left",
                member.name(),
                Size(share),
                Size(member.room())
            );
            let neighbours = member.neighbours().into_iter().take(LISTED);
            message.extend(neighbours.map(|neighbour| format!("; {neighbour}")));
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        std::thread::sleep(2 * LOOK_EVERY);
    }
    Ok(())
}

#[derive(Default)]
struct Duty {
    /// By the asker's slot.
    seen: BTreeMap<usize, Seen>,
    last_upkeep: Option<Instant>,
}

struct Seen {
    serial: u32,
    since: Instant,
    is_answered: bool,
}

impl Duty {
    /// It takes the device only when there is work, so as not to hold up the device's teardown.
    fn step(&mut self, member: &Member, device: &impl Fn() -> Option<Device>) {
        let requests = self.unanswered(member);
        let is_due = (self.last_upkeep).is_none_or(|last| last.elapsed() >= UPKEEP_EVERY);
        let Some(device) = (is_due || !requests.is_empty()).then(device).flatten() else {
            return;
        };
        let answered = requests.into_iter().filter(|&(asker, request)| {
            let give = || device.give_way(|| missing(member, asker, request), request.may_evict);
            // An evictor's panic must not leave the neighbours without answers.
            catch_unwind(AssertUnwindSafe(give)).unwrap_or(true)
                || self.seen[&asker].since.elapsed() > LONGEST_ANSWER
        });
        let answered: Vec<_> = answered.collect();
        // First, so that a request which now fails reports what this member holds.
        self.upkeep(member, &device);
        for (asker, Request { serial, .. }) in answered {
            if let (Some(seat), Some(seen)) = (&member.state().seat, self.seen.get_mut(&asker)) {
                let written = seat.file.messages().write_answer(asker, seat.slot, serial);
                seen.is_answered = written.is_ok();
            }
        }
    }

    fn unanswered(&mut self, member: &Member) -> Vec<(usize, Request)> {
        let state = member.state();
        let Some(seat) = &state.seat else {
            return Vec::new();
        };
        let mut requests = seat.file.messages().requests().unwrap_or_default();
        requests.retain(|&(asker, Request { serial, .. })| {
            let new = || Seen {
                serial,
                since: Instant::now(),
                is_answered: asker == seat.slot,
            };
            let seen = self.seen.entry(asker).or_insert_with(new);
            if seen.serial != serial {
                *seen = new();
            }
            !seen.is_answered
        });
        requests
    }

    fn upkeep(&mut self, member: &Member, device: &Device) {
        self.last_upkeep = Some(Instant::now());
        if let Some(seat) = &mut member.state().seat {
            // The next charge meets the same failure, and reports it.
            _ = seat.follow_file();
            _ = seat.file.messages().write_header();
        } else {
            return;
        }
        member.look();
        let holders = device.largest_holders().into_iter().take(LISTED);
        let holders = holders.map(|holder| HolderView {
            name: shorten(&holder.name),
            bytes: holder.bytes,
        });
        let budgets = device.budgets().into_iter().map(|budget| BudgetView {
            name: shorten(budget.name()),
            held_bytes: budget.usage().held_bytes,
            limit: budget.usage().limit,
        });
        let mut budgets: Vec<_> = budgets.collect();
        budgets.sort_by_key(|budget| Reverse(budget.held_bytes));
        budgets.truncate(LISTED);
        let description = Description {
            live_bytes: device.metrics().live_bytes,
            budgets,
            holders: holders.collect(),
            ..member.identity.clone()
        };
        member.publish(&member.state(), description);
    }
}

/// What this member could still give towards a request. That is nothing once the asker has died, or
/// has taken back its leave to evict.
fn missing(member: &Member, asker: usize, request: Request) -> u64 {
    let state = member.state();
    let Some(seat) = &state.seat else { return 0 };
    let (mut total, mut is_alive) = (seat.claim(), false);
    _ = seat.file.accounts().scan(Table::Claims, |slot, bytes| {
        is_alive |= slot == asker;
        total += if slot == asker { 0 } else { bytes };
    });
    let still_may_evict = || {
        let requests = seat.file.messages().requests().unwrap_or_default();
        (requests.iter()).any(|&(slot, now)| slot == asker && now.may_evict)
    };
    match is_alive && (!request.may_evict || still_may_evict()) {
        true => total
            .saturating_sub(request.target)
            .min(seat.beyond_share()),
        false => 0,
    }
}
