"""`stowage explain` on each kind of file that the real PyTorch writes of one job."""

import json
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from job import MIB, Job, Run, empty, explain, run
from torch.cuda import _memory_viz


def write_files(folder: Path) -> None:
    _weights = empty(100)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        profile_memory=True,
        record_shapes=True,
        with_stack=True,
    ) as profiler:
        torch.ones(3 * MIB, dtype=torch.uint8).clone()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        profiler.export_memory_timeline(str(folder / "timeline.json"), "cpu")
        profiler.export_memory_timeline(str(folder / "timeline.raw.json.gz"), "cpu")
    with pytest.raises(torch.OutOfMemoryError):
        empty(500)
    snapshot = torch.cuda.memory._snapshot()
    torch.save(snapshot, folder / "saved.pt")
    (folder / "snapshot.json").write_text(json.dumps(snapshot))
    (folder / "page.html").write_text(_memory_viz.trace_plot(snapshot))
    (folder / "segments.pickle").write_bytes(pickle.dumps(torch.cuda.memory_snapshot()))


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(self, _: Run) -> None:
        write_files(self.folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("files")
    run(Job(Writer(folder), {}), "", folder=folder)
    return folder


@pytest.mark.parametrize("name", ["saved.pt", "snapshot.json", "page.html"])
def test_a_snapshot_gives_the_same_answer_however_it_was_saved(folder: Path, name: str) -> None:
    answer = explain(folder / name)
    assert answer == explain(folder / "job.pickle")
    assert (answer["cause"], answer["must_go_bytes"]) == ("too_much_live", 88 * MIB)


def test_the_list_of_segments_shows_what_was_live(folder: Path) -> None:
    answer = explain(folder / "segments.pickle")
    assert (answer["has_history"], answer["peak_live_bytes"]) == (False, 100 * MIB)


@pytest.mark.parametrize("name", ["timeline.json", "timeline.raw.json.gz"])
def test_a_timeline_gives_the_peak(folder: Path, name: str) -> None:
    assert explain(folder / name)["peak_live_bytes"] == 6 * MIB
