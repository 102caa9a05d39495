//! The committed headers are those that the source generates.

use cbindgen::Config;
use std::path::Path;

fn check(source: &str, header: &str, adjust: impl FnOnce(&mut Config)) {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = Config::from_file(here.join("cbindgen.toml")).unwrap();
    adjust(&mut config);
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(here.join(source))
        .generate()
        .unwrap()
        .write(&mut generated);
    let header = here.join(header);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(
        std::fs::read(header).unwrap() == generated,
        "the header is stale; run `UPDATE_HEADER=1 cargo test -p stowage-capi`"
    );
}

#[test]
fn the_header_is_current() {
    check("src/lib.rs", "include/stowage.h", |_| ());
}

#[test]
fn the_adaptors_header_is_current() {
    check(
        "src/adaptor/mod.rs",
        "include/stowage_adaptor.h",
        |config| {
            let note = "/* For the adaptors that ship in one wheel with the library. Any release may change it. */";
            config.header = Some(note.into());
            config.include_guard = Some("STOWAGE_ADAPTOR_H".into());
            config.sys_includes = vec!["stdbool.h".into(), "stowage.h".into()];
        },
    );
}

#[test]
fn the_vulkan_header_is_current() {
    check("src/vulkan.rs", "include/stowage_vulkan.h", |config| {
        let note = "/* Stowage's memory for your own Vulkan buffers and images. docs/vulkan.md is the manual. */";
        config.header = Some(note.into());
        config.include_guard = Some("STOWAGE_VULKAN_H".into());
        config.sys_includes = vec!["stowage.h".into(), "vulkan/vulkan_core.h".into()];
    });
}
