"""Puts the Rust and C++ sources in the source archive, and what is built of them in the wheel."""

import os
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Where the source archive has what a checkout has above this folder.
WORKSPACE = "workspace"
ROOT_FILES = ["Cargo.lock", "LICENSE", "rust-toolchain.toml", ".cargo/config.toml"]


def files_in(folder: Path) -> Iterator[Path]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return (path for path in paths if "target" not in path.relative_to(folder).parts)


def shim_sources(root: Path) -> Iterator[Path]:
    return (path for path in files_in(root / "adaptors") if path.suffix in (".h", ".cpp"))


def build(root: Path, package: str, product: str) -> str:
    """Returns the path of a copy without symbols."""
    subprocess.run(["cargo", "build", "--release", "-p", package], cwd=root, check=True)
    built = root / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / product
    stripped = built.with_suffix(".stripped")
    subprocess.run(["strip", "-o", stripped, built], check=True)
    return str(stripped)


class Native(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        own = Path(self.root)
        root = own / WORKSPACE if (own / WORKSPACE).is_dir() else own.parent
        add = self.add_sources if self.target_name == "sdist" else self.add_products
        add(root, build_data)

    def add_sources(self, root: Path, build_data: dict[str, Any]) -> None:
        sources = [*files_in(root / "crates"), *shim_sources(root)]
        for path in [*sources, *(root / name for name in ROOT_FILES)]:
            build_data["force_include"][str(path)] = f"{WORKSPACE}/{path.relative_to(root)}"
        # The benchmarks and examples stay behind.
        manifest = (root / "Cargo.toml").read_text()
        self.scratch = tempfile.TemporaryDirectory()
        path = Path(self.scratch.name) / "Cargo.toml"
        path.write_text(re.sub(r"members = \[[^]]*]", 'members = ["crates/*"]', manifest))
        build_data["force_include"][str(path)] = f"{WORKSPACE}/Cargo.toml"

    def add_products(self, root: Path, build_data: dict[str, Any]) -> None:
        native = {path: path.relative_to(root / "adaptors") for path in shim_sources(root)}
        native |= {path: Path(path.name) for path in files_in(root / "crates/capi/include")}
        # `cargo xtask package` compiles these, for the PyTorch releases that are tested.
        if ready := os.environ.get("STOWAGE_READY_SHIMS"):
            native |= {path: Path("ready", path.name) for path in files_in(Path(ready))}
        native[Path(build(root, "stowage-capi", "libstowage_capi.so"))] = Path("libstowage.so.0")
        # The program finds its layers beside itself.
        for name in ("stowage", "stowage-layers"):
            build_data["shared_scripts"][build(root, "stowage-cli", name)] = name
        for source, place in native.items():
            build_data["force_include"][str(source)] = f"stowage/native/{place}"
        build_data["force_include"][str(root / "LICENSE")] = "stowage/LICENSE"
        build_data["pure_python"] = False
        # The library is loaded by ctypes, so one wheel serves every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
