//! Reads groups from outside, without joining them.

use super::accounts::{NO_LIMIT, Table};
use super::file::{GroupFile, unusable};
use super::folder;
use crate::view::{GroupView, MemberView};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use stowage_core::Result;

pub fn survey() -> Result<Vec<GroupView>> {
    let folder = folder::folder();
    folder::prepare(&folder)?;
    let entries = (folder.read_dir()).map_err(|error| unusable(&folder, &error))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths.iter().filter_map(|path| view(path)).collect())
}

fn view(path: &Path) -> Option<GroupView> {
    let (name, device) = folder::parse_file_name(path)?;
    let mut view = GroupView {
        name: name.into(),
        device: device.into(),
        file: path.into(),
        ..GroupView::default()
    };
    match read(&mut view) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => view.error = Some(unusable(path, &error).to_string()),
        Ok(()) => {}
    }
    Some(view)
}

fn read(view: &mut GroupView) -> io::Result<()> {
    let file = GroupFile::open(&view.file)?;
    view.limit = file.accounts().limit()?.filter(|&limit| limit != NO_LIMIT);
    let members = BTreeMap::from_iter(members(&file)?);
    let vacant = (0..file.messages().slots_used()?).filter(|slot| !members.contains_key(slot));
    view.departed = Vec::from_iter(vacant.filter_map(|slot| file.messages().description(slot)));
    view.members = members.into_values().collect();
    Ok(())
}

/// The members other than the one that has this file open, each with its slot.
pub fn members(file: &GroupFile) -> io::Result<Vec<(usize, MemberView)>> {
    let (mut claims, mut shares) = (Vec::new(), BTreeMap::new());
    (file.accounts()).scan(Table::Claims, |slot, bytes| claims.push((slot, bytes)))?;
    (file.accounts()).scan(Table::Shares, |slot, bytes| _ = shares.insert(slot, bytes))?;
    let members = claims.into_iter().map(|(slot, charged_bytes)| {
        let member = MemberView {
            charged_bytes,
            share: shares.get(&slot).copied().unwrap_or(0),
            description: file.messages().description(slot).unwrap_or_default(),
        };
        (slot, member)
    });
    Ok(members.collect())
}

pub fn remove_if_unused(group: &GroupView) -> Result<()> {
    let remove = || {
        let file = GroupFile::open(&group.file)?;
        match file.accounts().bar_entry()? && file.is_at(&group.file) {
            true => std::fs::remove_file(&group.file),
            false => Ok(()),
        }
    };
    remove().map_err(|error| unusable(&group.file, &error))
}
