//! Installs the library, then builds and runs C programs against it.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const HERE: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{errors}",
        output.status
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A prefix with the library and the stand-in driver.
struct Installed(TempDir);

impl Installed {
    fn new() -> Self {
        let this = Self(TempDir::new().unwrap());
        let built = std::env::current_exe().unwrap().with_file_name("");
        output_of(Command::new(Path::new(HERE).join("install.sh")).args([this.0.path(), &built]));
        stowage_cuda_stand_in::install(&this.0.path().join("lib")).unwrap();
        this
    }

    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.current_dir(&self.0).env_remove("STOWAGE_CONF");
        command.env("LD_LIBRARY_PATH", self.0.path().join("lib"));
        command
    }

    fn build(&self, source: &str, libraries: &str) -> PathBuf {
        output_of(
            self.command("cc")
                .arg(format!("{HERE}/{source}"))
                .arg(format!("-I{HERE}/../cuda/stand-in/include"))
                .args("-Wall -Wextra -Werror -pthread -Iinclude -Llib -o program".split(' '))
                .args(libraries.split_whitespace()),
        );
        self.0.path().join("program")
    }

    /// Runs each `CASE` of a file in a process of its own.
    fn run_cases(&self, source: &str, libraries: &str) {
        let program = self.build(source, libraries);
        let text = std::fs::read_to_string(Path::new(HERE).join(source)).unwrap();
        let case = |line| str::trim(line).strip_prefix("CASE(")?.strip_suffix(')');
        let cases: Vec<_> = text.lines().filter_map(case).collect();
        assert!(!cases.is_empty());
        for case in cases {
            output_of(self.command(&program).arg(case));
        }
    }
}

#[test]
fn the_host_cases_pass() {
    Installed::new().run_cases("tests/c/host.c", "-lstowage");
}

#[test]
fn the_cuda_cases_pass_on_the_stand_in() {
    Installed::new().run_cases("tests/c/cuda.c", "-lstowage -lcuda");
}

#[test]
fn the_serving_cases_pass() {
    Installed::new().run_cases("tests/c/serving.c", "-lstowage -lcuda");
}

#[test]
fn dlclose_leaves_the_code_of_background_threads_in_place() {
    let installed = Installed::new();
    let program = installed.build("tests/c/unload.c", "-ldl");
    output_of(&mut installed.command(program));
}

#[test]
fn the_example_runs_with_either_library() {
    let installed = Installed::new();
    let package = std::fs::read_to_string(installed.0.path().join("lib/pkgconfig/stowage.pc"));
    let package = package.unwrap();
    assert!(package.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))));
    let (_, private) = package.split_once("Libs.private:").unwrap();
    for libraries in ["-lstowage", &format!("lib/libstowage.a {private}")] {
        let program = installed.build("examples/example.c", libraries);
        let said = output_of(&mut installed.command(program));
        assert!(
            said.contains("weights"),
            "the report names no holder: {said}"
        );
        assert!(said.ends_with("48 MiB live in 2 buffers\n"), "{said}");
    }
}
