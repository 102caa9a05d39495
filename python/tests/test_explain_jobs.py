"""Runs each failing job, has `stowage explain` judge it, and then tries every remedy it prints."""

from pathlib import Path

import pytest
import set_aside
import studied
from job import Job, Json, Outcome, explain, run


def fault_of(remedy: Json, job: Job, first: Outcome) -> str | None:
    """Applies the remedy, and says how the outcome differs from what was promised."""
    again = run(job, remedy["settings"] or job.settings, remedy["change"])
    completes, steps = again.error is None, again.steps_begun - first.steps_begun
    promise = {key: remedy[key] for key in ("fits", "steps_bought") if remedy[key] is not None}
    print(f"{remedy['settings'] or remedy['change']} {promise}: {completes=}, {steps=}")
    if remedy["change"]:
        holds = again.knows_change and completes
    elif promised := remedy["steps_bought"]:
        is_close = completes or abs(steps - promised) <= 1 + promised // 4
        holds = again.allocations > first.allocations and is_close
    else:
        holds = remedy["fits"] in (None, completes)
    return None if holds else f"{remedy} led to {again}"


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(job, id=f"{module.__name__}-{job.code.__name__}")
        for module in (studied, set_aside)
        for job in module.JOBS
    ],
)
def test_the_cause_is_true_and_the_remedies_hold(job: Job, tmp_path: Path) -> None:
    first = run(job, job.settings, folder=tmp_path)
    assert (first.error is None) == (job.truth["survived"] is True)
    (snapshot,) = tmp_path.iterdir()
    answer = explain(snapshot)
    faults = [fault for remedy in answer["remedies"] if (fault := fault_of(remedy, job, first))]
    assert {field: answer[field] for field in job.truth} == job.truth
    assert not faults

    if first.error and answer["cause"]:
        (tmp_path / "log").write_text(first.error)
        pasted = explain(tmp_path / "log")
        assert (pasted["device"], pasted["limited_by"]) == ("cuda:0", answer["limited_by"])
        live = pasted["at_failure"]["live_bytes"]
        assert live >= answer["at_failure"]["live_bytes"] * 0.99
