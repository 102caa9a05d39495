//! `stowage run`: a command, whose whole tree of processes is one group.

mod folders;
mod layers;
mod process;
mod summary;

use anyhow::{Result, bail, ensure};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use stowage::Platform;
use summary::Witness;
use tempfile::TempDir;

/// The files that every Python of the command finds first on its path.
const STARTUP: [(&str, &str); 2] = [
    ("sitecustomize.py", include_str!("sitecustomize.py")),
    ("_stowage_startup.py", include_str!("_stowage_startup.py")),
];
const GROUP_SETTINGS: &str = "STOWAGE_RUN_GROUP";
/// While it names a folder, Pythons record there and turn no adaptor on.
const RECORDINGS: &str = "STOWAGE_EXPLAIN";

#[derive(clap::Args)]
pub struct Args {
    /// The most that all the processes together may hold on each device, such as 20GiB or 90%.
    /// Write cuda=20GiB, cuda:1=6GiB or 1=6GiB for some devices only. It may be repeated
    #[arg(long, value_name = "[DEVICE=]SIZE", value_delimiter = ',')]
    limit: Vec<String>,
    /// Settings for each process, such as pool=bfc,group_share=2GiB
    #[arg(long, value_name = "S", default_value = "", hide_default_value = true)]
    settings: String,
    /// Share the limit with the other processes of this group [default: a new group]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Name each allocation after its line of Python
    #[arg(long)]
    name_lines: bool,
    /// Have llama.cpp's KV cache on Vulkan take memory as its context is used, and give it back
    #[arg(long)]
    growing_cache: bool,
    /// Leave PyTorch its own allocator, and explain its use of GPU memory when the command ends
    #[arg(long, conflicts_with_all = ["limit", "settings", "group", "name_lines", "growing_cache"])]
    explain: bool,
    /// The words that start the Python of `python -m stowage run`
    #[arg(long, hide = true)]
    python: Vec<OsString>,
    /// The command and its arguments. `python -m stowage run` also takes a script, -m or -c
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// A mistake exits with 2, and a command that cannot start with a shell's codes for that.
pub fn run(args: &Args) -> ExitCode {
    match run_and_report(args) {
        Ok(status) => process::end_as(status),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(match error.downcast_ref() {
                Some(CannotStart(ErrorKind::NotFound, _)) => 127,
                Some(_) => 126,
                None => 2,
            })
        }
    }
}

#[derive(Debug)]
struct CannotStart(ErrorKind, OsString);

impl std::fmt::Display for CannotStart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot run {:?}", self.1)
    }
}

fn run_and_report(args: &Args) -> Result<ExitStatus> {
    let mut command = args.command()?;
    let signals = process::Signals::block();
    let folder = folders::for_code()?;
    let path = folder.path();
    start_pythons_from(path, &mut command)?;
    let recordings = args.explain.then(|| recordings_folder(&mut command));
    let recordings = recordings.transpose()?;
    if !args.explain {
        args.configure(&mut command)?;
        match layers::load(path, &mut command, args.growing_cache) {
            Err(error) if !args.growing_cache => {
                eprintln!("stowage: Vulkan and OpenCL are outside the limit: {error:#}");
            }
            loaded => loaded?,
        }
    }
    let child = signals.spawn(&mut command).map_err(|error| {
        let failure = CannotStart(error.kind(), command.get_program().into());
        anyhow::Error::new(error).context(failure)
    })?;
    let recordings = recordings.map(TempDir::keep);
    let (mut witness, pid) = (Witness::new(path), child.id());
    let status = signals.wait(child, || witness.look(pid))?;
    match recordings {
        Some(recordings) => {
            drop(signals);
            if let Err(error) = crate::explain::explain_folder(&recordings) {
                _ = writeln!(io::stderr(), "stowage: {error:#}");
            }
            // It stays if it has anything to look at again.
            _ = std::fs::remove_dir(recordings);
        }
        None => {
            for line in witness.summary(args.growing_cache) {
                _ = writeln!(io::stderr(), "stowage: {line}");
            }
        }
    }
    let name = path.file_name().and_then(|name| name.to_str());
    for group in stowage_group::survey().unwrap_or_default() {
        if group.departed.iter().any(|it| it.run.as_deref() == name) {
            _ = stowage_group::remove_if_unused(&group);
        }
    }
    Ok(status)
}

fn start_pythons_from(folder: &Path, command: &mut Command) -> Result<()> {
    for (name, text) in STARTUP {
        std::fs::write(folder.join(name), text)?;
    }
    let mut path = std::env::join_paths([folder])?;
    if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
        path.extend([":".as_ref(), &*own]);
    }
    command.env("PYTHONPATH", path).env("STOWAGE_RUN", folder);
    Ok(())
}

fn recordings_folder(command: &mut Command) -> Result<TempDir> {
    let folder = folders::for_recordings()?;
    command.env(RECORDINGS, folder.path());
    Ok(folder)
}

impl Args {
    fn command(&self) -> Result<Command> {
        let first = &self.command[0];
        let (text, is_file) = (first.to_string_lossy(), Path::new(first).is_file());
        let is_python_option = !self.python.is_empty() && (text == "-m" || text == "-c");
        ensure!(
            is_python_option || !text.starts_with('-'),
            "there is no option {text:?}; see `stowage run --help`"
        );
        let is_script = text.ends_with(".py") || is_file && !follows_dashes(self.command.len());
        let words = match !self.python.is_empty() && (is_script || is_python_option) {
            true => {
                ensure!(is_file || is_python_option, "there is no file {text:?}");
                [&*self.python, &self.command].concat()
            }
            false => self.command.clone(),
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Ok(command)
    }

    /// Gives the command its settings, after finding the mistakes that can be found here.
    fn configure(&self, command: &mut Command) -> Result<()> {
        let group = self.group_settings()?;
        let builder = Platform::builder().settings(&group);
        builder.settings(&self.settings).check_settings()?;
        command.env(GROUP_SETTINGS, group).env_remove(RECORDINGS);
        command.env("STOWAGE_RUN_CONF", &self.settings);
        if self.name_lines {
            command.env("STOWAGE_RUN_NAME_LINES", "1");
        }
        Ok(())
    }

    fn group_settings(&self) -> Result<String> {
        if let Ok(outer) = std::env::var(GROUP_SETTINGS) {
            if self.group.is_some() || !self.limit.is_empty() {
                bail!("this is inside another `stowage run`, whose group and limit it must keep");
            }
            return Ok(outer);
        }
        let new = || format!("run-{}-{:08x}", std::process::id(), fastrand::u32(..));
        let name = self.group.clone().unwrap_or_else(new);
        stowage_group::check_name(&name)?;
        let mut settings = format!("group={name}");
        for limit in &self.limit {
            ensure!(!limit.contains(';'), "{limit:?} is not a limit");
            let joint = if limit.contains('=') { '.' } else { '=' };
            settings += &format!(",group_limit{joint}{limit}");
        }
        Ok(settings)
    }
}

/// Whether the last `count` arguments come after `--`, which marks them as a command.
fn follows_dashes(count: usize) -> bool {
    std::env::args_os()
        .rev()
        .nth(count)
        .is_some_and(|word| word == "--")
}
