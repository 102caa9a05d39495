"""Tokens a second of llama.cpp with a growing cache, over those of llama.cpp alone.

The two take turns token by token, so that both meet the same load on the machine.
"""

import statistics
import tempfile
import time
from pathlib import Path

from llama import CUT, WHOLE, shell

# The cut's cache gains a page at its 513th cell, which is among the tokens that are timed.
CASES = [("Two layers", CUT, 448, 128), ("All 30 layers", WHOLE, 1, 96)]


def seconds(folder: Path, model: Path, prompt: int, tokens: int) -> list[list[float]]:
    """Of each token: alone, and with a growing cache."""
    context = "8192 1 1 0 f16"
    spent: list[list[float]] = [[], []]
    with (
        shell(folder / "plain", None, context, model) as plain,
        shell(folder / "growing", "--growing-cache", context, model) as growing,
    ):
        # The first steps compile shaders.
        for line in [f"feed 0 0 {prompt}", "feed 0 0 1"]:
            assert plain(line) == growing(line)
        for token in range(tokens):
            answers = set()
            for turn in (token % 2, 1 - token % 2):
                start = time.perf_counter()
                answers.add((plain, growing)[turn]("feed 0 0 1"))
                spent[turn].append(time.perf_counter() - start)
            assert len(answers) == 1 and answers.pop().startswith("logits")
    return spent


print("| SmolLM2-135M | Tokens | Tokens a second, alone | Growing, in all | Median token |")
print("|---|--:|--:|--:|--:|")
for name, model, prompt, tokens in CASES:
    with tempfile.TemporaryDirectory() as folder:
        alone, grown = seconds(Path(folder), model, prompt, tokens)
    median = statistics.median(one / other for one, other in zip(alone, grown, strict=True))
    ratios = f"{sum(alone) / sum(grown):.3f}x | {median:.3f}x"
    print(f"| {name} | {tokens} | {tokens / sum(alone):.1f} | {ratios} |", flush=True)
