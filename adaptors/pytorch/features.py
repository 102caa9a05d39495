"""What PyTorch's users rely on its CUDA allocator for. compare.py runs each under each allocator.

Contents are moved by copies wherever that will do, so the checks also hold on the stand-in driver,
whose kernels do nothing.
"""

import functools
import gc
import json
import pickle
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing
from torch.cuda import _memory_viz

import stowage

MIB = 1 << 20


class NotHere(Exception):
    """The check cannot be made on this machine, or with this pool."""


@functools.cache
def kernels_run() -> bool:
    return bool((torch.full((1,), 3.0).cuda() * 7).item() == 21)


def filled(value: int, size: int = MIB) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8).cuda()


def empty(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def holds(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor.cpu() == value).all())


def runs_out(size: int) -> bool:
    try:
        empty(size)
    except torch.OutOfMemoryError as error:
        return "CUDA out of memory" in str(error)
    return False


def graphs_with_a_shared_pool() -> None:
    before, source, pool = torch.cuda.memory_reserved(), filled(1), torch.cuda.graph_pool_handle()
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in range(4)], []
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            scratch = empty(64 * MIB)
            scratch[:MIB].copy_(source)
            outputs.append(scratch[:MIB].clone())
            del scratch
    assert torch.cuda.memory_reserved() - before < 128 * MIB, "the scratch memory is not shared"
    torch.cuda.empty_cache()
    bystander = filled(9, 64 * MIB)
    for value, (graph, output) in enumerate(zip(graphs, outputs, strict=True), 2):
        source.copy_(filled(value))
        graph.replay()
        assert holds(output, value)
    assert holds(bystander, 9), "a graph wrote to memory that was handed out again"
    del graphs, graph, outputs, output, bystander
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() - before < 64 * MIB, "the pool outlived its graphs"


def compile_with_reduce_overhead() -> None:
    from torch._inductor.cudagraph_trees import get_manager

    compiled = functools.partial(torch.compile, mode="reduce-overhead")
    trunk, left, right = map(compiled, [lambda x: x * 2, lambda x: x + 1, lambda x: x - 1])
    start = torch.full((1024,), 3.0).cuda()
    # A new branch after a replay makes PyTorch restore a checkpoint of the pool.
    with torch.no_grad():
        for branch, expected in [(left, 7)] * 3 + [(right, 5)] * 3:
            torch.compiler.cudagraph_mark_step_begin()
            middle = trunk(start)
            end = branch(middle)
            assert end.data_ptr() != middle.data_ptr()
            assert not kernels_run() or (holds(middle, 6) and holds(end, expected))
    assert get_manager(0, create_if_none_exists=False).debug_checkpointing_counter > 0
    del middle, end
    torch._dynamo.reset()


def statistics() -> None:
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    before = torch.cuda.memory_allocated()
    small, large = empty(1000), empty(32 * MIB)
    assert torch.cuda.memory_allocated() - before == 1024 + 32 * MIB
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()
    assert torch.cuda.memory_reserved() >= torch.cuda.memory_allocated()
    del large
    stats = torch.cuda.memory_stats()
    assert stats["requested_bytes.small_pool.allocated"] == 1000
    assert stats["allocated_bytes.large_pool.freed"] == 32 * MIB
    assert stats["allocation.all.allocated"] == 2
    assert stats["allocated_bytes.all.peak"] - before == 1024 + 32 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < torch.cuda.max_memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == before + 1024
    assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved() >= small.numel()
    assert "Allocated memory" in torch.cuda.memory_summary()


def stowage_program() -> str:
    beside = (folder / "bin" / "stowage" for folder in Path(stowage.__file__).parents)
    return next((str(path) for path in beside if path.is_file()), shutil.which("stowage") or "")


def snapshots_and_history() -> None:
    torch.cuda.memory._record_memory_history(stacks="python")
    kept = [empty(size * MIB) for size in range(20, 28)]
    del kept[::2]
    kept.append(empty(60 * MIB + 1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept.append(kept[0].clone())
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)

    segments, trace = snapshot["segments"], snapshot["device_traces"][0]
    blocks = {block["address"]: block for segment in segments for block in segment["blocks"]}
    for tensor in kept:
        block = blocks[tensor.data_ptr()]
        assert (block["state"], block["requested_size"]) == ("active_allocated", tensor.numel())
        assert "snapshots_and_history" in [frame["name"] for frame in block["frames"]]
    actions = [entry["action"] for entry in trace if entry.get("size", 0) >= 20 * MIB]
    assert (actions.count("alloc"), actions.count("free_completed")) == (10, 4)
    for draw in _memory_viz.segsum, _memory_viz.trace, _memory_viz.trace_plot:
        assert draw(snapshot)
    with tempfile.TemporaryDirectory() as folder:
        path, page = Path(folder, "snapshot.pickle"), Path(folder, "page.html")
        path.write_bytes(pickle.dumps(snapshot))
        subprocess.check_output([stowage_program(), "report", path, "-o", page])
        assert "features.py:" in page.read_text()
        assert json.loads(subprocess.check_output([stowage_program(), "explain", path, "--json"]))


def memory_fraction() -> None:
    total = torch.cuda.get_device_properties(0).total_memory
    fraction = (torch.cuda.memory_reserved() + 256 * MIB) / total
    torch.cuda.set_per_process_memory_fraction(fraction)
    try:
        assert abs(torch.cuda.get_per_process_memory_fraction() - fraction) < 1e-6
        assert runs_out(512 * MIB) and not runs_out(128 * MIB)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert not runs_out(512 * MIB)


def cudnn_benchmark() -> None:
    if not kernels_run():
        raise NotHere("needs a GPU")
    layer, images = torch.nn.Conv2d(16, 32, 3), torch.randn(8, 16, 64, 64)
    expected = layer(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        found = layer.cuda()(images.cuda())
        found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-2, atol=1e-2)


def survives_until_read(side: torch.cuda.Stream) -> bool:
    source = filled(1, 16 * MIB)
    copy = torch.empty(16 * MIB, dtype=torch.uint8, pin_memory=True)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1 << 28)
        copy.copy_(source, non_blocking=True)
    source.record_stream(side)
    del source
    others = [filled(2, 16 * MIB) for _ in range(4)]
    side.synchronize()
    return holds(copy, 1) and all(holds(other, 2) for other in others)


def record_stream() -> None:
    assert survives_until_read(torch.cuda.Stream())
    owner = torch.cuda.Stream()
    assert survives_until_read(torch.cuda.ExternalStream(owner.cuda_stream))


def copies_between_devices() -> None:
    if torch.cuda.device_count() < 2:
        raise NotHere("needs two GPUs")
    there = filled(5, 8 * MIB).to("cuda:1")
    assert holds(there, 5) and holds(there.to("cuda:0"), 5)
    assert torch.cuda.memory_allocated(1) == 8 * MIB
    there.record_stream(torch.cuda.Stream(0))


def mem_pools() -> None:
    pool, graph, source = torch.cuda.MemPool(), torch.cuda.CUDAGraph(), filled(3)
    with torch.cuda.use_mem_pool(pool):
        inside = empty(4 * MIB)
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        grown = empty(64 * MIB)
        grown[:MIB].copy_(source)
    graph.replay()
    assert holds(grown[:MIB], 3)
    addresses = {block["address"] for segment in pool.snapshot() for block in segment["blocks"]}
    assert {inside.data_ptr(), grown.data_ptr()} <= addresses
    assert source.data_ptr() not in addresses


def out_of_memory_observers() -> None:
    heard: list[tuple[int, int]] = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *all: heard.append(all[:2]))
    before, size = torch.cuda.memory_stats()["num_ooms"], 1 << 42
    assert runs_out(size)
    assert heard == [(0, size)]
    assert torch.cuda.memory_stats()["num_ooms"] == before + 1


def read_and_overwrite(link: Any) -> None:  # noqa: ANN401
    tensor = link.recv()
    was_right = holds(tensor, 7)
    tensor.copy_(filled(8, tensor.numel()))
    torch.cuda.synchronize()
    del tensor
    link.send(was_right)


def is_shared_with_a_child(tensor: torch.Tensor) -> bool:
    """The tensor holds sevens. The child has PyTorch's own allocator."""
    processes = torch.multiprocessing.get_context("spawn")
    link, far = processes.Pipe()
    link.send(tensor)
    child = processes.Process(target=read_and_overwrite, args=(far,))
    child.start()
    far.close()
    was_right = link.recv()
    child.join()
    return was_right and child.exitcode == 0 and holds(tensor, 8)


def multiprocessing() -> None:
    neighbours = [filled(6) for _ in range(3)]
    assert is_shared_with_a_child(filled(7))
    assert is_shared_with_a_child(filled(7, 50 * MIB))
    assert all(holds(neighbour, 6) for neighbour in neighbours)


CHECKS: list[Callable[[], None]] = [
    statistics,
    graphs_with_a_shared_pool,
    snapshots_and_history,
    memory_fraction,
    record_stream,
    copies_between_devices,
    mem_pools,
    out_of_memory_observers,
    multiprocessing,
    cudnn_benchmark,
    compile_with_reduce_overhead,
]


def outcome(check: Callable[[], None]) -> str:
    """A failure is raised."""
    gc.collect()
    torch.cuda.empty_cache()
    try:
        check()
    except NotHere as reason:
        return str(reason)
    return "passed"
