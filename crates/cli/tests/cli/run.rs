//! `stowage run` and `stowage top`, with commands other than Python.
#![cfg(target_os = "linux")]

use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use stowage::{Backend, Platform, Request};

const STOWAGE: &str = env!("CARGO_BIN_EXE_stowage");

fn run(options: &str, script: &str) -> Command {
    let mut command = Command::new(STOWAGE);
    command.arg("run").args(options.split_whitespace());
    command.args(["--", "sh", "-c", script, STOWAGE]);
    command.env_remove("STOWAGE_CONF");
    // A run that is killed leaves its folder.
    command.env("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
    command
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// Returns once the script has printed a line.
fn started(script: &str) -> (Child, impl Read + use<>) {
    let mut command = run("", script);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

#[test]
fn the_streams_and_the_exit_code_are_the_commands() {
    let (mut child, output) = started("echo; cat; exit 7");
    child.stdin.take().unwrap().write_all(b"in").unwrap();
    assert_eq!(std::io::read_to_string(output).unwrap(), "in");
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
fn signals_reach_the_command_and_its_death_is_passed_on() {
    for (signal, trap, ending) in [
        (libc::SIGTERM, "trap 'exit 5' TERM", (Some(5), None)),
        (libc::SIGUSR1, ":", (None, Some(libc::SIGUSR1))),
        (libc::SIGKILL, ":", (None, Some(libc::SIGKILL))),
    ] {
        let (mut child, output) = started(&format!("{trap}; echo; while sleep 0.01; do :; done"));
        // SAFETY: it is a child that has not been reaped.
        unsafe { libc::kill(child.id() as i32, signal) };
        // The output ends only when the command has.
        std::io::read_to_string(output).unwrap();
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), ending);
    }
}

#[test]
fn the_command_starts_with_the_signals_that_it_would_have_had() {
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let script = format!("trap '' HUP; {show}; \"$0\" run -- {show}");
    let output = Command::new("sh").args(["-c", &script, STOWAGE]).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[..2], lines[2..]);
}

#[test]
fn mistakes_are_named_before_the_command_runs() {
    for (options, cause) in [
        ("--limit 3apples", "3apples"),
        ("--limit cdua=1GiB", "cdua"),
        ("--limit 1GiB;pool=bfc", "not a limit"),
        ("--group a,b", "not a group's name"),
        ("--settings limt=1GiB", "limt"),
        ("--limt 1GiB", "no option"),
    ] {
        let output = run(options, "echo ran").output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(errors(&output).contains(cause), "{}", errors(&output));
    }
    let missing = Command::new(STOWAGE).args(["run", "no-such"]).output();
    assert_eq!(missing.unwrap().status.code(), Some(127));
}

#[test]
fn a_program_that_uses_stowage_itself_is_under_the_limit_and_in_the_summary() {
    let folder = tempfile::tempdir().unwrap();
    let trace = "op,id,bytes,stream,name\nalloc,w,6291456,,weights\n";
    std::fs::write(folder.path().join("trace.csv"), trace).unwrap();
    let replay = "\"$0\" replay trace.csv --backend host --pool direct";
    let output = |options, script: &str| {
        let mut command = run(options, script);
        let command = command.env("STOWAGE_GROUP_FOLDER", folder.path().join("groups"));
        command.current_dir(&folder).output().unwrap()
    };
    let served = output("--limit cuda=1MiB --limit 8MiB", replay);
    assert!(served.status.success(), "{}", errors(&served));
    assert!(errors(&served).contains("host:0: at least 6"));
    for script in [replay, &format!("\"$0\" run -- {replay}")] {
        assert!(!output("--limit host=4MiB", script).status.success());
    }
    let nested = output("", "\"$0\" run --limit 1GiB -- true");
    assert!(errors(&nested).contains("inside another"));
    assert_eq!(folder.path().join("groups").read_dir().unwrap().count(), 0);
}

#[test]
fn a_run_inside_one_that_explains_still_turns_the_adaptors_on() {
    let script = "\"$0\" run --limit 1GiB -- printenv STOWAGE_EXPLAIN";
    assert_eq!(
        run("--explain", script).output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn a_command_that_cannot_start_leaves_no_folder() {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(STOWAGE));
    let command = command.args(["run", "--explain", "no-such"]);
    command.env("TMPDIR", folder.path()).output().unwrap();
    let left = Vec::from_iter(folder.path().read_dir().unwrap().map(Result::unwrap));
    let [users_own] = &left[..] else {
        panic!("{left:?}");
    };
    assert_eq!(users_own.path().read_dir().unwrap().count(), 0);
}

#[test]
fn no_other_user_can_put_code_where_a_daemon_would_still_look() {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), run("", "echo $PYTHONPATH"));
    let command = (command.env_remove("PYTHONPATH")).env("TMPDIR", folder.path());
    let path = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let (path, open) = (Path::new(path.trim()), PermissionsExt::from_mode(0o777));
    let parent = path.parent().unwrap();
    assert!(!path.exists() && parent != folder.path());
    assert_eq!(parent.metadata().unwrap().permissions().mode() & 0o022, 0);

    std::fs::set_permissions(parent, open).unwrap();
    let output = command.output().unwrap();
    assert!(output.stdout.is_empty() && errors(&output).contains("only you can write"));
}

#[test]
fn top_shows_members_with_their_names_as_text() {
    let (group, name) = (format!("top-{}", std::process::id()), "kv\x1b[5m\u{9b}");
    let builder = Platform::builder().ignore_environment();
    let builder = builder.settings(&format!("group={group},group_limit=64MiB"));
    let platform = builder.backend(Backend::Host).build().unwrap();
    let pool = platform.budget(0, "decoder", 32 << 20).unwrap();
    let _buffer = pool.allocate(Request::new(8 << 20).name(name)).unwrap();

    let seen = (0..5000).find_map(|_| {
        let output = Command::new(STOWAGE).args(["top", "--json"]).output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(!text.contains(['\x1b', '\u{9b}']));
        let all: Value = serde_json::from_str(&text).unwrap();
        let mut groups = all["groups"].as_array().unwrap().iter();
        let ours = groups.find(|it| it["name"] == group).unwrap();
        (ours["members"][0]["holders"][0]["name"] == name).then(|| ours.clone())
    });
    let (seen, held) = (seen.unwrap(), pool.stats().held_bytes);
    assert_eq!(
        (&seen["device"], &seen["limit"]),
        (&"host".into(), &(64 << 20).into())
    );
    let member = &seen["members"][0];
    assert_eq!(
        (&member["pid"], &member["charged_bytes"]),
        (&std::process::id().into(), &held.into())
    );
    assert_eq!(member["budgets"][0]["name"], "decoder");

    // `script` gives it a terminal.
    let line = format!("stty rows 500 cols 150; '{STOWAGE}' top");
    let mut command = Command::new("script");
    let command = command
        .args(["-qec", &line, "/dev/null"])
        .stdin(Stdio::piped());
    let mut top = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut screen) = (BufReader::new(top.stdout.take().unwrap()), Vec::new());
    while !screen.ends_with(b"scroll") {
        assert_ne!(output.read_until(b'l', &mut screen).unwrap(), 0);
    }
    top.stdin.as_mut().unwrap().write_all(b"q").unwrap();
    output.read_to_end(&mut screen).unwrap();
    assert!(top.wait().unwrap().success());
    let screen = String::from_utf8_lossy(&screen);
    for text in [&*group, "decoder", "kv\u{fffd}[5m\u{fffd}"] {
        assert!(screen.contains(text), "{screen:?}");
    }

    let mut groups = stowage_group::survey().unwrap().into_iter();
    std::fs::remove_file(groups.find(|it| it.name == group).unwrap().file).unwrap();
}

#[test]
fn top_says_why_a_file_cannot_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("g@host.group");
    std::fs::write(&file, "my notes").unwrap();
    std::fs::set_permissions(file, PermissionsExt::from_mode(0o600)).unwrap();
    let mut command = Command::new(STOWAGE);
    let command = command.env("STOWAGE_GROUP_FOLDER", folder.path());
    let output = command.args(["top", "--json"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("not Stowage's"));
}
