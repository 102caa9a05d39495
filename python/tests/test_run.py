"""`python -m stowage run`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stowage

SCRIPT = """
import sys
import neighbour
def load():
    import numpy, torch
    return numpy.ones(8 << 20, numpy.uint8), torch.ones(4 << 20, dtype=torch.uint8)
if __name__ == "__main__":
    kept = load()
    print(sys.argv[1:])
    try:
        kept[1].repeat(15)
    except RuntimeError as error:
        print(error)
    sys.exit(3)
"""


def run(folder: Path, script: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    (folder / "neighbour.py").touch()
    (folder / "job.py").write_text(script)
    words = [str(folder / "job.py") if word == "JOB" else word for word in arguments]
    command = [sys.executable, "-m", "stowage", "run", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_scripts_engines_are_served_named_recorded_and_summed_up(tmp_path: Path) -> None:
    settings = f"limit=64MiB,record={tmp_path}/run.csv"
    done = run(tmp_path, SCRIPT, "--settings", settings, "--name-lines", "JOB", "--settings", "x")
    assert done.returncode == 3, done.stderr
    assert "['--settings', 'x']" in done.stdout and "job.py:6 load" in done.stdout
    assert "stowage: served numpy, torch" in done.stderr
    assert "12.0 MiB live" in done.stderr and "of 64 MiB" in done.stderr
    assert "job.py:6 load" in (tmp_path / "run.csv").read_text()


def test_no_engine_is_imported_for_a_script_that_imports_none(tmp_path: Path) -> None:
    script = "import sys; assert not {'numpy', 'torch'} & set(sys.modules)"
    done = run(tmp_path, script, "--settings", "limit.cuda=90%,limit.cuda:1=1GiB", "JOB")
    assert (done.returncode, "served nothing" in done.stderr) == (0, True), done.stderr


def test_mistakes_are_named_before_the_script_runs(tmp_path: Path) -> None:
    for arguments, cause in [(["--settings", "limt=1", "JOB"], "limt"), (["no.py"], "no.py")]:
        done = run(tmp_path, "print('ran')", *arguments)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_a_module_and_code_run_as_under_python(tmp_path: Path) -> None:
    done = run(tmp_path, "", "-c", "import numpy, sys; print(sys.argv)", "-x")
    assert (done.stdout, "served numpy" in done.stderr) == ("['-c', '-x']\n", True), done.stderr
    assert run(tmp_path, "", "-m", "calendar", "2001", "2").stdout.split()[0] == "February"


@pytest.mark.parametrize("words", ["-O -m stowage", "-Om stowage", "-Omstowage", "-O -mstowage"])
def test_pythons_own_options_reach_the_script_however_they_are_joined(words: str) -> None:
    command = [sys.executable, *words.split(), "run", "-c", "print(__debug__)"]
    assert subprocess.check_output(command, text=True) == "False\n"


LATE_PICKLE = """
import atexit, pickle, sys
class Checkpoint: ...
atexit.register(lambda: print(len(pickle.dumps(Checkpoint())) > 0))
print(__file__, __name__, sys.path, sys.flags.optimize, getattr(sys, "customized", None))
"""


def test_a_script_sees_what_it_would_without_us(tmp_path: Path) -> None:
    (tmp_path / "job.py").write_text(LATE_PICKLE)
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("import sys; sys.customized = 'by its own'")
    environment = os.environ | {"PYTHONPATH": f"{own}:{os.environ['PYTHONPATH']}"}
    plain, served = (
        subprocess.check_output(
            [sys.executable, "-O", *words, "job.py"], cwd=tmp_path, env=environment, text=True
        )
        for words in [[], ["-m", "stowage", "run"]]
    )
    assert served == plain and plain.endswith("1 by its own\nTrue\n")


def test_a_script_may_turn_an_adaptor_on_itself(tmp_path: Path) -> None:
    script = "import stowage; stowage.use_numpy('limit=9MiB'); import numpy; numpy.ones(9)"
    done = run(tmp_path, script, "JOB")
    assert done.returncode == 0 and "of 9 MiB" in done.stderr, done.stderr


def test_without_a_compiler_torch_still_imports_and_is_said_to_be_unserved(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = run(tmp_path, "import numpy, torch; print(torch.ones(3).sum().item())", "JOB")
    assert (done.returncode, done.stdout) == (0, "3.0\n"), done.stderr
    assert "served numpy\n" in done.stderr
    assert "NOT served: torch: the adaptor for PyTorch 2." in done.stderr
    assert "needs a C++ compiler, and there is no 'no-such-compiler'" in done.stderr


OUT_OF_REACH = """
import os, subprocess, sys
subprocess.run([sys.executable, "-I", "-c", "import numpy, time; time.sleep(2)"])
without = os.environ | {"PYTHONPATH": os.environ["PYTHONPATH"].split(":")[0]}
subprocess.run([sys.executable, "-c", "import numpy"], env=without)
"""


def test_pythons_that_are_out_of_reach_are_named(tmp_path: Path) -> None:
    summary = run(tmp_path, OUT_OF_REACH, "JOB").stderr
    assert "NOT served: any engine, since this Python was started with -I" in summary
    assert "NOT served: numpy, since" in summary and "No module named 'stowage'" in summary


def test_a_python_that_an_inner_run_serves_is_not_called_unserved(tmp_path: Path) -> None:
    inner = [sys.executable, "-m", "stowage", "run", "JOB"]
    summary = run(tmp_path, "import numpy, time; time.sleep(2)", "--", *inner).stderr
    assert "served numpy" in summary and "the inner `stowage run`" in summary
    assert "NOT served" not in summary and "served nothing" not in summary


def test_a_python_with_the_package_is_served_whatever_its_path(tmp_path: Path) -> None:
    # This treats the package's folder as Python does site-packages.
    folder = str(Path(stowage.__file__).parent.parent)
    code = f"import site; site.addsitedir({folder!r}); import numpy; numpy.ones(100 << 20, 'u1')"
    command = ["env", "PYTHONPATH=.", sys.executable, "-c", code]
    done = run(tmp_path, "", "--limit", "64MiB", "--", *command)
    assert "MemoryError" in done.stderr and "served numpy" in done.stderr


def test_a_process_that_cannot_join_the_group_does_not_go_on_without_it(tmp_path: Path) -> None:
    script = """
import numpy, os, subprocess, sys
other = os.environ | {"STOWAGE_RUN_CONF": "group_limit=1GiB"}
sys.exit(subprocess.run([sys.executable, "-c", "import numpy"], env=other).returncode)
"""
    done = run(tmp_path, script, "--limit", "64MiB", "JOB")
    assert done.returncode == 1 and "give all the same group_limit" in done.stderr
