//! What Stowage served in each process of a run, and what it did not.
//!
//! There are three sources: the notes that each Python and the layers write, what the group's members say of
//! themselves, and the tree of processes, which shows the Pythons that wrote no notes.

use crate::text::printable;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use stowage::Size;

/// Of processes with the same command and outcome, such as a loader's workers, this many are listed.
const MOST_ALIKE: usize = 8;
const LAYERS_NOTES: &str = ".layers.notes";
const GROWING_CACHE: &str = "a growing cache";

pub struct Witness {
    folder: PathBuf,
    /// By process id: its command, and its peak on each device.
    members: BTreeMap<u32, (String, BTreeMap<String, u64>)>,
    /// By process id: its command, and at how many looks it was seen.
    pythons: BTreeMap<u32, (String, u32)>,
    /// By process id, the command of each `stowage run` inside this one. It has its processes' notes.
    inner_runs: BTreeMap<u32, String>,
}

#[derive(Default)]
struct Process {
    pid: u32,
    command: String,
    parent: Option<String>,
    served: Vec<String>,
    unserved: Vec<String>,
    devices: Vec<String>,
}

impl Witness {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            members: BTreeMap::new(),
            pythons: BTreeMap::new(),
            inner_runs: BTreeMap::new(),
        }
    }

    pub fn look(&mut self, root: u32) {
        self.look_at_groups();
        let mut unvisited = vec![root];
        while let Some(pid) = unvisited.pop() {
            let process = PathBuf::from(format!("/proc/{pid}"));
            let program = program(&process).unwrap_or_default();
            let identity = || own_pid(&process).zip(command(&process));
            if program == "stowage"
                && let Some((pid, command)) = identity()
                && command.contains("stowage run ")
            {
                self.inner_runs.insert(pid, command);
                continue;
            }
            if program.starts_with("python")
                && let Some((pid, command)) = identity()
            {
                self.pythons.entry(pid).or_insert((command, 0)).1 += 1;
            }
            unvisited.extend(children(&process));
        }
    }

    fn look_at_groups(&mut self) {
        let run = self.folder.file_name().map(|name| name.to_string_lossy());
        for group in stowage_group::survey().unwrap_or_default() {
            let living = group.members.into_iter().map(|member| member.description);
            for said in living.chain(group.departed) {
                if said.run.as_deref() == run.as_deref() && said.peak_bytes != 0 {
                    let (command, peaks) = self.members.entry(said.pid).or_default();
                    let peak = peaks.entry(said.device).or_default();
                    (*command, *peak) = (said.command, said.peak_bytes.max(*peak));
                }
            }
        }
    }

    fn processes(mut self) -> Vec<Process> {
        self.look_at_groups();
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = files.map(|entry| entry.path()).collect();
        files.sort();
        let mut processes = Vec::<Process>::new();
        for (path, notes) in files
            .iter()
            .filter_map(|path| Some((path, read_notes(path)?)))
        {
            let is_of_layers = path.to_string_lossy().ends_with(LAYERS_NOTES);
            match processes.iter_mut().rfind(|it| it.pid == notes.pid) {
                Some(python) if is_of_layers => {
                    python.served.extend(notes.served);
                    python.unserved.extend(notes.unserved);
                    python.devices.extend(notes.devices);
                }
                _ => processes.push(notes),
            }
        }
        for (pid, command) in self.inner_runs {
            // `python -m stowage run` wrote notes before it became the program.
            processes.retain(|process| process.pid != pid);
            processes.push(Process {
                pid,
                command,
                served: vec!["what the inner `stowage run` has listed".into()],
                ..Process::default()
            });
        }
        // A Python may be seen once before it has written its notes.
        for (pid, (command, looks)) in self.pythons {
            if looks > 2 && processes.iter().all(|process| process.pid != pid) {
                let why = "this Python was started with -I, -E, -S or an environment of its own";
                processes.push(Process {
                    pid,
                    command,
                    unserved: vec![format!("any engine, since {why}")],
                    ..Process::default()
                });
            }
        }
        for (pid, (command, peaks)) in self.members {
            let at = processes.iter().rposition(|process| process.pid == pid);
            let process = match at {
                Some(at) => &mut processes[at],
                None => processes.push_mut(Process {
                    pid,
                    command,
                    ..Process::default()
                }),
            };
            if process.served.is_empty() {
                process.served.push("its own calls".into());
            }
            // The member may have grown after it last described itself.
            if process.devices.is_empty() {
                let line = |(device, peak)| format!("{device}: at least {} held", Size(peak));
                process.devices.extend(peaks.into_iter().map(line));
            }
        }
        processes
    }

    pub fn summary(self, wants_growing_cache: bool) -> Vec<String> {
        let processes = self.processes();
        let mut lines = match &processes[..] {
            [] => vec!["served nothing: no Python ran, and nothing else used Stowage".into()],
            [only] => only.outcome().chain(only.devices.clone()).collect(),
            _ => list(&processes),
        };
        let has_cache = |it: &Process| it.served.iter().any(|what| what == GROWING_CACHE);
        if wants_growing_cache && !processes.iter().any(has_cache) {
            lines.push(
                "no cache grew; that needs a llama.cpp with shared libraries, on Vulkan".into(),
            );
        }
        let clean = |line: &String| line.split(' ').map(printable).collect::<Vec<_>>().join(" ");
        lines.iter().map(clean).collect()
    }
}

fn list(processes: &[Process]) -> Vec<String> {
    let mut kinds = Vec::<Vec<&Process>>::new();
    for process in processes {
        match kinds.iter_mut().find(|kind| kind[0].is_like(process)) {
            Some(kind) => kind.push(process),
            None => kinds.push(vec![process]),
        }
    }
    let mut lines = Vec::new();
    for kind in kinds {
        for process in kind.iter().take(MOST_ALIKE) {
            lines.push(match &process.parent {
                Some(parent) => format!("process {}, a fork of {parent}:", process.pid),
                None => format!("process {}, {}:", process.pid, printable(&process.command)),
            });
            let details = process.outcome().chain(process.devices.clone());
            lines.extend(details.map(|line| format!("  {line}")));
        }
        if let more @ 1.. = kind.len().saturating_sub(MOST_ALIKE) {
            lines.push(format!("and {more} more with that command and outcome"));
        }
    }
    lines
}

impl Process {
    fn is_like(&self, other: &Self) -> bool {
        self.command == other.command
            && self.parent == other.parent
            && self.outcome().eq(other.outcome())
    }

    fn outcome(&self) -> impl Iterator<Item = String> {
        let served = match (&self.served[..], &self.unserved[..]) {
            ([], []) => {
                Some("served nothing: it imported none of NumPy, PyTorch, CuPy and TVM".into())
            }
            ([], _) => None,
            (engines, _) => Some(format!("served {}", engines.join(", "))),
        };
        let unserved = self.unserved.iter();
        (served.into_iter()).chain(unserved.map(|what| format!("NOT served: {what}")))
    }
}

/// Reads what _stowage_startup.py or the layers wrote, in a file that is named for its time and process id.
fn read_notes(path: &Path) -> Option<Process> {
    let name = path.file_name()?.to_str()?;
    let name = (name.strip_suffix(LAYERS_NOTES)).or(name.strip_suffix(".notes"))?;
    let mut process = Process {
        pid: name.split_once('-')?.1.parse().ok()?,
        ..Process::default()
    };
    let notes = fs::read_to_string(path).ok()?;
    for (key, text) in notes.lines().filter_map(|line| line.split_once(' ')) {
        match key {
            "command" => process.command = text.into(),
            "fork" => process.parent = Some(text.into()),
            "served" => process.served.push(text.into()),
            "unserved" => process.unserved.push(text.into()),
            "device" => process.devices.push(text.into()),
            _ => {}
        }
    }
    Some(process)
}

fn children(process: &Path) -> Vec<u32> {
    let threads = fs::read_dir(process.join("task")).into_iter().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    let all: String = lists.collect();
    all.split(' ').filter_map(|pid| pid.parse().ok()).collect()
}

/// Its id in its own namespace, which is the one in its notes.
fn own_pid(process: &Path) -> Option<u32> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let ids = status.lines().find(|line| line.starts_with("NSpid:"))?;
    ids.split_whitespace().next_back()?.parse().ok()
}

fn program(process: &Path) -> Option<String> {
    let path = fs::read_link(process.join("exe")).ok()?;
    Some(path.file_name()?.to_str()?.into())
}

fn command(process: &Path) -> Option<String> {
    let words = fs::read(process.join("cmdline")).ok()?;
    let line = String::from_utf8_lossy(&words).replace('\0', " ");
    Some(line.trim().into())
}
