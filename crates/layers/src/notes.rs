//! Tells the user: at once on the standard error, and through the summary of `stowage run`.

use parking_lot::Mutex;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

/// The process that loaded the layers, and its file. A fork leaves that alone.
static FILE: LazyLock<Option<(u32, PathBuf)>> = LazyLock::new(|| {
    let (pid, now) = (std::process::id(), UNIX_EPOCH.elapsed().ok()?.as_nanos());
    let folder = PathBuf::from(std::env::var_os("STOWAGE_RUN")?);
    Some((pid, folder.join(format!("{now}-{pid}.layers.notes"))))
});

pub fn say(message: impl Display) {
    _ = writeln!(std::io::stderr(), "stowage: {message}");
}

/// Whether there is a run to report to, and this is the process that began to.
pub fn are_wanted() -> bool {
    matches!(&*FILE, Some((pid, _)) if *pid == std::process::id())
}

/// Adds a fact to the summary, unless it is there already. Says whether it is new.
pub fn add(key: &str, text: &str) -> bool {
    static WRITTEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (mut written, mut lines) = (WRITTEN.lock(), line(key, text));
    if written.contains(&lines) {
        return false;
    }
    written.push(lines.clone());
    if written.len() == 1 {
        let words = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        lines += &line("command", &String::from_utf8_lossy(&words));
    }
    if let Some((_, path)) = FILE.as_ref().filter(|_| are_wanted()) {
        // It fails once the process has outlived the run.
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path);
        _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }
    true
}

/// It is said at once too, since a server may run for days before its summary.
pub fn add_unserved(what: &str) {
    if add("unserved", what) {
        say(format_args!("not served: {what}"));
    }
}

fn line(key: &str, text: &str) -> String {
    format!("{key} {}\n", text.replace(['\0', '\n'], " ").trim())
}
