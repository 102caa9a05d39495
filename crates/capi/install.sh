#!/bin/sh
# Installs libstowage, its headers and its pkg-config file, on Linux.
# Without BUILT, a folder of cargo's output, it first builds them in release mode.
set -eu
prefix=${1:?usage: install.sh PREFIX [BUILT]}
here=$(cd "$(dirname "$0")" && pwd)
if [ $# -lt 2 ]; then
    cargo build --release --manifest-path "$here/Cargo.toml"
fi
built=${2:-${CARGO_TARGET_DIR:-$here/../../target}/release}
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/../../Cargo.toml")

install -D -m 644 "$here/include/stowage.h" "$prefix/include/stowage.h"
install -m 644 "$here/include/stowage_vulkan.h" "$prefix/include/stowage_vulkan.h"
install -D -m 755 "$built/libstowage_capi.so" "$prefix/lib/libstowage.so.0"
install -m 644 "$built/libstowage_capi.a" "$prefix/lib/libstowage.a"
ln -sf libstowage.so.0 "$prefix/lib/libstowage.so"
mkdir -p "$prefix/lib/pkgconfig"
sed "s/@VERSION@/$version/" "$here/stowage.pc.in" >"$prefix/lib/pkgconfig/stowage.pc"
