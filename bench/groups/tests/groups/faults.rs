//! Members that die, stop or fork, and files that are not as they should be.

use super::*;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use stowage_bench_groups::MIB;

fn file(site: &Site) -> PathBuf {
    site.folder().join("g@host.group")
}

fn write_file(site: &Site, contents: &[u8]) {
    fs::write(file(site), contents).unwrap();
    fs::set_permissions(file(site), Permissions::from_mode(0o600)).unwrap();
}

#[test]
fn a_killed_members_memory_and_share_serve_a_waiting_request() {
    let site = site();
    let mut holder = member(&site, HOST, "group_share=32MiB", &["take 48"]);
    let mut asker = member(&site, HOST, "", &[]);
    asker.send("take 60").unwrap();
    holder.kill();
    asker.reply().unwrap();
}

#[test]
fn a_stopped_member_keeps_its_memory_and_holds_up_nothing_else() {
    let site = site();
    let stopped = member(&site, HOST, "pool=bfc", &["take 32", "free"]);
    stopped.stop().unwrap();
    let _idle = member(&site, HOST, "", &["take 24", "free"]);
    let mut asker = member(&site, HOST, "", &["take 24 as-engine"]);
    fails(asker.ask("take 24 100"), &[&stopped.pid().to_string()]);
    fails(asker.ask("take 24 as-engine 100"), &["OutOfMemory"]);
    asker.send("take 24").unwrap();
    stopped.resume();
    asker.reply().unwrap();
}

#[test]
fn a_fork_is_a_member_of_its_own_and_does_not_keep_its_parent_counted() {
    let site = site();
    let mut family = member(&site, HOST, "pool=direct", &["take 40", "fork"]);
    let mut other = member(&site, HOST, "", &[]);
    assert_eq!(other.ask("charged").unwrap(), 40 * MIB);
    obey(&mut family, &["take 16"]);
    fails(family.ask("take 16 once"), &["OutOfMemory"]);
    assert_eq!(other.ask("charged").unwrap(), 56 * MIB);
    family.kill();
    eventually(|| other.ask("charged").unwrap() == 16 * MIB);
    // The child answers requests too.
    obey(&mut family, &["evict"]);
    obey(&mut other, &["take 60"]);
}

#[test]
fn a_fork_that_has_made_no_call_does_not_keep_its_parent_counted() {
    let site = site();
    let mut family = member(&site, HOST, "", &["take 40", "fork"]);
    family.kill();
    member(&site, HOST, "", &["take 60"]);
}

#[test]
fn members_in_pid_namespaces_of_their_own_count_until_they_die() {
    let (site, unshare) = (
        site(),
        ["unshare", "--map-current-user", "--pid", "--kill-child"],
    );
    let start = || Peer::start(&mut site.command(&unshare, HOST, GROUP))?.joined();
    let (Ok(mut first), Ok(mut second)) = (start(), start()) else {
        return eprintln!("skipped: this user cannot make namespaces");
    };
    obey(&mut first, &["take 40"]);
    fails(second.ask("take 40 once"), &["process 1 "]);
    drop(first);
    obey(&mut second, &["take 40"]);
}

#[test]
fn the_limit_outlasts_the_deletion_of_the_file() {
    let site = site();
    let holder = member(&site, HOST, "", &["take 40"]);
    let mut other = member(&site, HOST, "", &[]);
    holder.stop().unwrap();
    fs::remove_dir_all(site.folder()).unwrap();
    obey(&mut other, &["take 8"]);
    assert!(file(&site).exists());
    fails(other.ask("take 24 once"), &["OutOfMemory"]);
    holder.resume();
    eventually(|| other.ask("charged").unwrap() >= 48 * MIB);
    fails(
        member(&site, HOST, "", &[]).ask("take 24 once"),
        &["OutOfMemory"],
    );
    obey(&mut other, &["take 8"]);
}

#[test]
fn damage_changes_no_account_and_members_mend_it() {
    for damage in [vec![], vec![0xa5; 100_000]] {
        let site = site();
        let mut holder = member(&site, HOST, "", &["take 40"]);
        let mut other = member(&site, HOST, "", &[]);
        write_file(&site, &damage);
        fails(other.ask("take 40 as-engine"), &[&holder.pid().to_string()]);
        obey(&mut holder, &["free"]);
        obey(&mut other, &["take 40"]);
        member(&site, HOST, "", &["take 8"]);
    }
}

#[test]
fn a_file_that_is_not_this_releases_is_named_and_left_alone() {
    for (contents, cause) in [
        (&b"my notes"[..], "not Stowage's"),
        (b"stowage group\n\x07\0", "another release"),
    ] {
        let site = site();
        write_file(&site, contents);
        fails(site.join(HOST, GROUP), &[cause, "g@host.group"]);
        assert_eq!(fs::read(file(&site)).unwrap(), contents);
    }
}

#[test]
fn other_users_have_no_way_in() {
    let (site, set_mode) = (site(), |path: &Path, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    });
    fs::remove_dir(site.folder()).unwrap();
    member(&site, HOST, "", &[]);
    let modes = [site.folder(), &file(&site)].map(|path| path.metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);

    set_mode(&file(&site), 0o644);
    fails(site.join(HOST, GROUP), &["opens it to other users"]);
    set_mode(&file(&site), 0o600);
    // Only root can give a file away.
    if std::os::unix::fs::chown(file(&site), Some(54321), None).is_ok() {
        fails(site.join(HOST, GROUP), &["belongs to user 54321"]);
    }
    fs::remove_file(file(&site)).unwrap();
    symlink(site.folder().join("elsewhere"), file(&site)).unwrap();
    fails(site.join(HOST, GROUP), &["symbolic link"]);
    set_mode(site.folder(), 0o777);
    fails(site.join(HOST, GROUP), &["STOWAGE_GROUP_FOLDER"]);
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_not_a_signal() {
    let site = site();
    let mut limited = site.command(&["prlimit", "--fsize=4096"], HOST, GROUP);
    fails(Peer::start(&mut limited).unwrap().joined(), &["ulimit -f"]);
}
