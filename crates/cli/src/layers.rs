//! The shared library that `stowage run` loads into its command. See build.rs.
#![cfg_attr(layers, no_main)]

#[cfg(layers)]
use stowage_layers as _;

#[cfg(not(layers))]
fn main() {
    eprintln!("the layers of `stowage run` need Linux, and a program that is linked dynamically");
    std::process::exit(1);
}
