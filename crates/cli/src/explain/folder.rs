//! The answers for the snapshots that `stowage run --explain` had each process write.

use super::findings::Explanation;
use crate::source;
use crate::text::printable;
use anyhow::{Context, Result};
use std::io::{self, Write};
use std::path::Path;

/// Prints the answer for each snapshot in `folder`, in order of rank. If some ran out of memory,
/// the others get one line each.
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only Linux has `run`")
)]
pub fn explain_folder(folder: &Path) -> Result<()> {
    let list = || -> io::Result<Vec<_>> { folder.read_dir()?.map(|at| Ok(at?.path())).collect() };
    let mut paths = list().with_context(|| format!("cannot read {}", folder.display()))?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "pickle"));
    paths.sort_by_key(|path| (rank(path), path.clone()));
    let mut out = io::stdout().lock();
    if paths.is_empty() {
        let cause = "no process used PyTorch on a GPU, or each was killed before it ran out of memory or ended";
        return Ok(writeln!(out, "There is nothing to explain: {cause}.")?);
    }
    let mut answers = Vec::new();
    for path in &paths {
        match explain_file(path) {
            Ok(found) => answers.extend(found.into_iter().map(|one| (path, one))),
            Err(error) => eprintln!("error: {error:#}"),
        }
    }
    let any_failed = answers.iter().any(|(_, one)| one.diagnosis.is_some());
    for (path, explanation) in answers {
        let who = rank(path).map(|rank| format!("rank {rank}: "));
        let (who, file) = (who.unwrap_or_default(), printable(&path.to_string_lossy()));
        let answer = explanation.to_string();
        let shown = match any_failed && explanation.diagnosis.is_none() {
            true => answer.split_inclusive('\n').next().unwrap_or_default(),
            false => &answer,
        };
        write!(out, "\n== {who}{file}\n{shown}")?;
    }
    Ok(())
}

fn explain_file(path: &Path) -> Result<Vec<Explanation>> {
    let traces = source::read_all(path)?.into_iter();
    traces
        .map(|trace| Ok(Explanation::of(trace, None)?.1))
        .collect()
}

/// The 3 of `rank3-pid77.pickle`.
fn rank(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("rank")?.split_once('-')?.0.parse().ok()
}
