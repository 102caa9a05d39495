//! Links the target `stowage-layers` as a shared library.
//!
//! `cargo install` installs only programs, so the library is built as one.

use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=layers.map");
    println!("cargo::rustc-check-cfg=cfg(layers)");
    let target = |key| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "linux" && !target("FEATURE").contains("crt-static") {
        println!("cargo::rustc-cfg=layers");
        // Cargo keeps these arguments for later builds, when a source archive's folder has gone.
        let map = Path::new(&std::env::var("OUT_DIR").unwrap()).join("layers.map");
        std::fs::write(&map, include_str!("layers.map")).unwrap();
        let exports = format!("--version-script={}", map.display());
        // Loaders close their layers, and this one has a thread and an exit handler.
        for argument in ["-shared", "-Wl,-z,nodelete", "-Xlinker", &exports] {
            println!("cargo::rustc-link-arg-bin=stowage-layers={argument}");
        }
    }
}
