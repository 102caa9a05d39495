"""An unmodified llama.cpp under `stowage run`, with and without a growing cache."""

import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from llama import (
    CUT,
    ENVIRONMENT,
    LLAMA,
    MIB,
    VALIDATED,
    WHOLE,
    cache_bytes,
    compiled,
    errors,
    live_buffers,
    shell,
    started,
    under_stowage,
)

PAGE = 256 << 10
# The bytes of one cell of one tensor, and the tensors of the cut.
CELL, TENSORS = 384, 4
GROWING = "--growing-cache --settings record=trace.csv"
# ggml never destroys its device, nor the buffer there that it copies through.
STAGING = [("memory type 0", MIB)]
ON_VULKAN = ["-ngl", "99", "-dev", "Vulkan0", "--no-warmup", "-t", "1", "-ub", "64"]
PROMPT = "The capital of France is"


def run(folder: Path, *words: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        list(map(str, words)),
        cwd=folder,
        env={**ENVIRONMENT, **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )


def logits(folder: Path, launcher: list[str], context: int) -> bytes:
    """Of the whole model."""
    folder.mkdir()
    options = f"-fa on -fit off -c {context} --save-logits --logits-output-dir .".split()
    debug = [LLAMA / "bin/llama-debug", "-m", WHOLE, "-p", PROMPT]
    result = run(folder, *launcher, *debug, *ON_VULKAN, *options)
    assert result.returncode == 0, result.stderr
    return (folder / f"llamacpp-{WHOLE.stem}.bin").read_bytes()


@pytest.fixture(scope="module")
def plain_logits(tmp_path_factory: pytest.TempPathFactory) -> bytes:
    found = logits(tmp_path_factory.mktemp("logits") / "plain", [], 65536)
    assert len(found) == 49152 * 4 and any(found)
    return found


def test_the_layer_changes_no_logit_and_its_trace_opens(
    tmp_path: Path, plain_logits: bytes
) -> None:
    launcher = under_stowage("--limit 4GiB --settings record=trace.csv")
    assert logits(tmp_path / "layer", launcher, 65536) == plain_logits
    explained = run(tmp_path, os.environ["STOWAGE"], "explain", "layer/trace.csv")
    assert explained.returncode == 0 and "memory type 0" in explained.stdout, explained.stderr


def test_fit_finds_a_context_where_the_default_one_is_refused(tmp_path: Path) -> None:
    completion = [*under_stowage("--limit 400MiB"), LLAMA / "bin/llama-completion", "-m", WHOLE]
    completion += [*ON_VULKAN, "-p", PROMPT, *["-fa", "on", "-no-cnv", "--temp", "0", "-n", "1"]]
    refused = run(tmp_path, *completion, "-fit", "off")
    assert refused.returncode != 0 and "ErrorOutOfDeviceMemory" in refused.stderr
    assert re.search(r"stowage: out of memory on vulkan:0", refused.stderr), refused.stderr

    fitted = run(tmp_path, *completion, "-fit", "on", "-fitt", "16", "-fitc", "512", "-v")
    assert fitted.returncode == 0 and "Paris" in fitted.stdout, fitted.stderr
    context = int(re.findall(r"n_ctx += (\d+)", fitted.stderr)[-1])
    print(f"--fit chose a context of {context}")
    assert 512 <= context < 8192 and "stowage: served Vulkan" in fitted.stderr


def test_a_context_of_65536_runs_under_600_mib(tmp_path: Path, plain_logits: bytes) -> None:
    launcher = under_stowage(f"--limit 600MiB {GROWING}")
    assert logits(tmp_path / "growing", launcher, 65536) == plain_logits
    trace = tmp_path / "growing/trace.csv"
    rows = [row for row in trace.read_text().splitlines() if "KV cache" in row]
    print(f"the cache took {len(rows) * PAGE / MIB} MiB")
    assert 60 <= len(rows) <= 2 * 60 and all(str(PAGE) in row for row in rows)
    assert live_buffers(trace) == STAGING


def test_a_shift_of_the_whole_model_fits_where_all_of_k_would_not(tmp_path: Path) -> None:
    context, lines = "65536 1 1 0 f16", ["feed 0 0 6", "shift 0 1 2", "feed 0 0 1"]
    with shell(tmp_path / "plain", None, context, WHOLE) as ask:
        expected = list(map(ask, lines))
    with shell(tmp_path, f"--limit 600MiB {GROWING}", context, WHOLE) as ask:
        assert list(map(ask, lines)) == expected and expected[-1].startswith("logits")
        assert cache_bytes(tmp_path / "trace.csv") == 60 * PAGE


def test_a_cache_that_is_not_on_vulkan_is_whole_and_the_user_is_told(tmp_path: Path) -> None:
    words = [LLAMA / "bin/llama-completion", "-m", CUT, "-p", PROMPT, "-n", "4", "--temp", "0"]
    words += ["-no-cnv", "--no-warmup", "-t", "1", "-dev", "none", "-c", "256"]
    plain, result = run(tmp_path, *words), run(tmp_path, *under_stowage("--growing-cache"), *words)
    assert (result.returncode, result.stdout) == (0, plain.stdout), result.stderr
    assert "the cache on CPU is whole" in result.stderr and "no cache grew" in result.stderr


# The context's size, flash attention, sequences, whether they share one stream, and the type.
# Then commands, each with the cells that are in use afterwards where the cache must follow them.
# A page has 682 cells and two thirds.
ONE_SEQUENCE = [
    ("feed 0 0 11", 11),
    ("feed 0 0 670", 681),
    *[("feed 0 0 1", 682 + step) for step in range(3)],
    ("save -1", 684),
    ("shift 0 4 300", 684),
    ("feed 0 0 2", 684),
    ("clear 1", 0),
    ("restore -1", 684),
    ("feed 0 0 1", 685),
    ("remove 0 20", None),
    *[("feed 0 0 1", None)] * 8,
    ("feed 0 0 1", 29),
    ("remove 0 0", 0),
    ("feed 0 0 3", 3),
]
FOUR_SEQUENCES = [
    ("feed 0 3 8", None),
    ("feed 1 1 672", None),
    *[("feed 0 3 1", None)] * 4,
    ("save 1", None),
    ("remove 3 0", None),
    ("restore 3", None),
    ("remove 2 0", None),
    # llama.cpp makes the copy only at the next step, when its source has gone.
    ("copy 1 2", None),
    ("remove 1 0", None),
    ("feed 0 3 1", None),
    ("shift 2 4 100", None),
    ("feed 0 3 1", None),
    ("clear 0", 0),
]
SCRIPTS = {
    "flash attention": ("65536 1 1 0 f16", ONE_SEQUENCE),
    # V is transposed then, so its first cell touches nearly every page.
    "plain attention": ("65536 0 1 0 f16", [(line, None) for line, _ in ONE_SEQUENCE]),
    "four streams": ("65536 1 4 0 f16", FOUR_SEQUENCES),
    "four streams, plain attention": ("65536 0 4 0 f16", FOUR_SEQUENCES),
    "four sequences in one stream": ("65536 1 4 1 f16", FOUR_SEQUENCES),
    # Its shift is of operations that the cache knows nothing special of.
    "quantised": (
        "8192 1 1 0 q8_0",
        [("feed 0 0 20", None), ("shift 0 4 8", None), ("feed 0 0 2", None), ("clear 1", 0)],
    ),
}


def validation_messages(folder: Path) -> set[str]:
    text = (folder / "validation.txt").read_text()
    assert "Khronos Validation Layer Active" in text
    found = re.findall(r"Validation (?:Error|Warning): \[ (\S+) \]", text)
    return set(found) - {"VALIDATION-SETTINGS"}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_growing_cache_changes_no_logit(name: str, tmp_path: Path) -> None:
    (context, script), plain, growing = SCRIPTS[name], tmp_path / "plain", tmp_path / "growing"
    with (
        shell(plain, None, context) as ask_plain,
        shell(growing, f"--limit 600MiB {GROWING}", context, **VALIDATED) as ask,
    ):
        for line, cells in script:
            answer = ask(line)
            assert answer == ask_plain(line) and answer.startswith(("logits", "done")), line
            if cells is not None:
                held = cache_bytes(growing / "trace.csv") / TENSORS
                assert cells * CELL <= held <= (cells * CELL + 2 * PAGE) * bool(cells), line
    assert validation_messages(growing) == set()
    assert live_buffers(growing / "trace.csv") == STAGING
    assert "served Vulkan, a growing cache" in errors(growing)


def test_a_write_backs_its_pages_and_an_unknown_operation_the_whole_tensor(tmp_path: Path) -> None:
    with started([*under_stowage(GROWING), compiled("ggml_tensor")], tmp_path, **VALIDATED) as it:
        for step, held in [("written", 10 * PAGE), ("scaled", 8 * MIB), ("cleared", 0)]:
            assert f"{step}\n" in iter(it.stdout.readline, ""), errors(tmp_path)
            assert cache_bytes(tmp_path / "trace.csv") == held
            print(file=it.stdin, flush=True)
        assert it.wait(60) == 0, errors(tmp_path)
    assert live_buffers(tmp_path / "trace.csv") == STAGING
    assert validation_messages(tmp_path) == set()


def test_at_the_limit_calls_fail_and_nothing_is_wrong_afterwards(tmp_path: Path) -> None:
    context = "65536 1 4 0 f16"
    with shell(tmp_path / "free", GROWING, context) as ask:
        first, _, _ = ask("feed 0 0 4"), ask("save 0"), ask("feed 1 1 4")
        held = sum(size for _, size in live_buffers(tmp_path / "free/trace.csv"))
        second = ask("feed 0 0 1")
    # Two sequences have a page of each tensor, and there is not room for a third.
    with shell(tmp_path, f"--limit {held + 2 * PAGE} {GROWING}", context) as ask:
        assert (ask("feed 0 0 4"), ask("save 0")) == (first, "done")
        assert ask("feed 1 1 4").startswith("logits")
        assert ask("feed 2 2 4") == "failed -2"
        assert ask("restore 2") == "failed"
        assert (ask("copy 0 2"), ask("feed 2 2 1")) == ("done", "failed -2")
        assert ask("remove 1 0") == "done"
        assert cache_bytes(tmp_path / "trace.csv") < 2 * TENSORS * PAGE
        assert ask("feed 2 2 1") == "failed -2", "the copy was lost, though there is room now"
        assert ask("remove 2 0") == "done"
        assert cache_bytes(tmp_path / "trace.csv") == TENSORS * PAGE
        assert ask("feed 0 0 1") == second
    assert "out of memory on vulkan:0" in errors(tmp_path) and "KV cache" in errors(tmp_path)


def test_with_no_room_to_copy_through_the_context_is_refused(tmp_path: Path) -> None:
    with shell(tmp_path, GROWING, "65536 1 1 0 f16"):
        sizes = [size for _, size in live_buffers(tmp_path / "trace.csv")]
    launcher = under_stowage(f"--limit {sum(sizes[: sizes.index(MIB)]) + PAGE} {GROWING}")
    result = run(tmp_path, *launcher, compiled("llama_shell"), CUT, 65536, 1, 1, 0, "f16")
    assert result.returncode == 1 and "asking for 1 MiB" in result.stderr, result.stderr
    assert live_buffers(tmp_path / "trace.csv") == []


def test_no_step_runs_on_a_cache_whose_shift_found_no_memory(tmp_path: Path) -> None:
    context, lines = "65536 1 4 0 f16", ["feed 0 1 8", "shift 0 2 4", "remove 1 0", "feed 0 0 1"]
    with shell(tmp_path / "free", GROWING, context) as ask:
        ask(lines[0])
        held = sum(size for _, size in live_buffers(tmp_path / "free/trace.csv"))
        *_, expected = map(ask, lines[1:])
    with shell(tmp_path, f"--limit {held + PAGE} {GROWING}", context) as ask:
        assert ask(lines[0]).startswith("logits") and ask(lines[1]) == "done"
        assert ask("feed 0 0 1") == "failed -2"
        assert (ask(lines[2]), ask(lines[3])) == ("done", expected)


def test_what_has_not_been_checked_is_refused(tmp_path: Path) -> None:
    (tmp_path / "version.c").write_text('const char *ggml_version(void) { return "9.1.0"; }')
    subprocess.run(["cc", "-shared", "-fPIC", "version.c", "-o", "v.so"], cwd=tmp_path, check=True)
    debians = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    words = [*under_stowage("--growing-cache"), compiled("llama_shell"), CUT]
    for context, variables, cause in [
        (4096, {"LD_PRELOAD": str(tmp_path / "v.so")}, "has ggml 9.1.0"),
        (4096, {"VK_DRIVER_FILES": str(debians)}, "lacks `sparseBinding`"),
        (4096, {"STOWAGE_NO_VULKAN_LAYER": "1"}, "no buffer through Stowage's Vulkan layer"),
        (2 << 20, {}, "of sparse addresses"),
    ]:
        result = run(tmp_path, *words, context, 1, 1, 0, "f16", **variables)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert "--growing-cache is refused" in result.stderr and cause in result.stderr


def answer_of(folder: Path, server: subprocess.Popen[str], prompt: str) -> str:
    def await_line(pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + 300
        while not (found := re.search(pattern, errors(folder))):
            assert server.poll() is None and time.monotonic() < deadline, errors(folder)
            time.sleep(0.1)
        return found

    address = await_line(r"listening on (http://127\.0\.0\.1:\d+)")[1]
    body = json.dumps({"prompt": prompt, "n_predict": 4, "temperature": 0}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{address}/completion", body, timeout=300) as reply:
        return json.load(reply)["content"]


def test_two_servers_share_a_limit_that_one_whole_cache_would_pass(tmp_path: Path) -> None:
    server = [LLAMA / "bin/llama-server", "-m", WHOLE, *ON_VULKAN, "-fa", "on", "-c", "65536"]
    server += ["-fitt", "16", "--host", "127.0.0.1", "--port", "0"]
    prompts = [f"The capital of {country} is" for country in ("France", "Italy", "Japan")]
    with started(server, tmp_path) as alone:
        expected = [answer_of(tmp_path, alone, prompt) for prompt in prompts]
    assert "Paris" in expected[0] and "Rome" in expected[1]

    name, one, other = f"servers-{os.getpid()}", tmp_path / "one", tmp_path / "other"
    words = [*under_stowage(f"--growing-cache --group {name} --limit 800MiB"), *server]
    with started(words, one) as first:
        assert answer_of(one, first, prompts[0]) == expected[0]
        with started(words, other) as second:
            assert answer_of(other, second, prompts[1]) == expected[1]
            assert answer_of(one, first, prompts[2]) == expected[2]
            groups = json.loads(run(tmp_path, os.environ["STOWAGE"], "top", "--json").stdout)
            (group,) = (it for it in groups["groups"] if it["name"] == name)
            held = [member["charged_bytes"] // MIB for member in group["members"]]
            print(f"the servers hold {held} MiB")
            assert len(held) == 2 and min(held) > 256
