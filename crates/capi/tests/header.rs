//! The committed header is the one that the source generates.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(here.join("cbindgen.toml")).unwrap())
        .with_src(here.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);
    let header = here.join("include/stowage.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(
        std::fs::read(header).unwrap() == generated,
        "the header is stale; run `UPDATE_HEADER=1 cargo test -p stowage-capi`"
    );
}
