//! Compiles the shim that throws.

fn main() {
    println!("cargo::rerun-if-changed=src/shim.cpp");
    println!("cargo::rerun-if-changed=../exhausted.h");
    cc::Build::new()
        .cpp(true)
        .file("src/shim.cpp")
        .compile("stowage_ort_shim");
}
