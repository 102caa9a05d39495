"""The wheel's `stowage` program, on a snapshot that Python's own pickler wrote."""

import json
import pickle
import subprocess
from pathlib import Path

import pytest

from stowage.__main__ import program

MIB = 1 << 20


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_it_explains_a_snapshot(protocol: int, tmp_path: Path) -> None:
    frames = [{"filename": "model.py", "line": 7, "name": "attend"}]
    block = {"size": 64 * MIB, "state": "active_allocated", "frames": frames}
    failure = {"action": "oom", "size": 1 << 33, "device_free": 0, "frames": frames}
    snapshot = {
        "segments": [{"address": 1 << 47, "total_size": 64 * MIB, "blocks": [block]}],
        "device_traces": [[failure]],
        "allocator_settings": {"max_split_size": -1, "threshold": 0.5, "pool": (0, 0)},
    }
    path = tmp_path / "oom.pickle"
    path.write_bytes(pickle.dumps(snapshot, protocol))
    [found] = json.loads(subprocess.check_output([program(), "explain", path, "--json"], env={}))
    assert (found["cause"], found["failed_request_bytes"]) == ("too_much_live", 1 << 33)
    assert found["holders"] == [{"name": "model.py:7 attend", "bytes": 64 * MIB, "buffers": 1}]
