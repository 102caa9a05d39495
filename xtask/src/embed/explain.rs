//! `stowage explain` on jobs that really run out of memory, with each of its remedies tried.

use super::{install, pytest, pytorch};
use anyhow::Result;
use xshell::Shell;

pub fn check(sh: &Shell) -> Result<()> {
    let package = install::out(sh).join("python");
    let _program = sh.push_env("STOWAGE_PROGRAM", package.join("bin/stowage"));
    let path = std::env::join_paths([package, sh.current_dir().join("tests/failing-jobs")])?;
    pytorch::with_torch_cuda(sh, false, |python| {
        let _path = sh.push_env("PYTHONPATH", &path);
        let tests = ["explain_jobs", "explain_files", "explain_run"];
        tests
            .iter()
            .try_for_each(|test| pytest::run(sh, python, test))
    })
}
