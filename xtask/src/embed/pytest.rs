//! Runs one file of Python tests. Each has a process of its own, since settings are fixed once.

use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell, python: &Path, test: &str) -> Result<()> {
    let file = format!("python/tests/test_{test}.py");
    // An exception in a finalizer is only a warning to pytest.
    let strict = "-Werror::pytest.PytestUnraisableExceptionWarning";
    let options = "-q -p no:cacheprovider -rP --show-capture=stdout".split(' ');
    Ok(cmd!(sh, "{python} -m pytest {options...} {strict} {file}").run()?)
}
