"""Prints the benchmark's rows for the `transformers` cache. Each run has a process of its own."""

import json
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

MODEL = "distilbert/distilgpt2"
PROMPT, NEW, CHUNK, RUNS = 960, 64, 64, 3


def resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def measure(kind: str, allocator: str) -> None:
    import torch
    import transformers

    from stowage import use_torch_cpu
    from stowage.cache import GrowableCache

    if allocator == "Stowage":
        use_torch_cpu()
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = torch.arange(1000, 1000 + PROMPT)[None]
    # The weights are mapped from their file, and become resident in the first run.
    model(prompt[:, :2], use_cache=False)
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds, tokens = resident("VmRSS"), [], []
    growable = GrowableCache(model.config.num_hidden_layers, PROMPT + NEW)
    cache = growable if kind == "growable" else transformers.DynamicCache()
    for chunk in prompt.split(CHUNK, dim=1):
        token = model(chunk, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)
    for _ in range(NEW):
        start = time.perf_counter()
        token = model(token, past_key_values=cache).logits.argmax(-1)
        seconds.append(time.perf_counter() - start)
        tokens.append(token.item())
    print(json.dumps([resident("VmHWM") - before, statistics.median(seconds), tokens]))


def compare(allocator: str) -> None:
    kinds = ["growable", "dynamic"] * RUNS
    commands = ([sys.executable, __file__, kind, allocator] for kind in kinds)
    runs = [json.loads(subprocess.check_output(command)) for command in commands]
    if any(run[2] != runs[0][2] for run in runs):
        sys.exit("the two caches gave different tokens")
    for column, (what, unit, scale) in enumerate(
        [("peak memory beyond the model", "MiB", 2**-20), ("time a token", "ms", 1e3)]
    ):
        ours, theirs = (min(run[column] for run in runs[side::2]) * scale for side in (0, 1))
        print(
            f"| transformers, {PROMPT + NEW} tokens, other tensors from {allocator}, {what} "
            f"| {ours:.1f} {unit}, {ours / theirs:.2f}x DynamicCache "
            f"| 1x | {'met' if ours <= theirs else 'MISSED'} |"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        compare("glibc")
        compare("Stowage")
