"""Builds the C library and puts it in the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Library(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).parent
        subprocess.run(["cargo", "build", "--release", "-p", "stowage-capi"], cwd=root, check=True)
        built = root / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
        stripped = built / "libstowage_capi.stripped"
        subprocess.run(["strip", "-o", stripped, built / "libstowage_capi.so"], check=True)
        build_data["force_include"][str(stripped)] = "stowage/native/libstowage.so.0"
        build_data["pure_python"] = False
        # It is loaded by ctypes, so one wheel serves every Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
