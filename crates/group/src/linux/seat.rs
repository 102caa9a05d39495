//! One member's place in a group's file, which follows the file if that is deleted.

use super::accounts::{NO_LIMIT, SLOTS, Table};
use super::file::{GroupFile, unusable};
use super::folder;
use std::io;
use std::path::{Path, PathBuf};
use stowage_core::{Error, ErrorKind, Result, Size};

pub struct Seat {
    path: PathBuf,
    pub file: GroupFile,
    pub slot: usize,
    pub limit: u64,
    /// What the accounts count for this member.
    claim: u64,
    share: u64,
    /// Deleted files, in which members that have not yet moved still count.
    former: Vec<GroupFile>,
}

/// How an attempt to raise a claim ended.
#[derive(PartialEq, Eq)]
pub enum Outcome {
    Granted,
    Refused,
    /// Another process acted at the same moment, and a new attempt may do better.
    Raced,
}

impl Seat {
    /// Takes a slot, with a claim of nothing. Returns `None` while the file is being removed.
    pub fn take(path: &Path, limit: Option<u64>) -> Result<Option<Self>> {
        path.parent().map_or(Ok(()), folder::prepare)?;
        let failed = |error| unusable(path, &error);
        let file = GroupFile::open_or_create(path).map_err(failed)?;
        let accounts = file.accounts();
        let found = accounts.limit().map_err(failed)?;
        let limit = limit.or(found).unwrap_or(NO_LIMIT).min(NO_LIMIT);
        // The first check keeps a wrong limit from troubling a member that joins with the right one.
        check_agreement(&file, path, limit, found)?;
        if !(accounts.declare_limit(limit).map_err(failed)? && file.is_at(path)) {
            return Ok(None);
        }
        let other = accounts.limit_other_than(limit).map_err(failed)?;
        check_agreement(&file, path, limit, other)?;
        let is_full = || io::Error::other(format!("the group already has {SLOTS} members"));
        let slot = accounts
            .take_slot()
            .and_then(|slot| slot.ok_or_else(is_full));
        Ok(Some(Self {
            path: path.into(),
            slot: slot.map_err(failed)?,
            file,
            limit,
            claim: 0,
            share: 0,
            former: Vec::new(),
        }))
    }

    pub fn claim(&self) -> u64 {
        self.claim
    }

    /// The part of the claim that the others could get.
    pub fn beyond_share(&self) -> u64 {
        self.claim.saturating_sub(self.share)
    }

    /// What all other members count for.
    pub fn others(&self) -> Result<u64> {
        // A member that moves is counted in the new file before it leaves the old, so in this order
        // none is missed.
        let files = self.former.iter().chain([&self.file]);
        let sums = files.map(|file| file.accounts().sum(Table::Claims));
        (sums.sum::<io::Result<u64>>()).map_err(|error| self.failed(&error))
    }

    /// Raises the claim if that keeps the group within its limit, and gives what the others count for.
    ///
    /// The claim is made first and checked after. Of any members that race, the last to claim sees
    /// all the others, so the limit holds with no lock that a stopped process could keep.
    pub fn raise(&mut self, claim: u64) -> Result<(Outcome, u64)> {
        // A claim that cannot fit is never made, since it would hold others up while it stood.
        let others = self.others()?;
        if others.saturating_add(claim) > self.limit {
            return Ok((Outcome::Refused, others));
        }
        let raised = self.file.accounts().raise(Table::Claims, self.slot, claim);
        let others = raised
            .map_err(|error| self.failed(&error))
            .and_then(|()| self.others());
        match others {
            Ok(others) if others + claim <= self.limit && self.file.is_at(&self.path) => {
                self.claim = claim;
                Ok((Outcome::Granted, others))
            }
            _ => {
                self.lower(self.claim);
                self.follow_file()?;
                Ok((Outcome::Raced, others?))
            }
        }
    }

    pub fn lower(&mut self, claim: u64) {
        // If the kernel refuses, the group counts too much until the next call, which is safe.
        _ = self.file.accounts().lower(Table::Claims, self.slot, claim);
        self.claim = claim;
    }

    /// Tells the others how much of the claim they will never get.
    pub fn declare_share(&mut self, share: u64) -> Result<()> {
        self.share = share;
        let raised = self.file.accounts().raise(Table::Shares, self.slot, share);
        raised.map_err(|error| self.failed(&error))
    }

    /// If the file has been deleted, moves the claim to a new one, whether or not it fits there.
    pub fn follow_file(&mut self) -> Result<()> {
        let has_members = |file: &GroupFile| !matches!(file.accounts().limit(), Ok(None));
        self.former.retain(has_members);
        if self.file.is_at(&self.path) {
            return Ok(());
        }
        let Some(mut new) = Self::take(&self.path, Some(self.limit))? else {
            return Ok(());
        };
        let raised = new
            .file
            .accounts()
            .raise(Table::Claims, new.slot, self.claim);
        raised.map_err(|error| self.failed(&error))?;
        new.declare_share(self.share)?;
        (new.claim, new.former) = (self.claim, std::mem::take(&mut self.former));
        let old = std::mem::replace(self, new);
        _ = old.file.accounts().leave();
        self.former.push(old.file);
        Ok(())
    }

    fn failed(&self, error: &io::Error) -> Error {
        unusable(&self.path, error)
    }
}

fn check_agreement(file: &GroupFile, path: &Path, own: u64, other: Option<u64>) -> Result<()> {
    let Some(other) = other.filter(|&other| other != own) else {
        return Ok(());
    };
    let words = |limit| match limit {
        NO_LIMIT => "no limit".into(),
        _ => format!("a limit of {} ({limit} bytes)", Size(limit)),
    };
    let mut witness = None;
    _ = file.accounts().scan(Table::Claims, |slot, _| {
        witness = witness.take().or_else(|| file.messages().description(slot));
    });
    let witness = witness.map_or(String::new(), |member| {
        format!(", such as process {} {:?},", member.pid, member.command)
    });
    let (name, _) = folder::parse_file_name(path).unwrap_or_default();
    let message = format!(
        "the members of the group {name:?}{witness} have {}, and this process asks for {}; give all the same group_limit",
        words(other),
        words(own)
    );
    Err(Error::new(ErrorKind::InvalidInput, message))
}
