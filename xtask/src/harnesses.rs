//! A crate with no unit tests says `test = false`, which spares an empty program its build.

use std::path::Path;
use xshell::{Shell, cmd};

fn has_tests(sh: &Shell, path: &Path) -> bool {
    match sh.read_dir(path) {
        Ok(entries) => entries.iter().any(|entry| has_tests(sh, entry)),
        Err(_) => sh.read_file(path).unwrap().contains("#[test]"),
    }
}

#[test]
fn no_unit_test_is_in_a_crate_that_runs_none() {
    let (sh, cargo) = (Shell::new().unwrap(), env!("CARGO"));
    let text = cmd!(sh, "{cargo} metadata --no-deps --format-version 1").read();
    let metadata: serde_json::Value = serde_json::from_str(&text.unwrap()).unwrap();
    for package in metadata["packages"].as_array().unwrap() {
        let main = &package["targets"][0];
        let root = Path::new(main["src_path"].as_str().unwrap());
        assert!(
            main["test"] == true || !has_tests(&sh, root.parent().unwrap()),
            "{} has unit tests; take `test = false` out of its Cargo.toml",
            package["name"]
        );
    }
}
