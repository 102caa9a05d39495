"""Records the tensor allocations of real models under PyTorch's CPU profiler.

Usage: python record.py FOLDER [WORKLOAD...]    (needs torch and transformers)
"""

import gzip
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from torch._C._profiler import _EventType
from torch.profiler import ProfilerActivity, profile, record_function

# A workload yields its model, then yields once after each step.
Workload = Callable[[], Iterator[torch.nn.Module | None]]


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length))


def gpt2_decode() -> Iterator[torch.nn.Module | None]:
    """One sequence: a 256-token prompt, then 160 tokens with a growing KV cache."""
    yield (model := tf.AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
    out = model(tokens(1, 256))
    for _ in range(160):
        yield None
        out = model(tokens(1, 1), past_key_values=out.past_key_values)


def gpt2_serve() -> Iterator[torch.nn.Module | None]:
    """Up to eight requests of random lengths in flight, decoded in turn."""
    yield (model := tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))
    running: list[list[Any]] = []
    for _ in range(60):
        if len(running) < 8 and random.random() < 0.6:
            prompt = tokens(random.choice([1, 1, 2, 4]), random.randint(16, 700))
            running.append([model(prompt).past_key_values, len(prompt), random.randint(4, 30)])
        for request in running:
            request[0] = model(tokens(request[1], 1), past_key_values=request[0]).past_key_values
            request[2] -= 1
        running = [request for request in running if request[2]]
        yield None


def bert_varlen() -> Iterator[torch.nn.Module | None]:
    """Batches of random size and length."""
    yield (
        model := tf.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", attn_implementation="eager"
        )
    )
    for _ in range(60):
        model(tokens(random.randint(1, 32), random.randint(8, 384)))
        yield None


def resnet50_batches() -> Iterator[torch.nn.Module | None]:
    """Random batch sizes and resolutions."""
    yield (model := tf.AutoModel.from_pretrained("microsoft/resnet-50"))
    for _ in range(24):
        side = random.choice([160, 224, 224, 288, 384])
        model(torch.rand(random.randint(1, 12), 3, side, side))
        yield None


def whisper_tiny() -> Iterator[torch.nn.Module | None]:
    """Encode, then decode, for batches of one to four clips."""
    yield (model := tf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"))
    for _ in range(8):
        batch = random.randint(1, 4)
        encoded, cache = model.model.encoder(torch.rand(batch, 80, 3000)), None
        for _ in range(random.randint(10, 40)):
            cache = model(
                encoder_outputs=encoded, decoder_input_ids=tokens(batch, 1), past_key_values=cache
            ).past_key_values
        yield None


def distilgpt2_train() -> Iterator[torch.nn.Module | None]:
    """AdamW steps on batches of random length."""
    yield (model := tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train())
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(12):
        with torch.enable_grad():
            batch = tokens(4, random.randint(32, 256))
            model(batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield None


def events(nodes: list[Any]) -> Iterator[tuple[int, int, int]]:
    """Time, address and signed size of each allocation event. A step mark has size zero."""
    for node in nodes:
        if node.tag == _EventType.Allocation and node.extra_fields.alloc_size:
            yield node.start_time_ns, node.extra_fields.ptr, node.extra_fields.alloc_size
        elif node.name == "step mark":
            yield node.start_time_ns, 0, 0
        yield from events(node.children)


def record(workload: Workload, folder: Path) -> None:
    random.seed(workload.__name__)
    torch.manual_seed(0)
    steps = workload()
    model = next(steps)
    assert model is not None
    weights = [p.numel() * p.element_size() for p in model.parameters()]
    with (
        torch.no_grad(),
        profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
    ):
        for _ in steps:
            with record_function("step mark"):
                pass
    rows = ["op,id,bytes", *(f"alloc,{n},{size}" for n, size in enumerate(weights)), "step,,"]
    live: dict[int, int] = {}
    count = len(weights)
    for _, address, size in sorted(
        events(profiler.profiler.kineto_results.experimental_event_tree()), key=lambda e: e[0]
    ):
        if size > 0:
            assert address not in live
            live[address] = count
            rows.append(f"alloc,{count},{size}")
            count += 1
        elif size == 0:
            rows.append("step,,")
        elif address in live:
            rows.append(f"free,{live.pop(address)},")
    path = folder / f"{workload.__name__.replace('_', '-')}.csv.gz"
    path.write_bytes(gzip.compress("\n".join([*rows, ""]).encode(), mtime=0))
    print(path.name, len(rows), "rows", flush=True)


def main(workloads: list[Workload]) -> None:
    torch.set_num_threads(1)
    for workload in workloads:
        if workload.__name__ in sys.argv[2:] or len(sys.argv) == 2:
            record(workload, Path(sys.argv[1]))


if __name__ == "__main__":
    main([gpt2_decode, gpt2_serve, bert_varlen, resnet50_batches, whisper_tiny, distilgpt2_train])
