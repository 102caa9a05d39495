//! Starts members, and talks to them.

use anyhow::{Result, anyhow, bail, ensure};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// A member that takes longer to answer has hung.
const PATIENCE: Duration = Duration::from_secs(60);

/// A folder of groups that nobody else uses, and the program that its members run.
#[derive(Debug)]
pub struct Site {
    program: PathBuf,
    folder: tempfile::TempDir,
}

impl Site {
    /// `program` is this package's.
    pub fn new(program: impl Into<PathBuf>) -> Result<Self> {
        let (program, folder) = (program.into(), tempfile::tempdir_in("/dev/shm")?);
        Ok(Self { program, folder })
    }

    /// Where the groups' files are.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The command of a member on a device such as `host:0`, after any `wrapper` such as `unshare`.
    pub fn command(&self, wrapper: &[&str], device: &str, settings: &str) -> Command {
        let mut command = Command::new(wrapper.first().map_or(&*self.program, Path::new));
        if let [_, options @ ..] = wrapper {
            command.args(options).arg(&self.program);
        }
        command.args(["member", device, settings]);
        command.env("STOWAGE_GROUP_FOLDER", self.folder());
        command
    }

    /// Starts a member, and waits until it has joined.
    pub fn join(&self, device: &str, settings: &str) -> Result<Peer> {
        Peer::start(&mut self.command(&[], device, settings))?.joined()
    }
}

/// A process that obeys the [commands](crate::member). It is killed when this is dropped.
#[derive(Debug)]
pub struct Peer {
    child: Child,
    input: ChildStdin,
    replies: Receiver<String>,
}

impl Peer {
    /// Does not wait for it to join.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            bail!("the member has no pipes");
        };
        let (sender, replies) = channel();
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Ok(Self {
            child,
            input,
            replies,
        })
    }

    /// Waits until it has joined.
    pub fn joined(self) -> Result<Self> {
        self.reply().map(|_| self)
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Gives a command, and does not wait for the reply.
    pub fn send(&mut self, command: &str) -> Result<()> {
        Ok(self.input.write_all(format!("{command}\n").as_bytes())?)
    }

    /// The next command's number, or its error.
    pub fn reply(&self) -> Result<u64> {
        let line = self.replies.recv_timeout(PATIENCE)?;
        line.parse().map_err(|_| anyhow!(line))
    }

    /// Gives a command, and waits for the reply.
    pub fn ask(&mut self, command: &str) -> Result<u64> {
        self.send(command).and_then(|()| self.reply())
    }

    /// Returns once all its threads have stopped.
    pub fn stop(&self) -> Result<()> {
        let (pid, mut status) = (self.pid() as i32, 0);
        // SAFETY: it is a child that has not been reaped, and the pointer is to a local.
        unsafe {
            libc::kill(pid, libc::SIGSTOP);
            libc::waitpid(pid, &mut status, libc::WUNTRACED);
        }
        ensure!(libc::WIFSTOPPED(status), "member {pid} has died");
        Ok(())
    }

    /// Lets it go on after a stop.
    pub fn resume(&self) {
        // SAFETY: it is a child that has not been reaped.
        unsafe { libc::kill(self.pid() as i32, libc::SIGCONT) };
    }

    /// Sends `SIGKILL`, and does not wait.
    pub fn kill(&mut self) {
        _ = self.child.kill();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
        _ = self.child.wait();
    }
}
