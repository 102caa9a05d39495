"""Builds the C library, the `stowage` program and its layers, and puts them in the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def build(root: Path, package: str, product: str) -> str:
    """Returns the path of a copy without symbols."""
    subprocess.run(["cargo", "build", "--release", "-p", package], cwd=root, check=True)
    built = root / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / product
    stripped = built.with_suffix(".stripped")
    subprocess.run(["strip", "-o", stripped, built], check=True)
    return str(stripped)


class Native(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).parent
        library = build(root, "stowage-capi", "libstowage_capi.so")
        build_data["force_include"][library] = "stowage/native/libstowage.so.0"
        # The program finds its layers beside itself.
        for name in ("stowage", "stowage-layers"):
            product = build(root, "stowage-cli", name)
            build_data["shared_scripts"][product] = name
            # For `python -m stowage`, which cannot know where an installer puts scripts.
            build_data["force_include"][product] = f"stowage/native/{name}"
        build_data["pure_python"] = False
        # The library is loaded by ctypes, so one wheel serves every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
