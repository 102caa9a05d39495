"""PyTorch's real build for CUDA, on the stand-in runtime, with the pool that POOL names.

adaptors/pytorch/features.py has what holds under any allocator. This has what is Stowage's own, and
what needs the stand-in's controls.
"""

import contextlib
import ctypes
import gc
import os
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import stand_in
import torch
from stand_in import MIB, driver

import stowage
from stowage._torch import build_with_cuda

LIMIT = 256 * MIB
# Only one tensor of this size fits.
MOST = 160 * MIB

stowage.use_torch_cuda(f"pool={os.environ['POOL']},limit={LIMIT},retry_timeout=20ms")
calls = ctypes.CDLL(build_with_cuda(Path(__file__).with_name("calls.cpp")))
calls.largest_workspace.restype = ctypes.c_size_t
runtime = ctypes.CDLL("libcudart.so.13")
runtime.stand_in_workspace.restype = ctypes.c_void_p

NewBudget = Callable[..., stowage.Budget]


def empty(size: int, device: int = 0) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")


def filled(value: int, size: int = MIB, device: int = 0) -> torch.Tensor:
    return torch.full((size,), value, dtype=torch.uint8).cuda(device)


def holds(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor.cpu() == value).all())


@pytest.fixture(autouse=True)
def all_is_given_back() -> Iterator[None]:
    yield
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0
    stand_in.assert_all_given_back()


@pytest.fixture
def new_budget() -> Iterator[NewBudget]:
    """Makes budgets that can sleep, which must be empty at the end."""
    made: list[stowage.Budget] = []

    def make(limit: int = LIMIT) -> stowage.Budget:
        made.append(stowage.Budget("cuda", f"budget {len(made)}", limit, can_sleep=True))
        return made[-1]

    yield make
    gc.collect()
    torch.cuda.empty_cache()
    for budget in made:
        budget.close()


def is_in_memory(address: int) -> bool:
    kind = ctypes.c_uint()
    return driver.cuPointerGetAttribute(ctypes.byref(kind), 2, ctypes.c_void_p(address)) == 0


def test_the_limit_raises_with_the_report_and_the_next_request_works() -> None:
    kept = empty(MOST)
    with pytest.raises(torch.OutOfMemoryError, match="(?s)CUDA out of memory.*limit"):
        empty(MOST)
    assert torch.cuda.memory_allocated() == stowage.stats("cuda").live_bytes == MOST
    del kept
    assert empty(MOST).data_ptr()
    with pytest.raises(torch.OutOfMemoryError):
        empty(2**63 - 1)


def test_tensors_are_aligned_as_pytorchs_own() -> None:
    tensors = [empty(size) for size in range(0, 5000, 250)]
    assert all(tensor.data_ptr() % 512 == 0 for tensor in tensors)


def test_a_repeated_free_is_refused() -> None:
    address = torch.cuda.caching_allocator_alloc(MIB)
    torch.cuda.caching_allocator_delete(address)
    assert calls.is_refused(ctypes.c_void_p(address))


@pytest.mark.parametrize("kind", ["own", "external", "of another device"])
def test_a_recorded_stream_holds_memory_back(kind: str) -> None:
    tensor, stream = empty(MOST), torch.cuda.Stream(int(kind == "of another device"))
    if kind == "external":
        stream = torch.cuda.ExternalStream(stand_in.create_stream())
    driver.stand_in_stall(ctypes.c_void_p(stream.cuda_stream), 1)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1)
    tensor.record_stream(stream)
    del tensor
    with pytest.raises(torch.OutOfMemoryError):
        empty(MOST)
    stand_in.resume(stream.cuda_stream)
    assert empty(MOST).data_ptr()


def test_memory_goes_to_another_stream_only_after_its_own_has_passed() -> None:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        tensor = empty(MOST)
        stand_in.stall_while_writing(stream.cuda_stream, tensor.data_ptr())
        del tensor
        assert empty(MOST).data_ptr()
    with pytest.raises(torch.OutOfMemoryError):
        empty(MOST)
    stand_in.resume(stream.cuda_stream)
    assert empty(MOST).data_ptr()


def test_an_external_stream_may_be_destroyed_without_a_word() -> None:
    raw = stand_in.create_stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(raw)):
        tensor = empty(MOST).zero_()
    assert stowage.stats("cuda").held_bytes >= MOST
    stand_in.destroy_stream(raw)
    del tensor
    assert empty(MOST).data_ptr()


def test_another_engine_cannot_retire_pytorchs_stream() -> None:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        empty(MIB)
        stowage.retire_stream(stream.cuda_stream)
        assert empty(MIB).data_ptr()


def test_a_graph_counts_against_the_limit_until_it_is_gone() -> None:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        empty(MOST).zero_()
        with pytest.raises(torch.OutOfMemoryError, match="limit"):
            empty(MOST + 8 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match="graphs and MemPools"):
        empty(MOST)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.replay()
    del graph
    assert empty(MOST).data_ptr()


def test_nothing_that_happens_during_a_capture_voids_it() -> None:
    used, foreign = empty(32 * MIB), torch.cuda.ExternalStream(stand_in.create_stream())
    used.record_stream(foreign)
    idle, source, graph = empty(64 * MIB), filled(4), torch.cuda.CUDAGraph()

    def elsewhere() -> None:
        with torch.cuda.stream(side), pytest.raises(torch.OutOfMemoryError):
            empty(MIB)
            empty(LIMIT - 2 * MIB)
        stowage.trim("cuda")

    side = torch.cuda.Stream()
    with torch.cuda.graph(graph):
        copy = source.clone()
        del used, idle
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
    graph.replay()
    assert holds(copy, 4)


def test_a_mem_pool_lends_its_memory_only_if_it_was_made_to() -> None:
    for lends in False, True:
        pool = torch.cuda.MemPool(use_on_oom=lends)
        with torch.cuda.use_mem_pool(pool):
            address = empty(MOST).data_ptr()
        if lends:
            assert empty(MOST).data_ptr() == address
        else:
            with pytest.raises(torch.OutOfMemoryError):
                empty(MOST)
        del pool


def test_the_error_tells_a_private_pools_idle_memory_from_what_is_live() -> None:
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(MOST)
    with pytest.raises(torch.OutOfMemoryError, match="too much is live"):
        empty(MOST)
    del tensor
    with pytest.raises(torch.OutOfMemoryError, match="is kept in private pools") as error:
        empty(MOST)
    assert "held:    0 B live" in str(error.value)
    assert "MiB idle in private pools" in str(error.value)
    del pool, error


def test_nested_pools_take_only_their_own_threads_requests() -> None:
    def pool_of(tensor: torch.Tensor) -> tuple[int, int]:
        [found] = [
            segment["segment_pool_id"]
            for segment in torch.cuda.memory_snapshot()
            if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]
        ]
        return found

    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(outer):
        with torch.cuda.use_mem_pool(inner), ThreadPoolExecutor() as threads:
            assert pool_of(empty(MIB)) == inner.id
            assert pool_of(threads.submit(empty, MIB).result()) == (0, 0)
        assert pool_of(empty(MIB)) == outer.id
    assert pool_of(empty(MIB)) == (0, 0) and outer.use_count() == 1


def test_a_mem_pool_keeps_an_allocator_of_its_own() -> None:
    path = build_with_cuda(Path(__file__).with_name("calls.cpp"))
    own = torch.cuda.memory.CUDAPluggableAllocator(path, "own_malloc", "own_free")
    pool = torch.cuda.MemPool(own.allocator())
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(2 * LIMIT)
    assert torch.cuda.memory_reserved() == torch.cuda.memory_allocated() == tensor.numel()
    assert stowage.stats("cuda").held_bytes == 0
    del tensor, pool


def test_idle_memory_makes_way_for_a_mem_pools_own_allocator() -> None:
    path = build_with_cuda(Path(__file__).with_name("calls.cpp"))
    own = torch.cuda.memory.CUDAPluggableAllocator(path, "own_malloc", "own_free")
    pool, total = torch.cuda.MemPool(own.allocator()), torch.cuda.get_device_properties(0)
    empty(MOST)
    with torch.cuda.use_mem_pool(pool):
        assert empty(total.total_memory - MOST // 2).data_ptr()
    del pool


def test_a_checkpoint_brings_a_graphs_outputs_back() -> None:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = empty(4 * MIB).zero_()
    state, address = torch._C._cuda_getCheckpointState(0, graph.pool()), output.data_ptr()
    before = torch.cuda.memory_allocated()
    del output
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), {address})
    assert torch.cuda.memory_allocated() == before
    torch.cuda.caching_allocator_delete(address)


def test_copies_work_with_no_peer_access() -> None:
    source, target = filled(3), empty(MIB, 1)
    pointers = ctypes.c_void_p(target.data_ptr()), ctypes.c_void_p(source.data_ptr())
    assert calls.copy_to_second_device(*pointers, ctypes.c_size_t(MIB)) == 0
    torch.cuda.synchronize(0)
    assert holds(target, 3)


def test_cudnn_is_told_of_a_workspace_that_fits() -> None:
    kept = empty(MOST)
    assert 64 * MIB <= calls.largest_workspace() <= LIMIT - kept.numel()
    assert empty(calls.largest_workspace()).data_ptr()


def test_a_fraction_never_lifts_the_limit_and_may_be_below_what_is_live() -> None:
    total, kept = torch.cuda.get_device_properties(0).total_memory, empty(MOST)
    torch.cuda.set_per_process_memory_fraction(64 * MIB / total)
    with pytest.raises(torch.OutOfMemoryError):
        empty(MIB)
    del kept
    assert empty(MIB).data_ptr() and stowage.stats("cuda").limit_bytes == 64 * MIB
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.get_per_process_memory_fraction() == LIMIT / total


def test_with_caching_off_each_free_goes_to_the_driver() -> None:
    torch.cuda.memory.caching_allocator_enable(False)
    tensor = empty(8 * MIB).zero_()
    torch.cuda.memory.caching_allocator_enable(True)
    assert driver.stand_in_used_bytes(0) == 8 * MIB
    del tensor
    assert driver.stand_in_used_bytes(0) == 0


@pytest.mark.skipif(torch.__version__ < "2.16", reason="its profiler crashes on the stand-in")
def test_the_profiler_sees_allocations() -> None:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        kept = empty(8 * MIB)
    assert kept.numel() in [event.device_memory_usage for event in profile.function_events]


def test_history_keeps_every_block_inside_a_segment() -> None:
    """PyTorch's viewer replays the history, and fails on a block that is in none."""
    before, choices = empty(3 * MIB), random.Random(0)
    torch.cuda.memory._record_memory_history(context=None)
    tensors = [before]
    for _ in range(300):
        tensors.append(empty(choices.randint(1, 20 * MIB)))
        if len(tensors) > 5:
            del tensors[choices.randrange(1, 6)]
    snapshot = torch.cuda.memory._snapshot()
    torch.cuda.memory._record_memory_history(None)

    def grains(start: int, size: int) -> set[int]:
        return set(range(start >> 16, (start + size + 0xFFFF) >> 16))

    held = set().union(*(grains(one["address"], one["total_size"]) for one in snapshot["segments"]))
    allocations = 0
    for entry in reversed(snapshot["device_traces"][0]):
        action, touched = entry["action"], grains(entry.get("addr", 0), entry["size"])
        if action in ("segment_free", "segment_unmap"):
            held |= touched
        elif action != "snapshot":
            assert touched <= held, entry
            allocations += action == "alloc"
            if action in ("segment_alloc", "segment_map"):
                held -= set(
                    range(entry["addr"] + 0xFFFF >> 16, entry["addr"] + entry["size"] >> 16)
                )
    assert allocations == 300


def test_a_budget_sleeps_and_wakes_with_its_graph() -> None:
    model = stowage.Budget("cuda", "model", LIMIT, can_sleep=True)
    graph = torch.cuda.CUDAGraph()
    with model:
        weights = filled(5, 64 * MIB)
        with torch.cuda.graph(graph):
            output = weights.clone()
    outside = filled(6)
    assert model.stats().live_bytes // MIB == 128
    model.sleep()
    assert driver.stand_in_used_bytes(0) == torch.cuda.memory_reserved() <= 4 * MIB
    with model, pytest.raises(RuntimeError, match="sleep"):
        empty(MIB)
    blocker = empty(MOST)
    with pytest.raises(stowage.OutOfMemoryError):
        model.wake()
    del blocker
    model.wake()
    graph.replay()
    assert holds(output, 5) and holds(outside, 6)
    with pytest.raises(RuntimeError, match="budget that can sleep"):
        weights.untyped_storage()._share_cuda_()
    with pytest.raises(stowage.StowageError, match="have not been freed"):
        model.close()
    model.sleep(keep=False)
    del weights, output, graph
    torch.cuda.empty_cache()
    model.close()


@pytest.mark.parametrize("size", [1000, 3 * MIB])
@pytest.mark.parametrize("is_in_budget", [False, True])
def test_a_shared_mem_pool_loses_no_tensor_to_anothers_sleep(
    new_budget: NewBudget, size: int, is_in_budget: bool
) -> None:
    cache, model, pool = new_budget(), new_budget(), torch.cuda.MemPool()
    keys, weights = [], []
    with torch.cuda.use_mem_pool(pool):
        for _ in range(3):
            with cache:
                keys.append(filled(6, size))
            with model if is_in_budget else contextlib.nullcontext():
                weights.append(filled(7, size))
    assert sum(one["allocated_size"] for one in pool.snapshot()) == torch.cuda.memory_allocated()
    cache.sleep(keep=False)
    assert all(holds(tensor, 7) for tensor in weights)
    assert not any(is_in_memory(tensor.data_ptr()) for tensor in keys)
    with cache, torch.cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="asleep"):
        empty(size)


def test_a_wake_takes_the_memory_of_a_deleted_graph(new_budget: NewBudget) -> None:
    with (cache := new_budget()):
        keys = empty(LIMIT // 2)
    cache.sleep(keep=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.cuda._sleep(1)
        empty(LIMIT // 2 + 8 * MIB)
    del graph
    cache.wake()
    assert cache.stats().held_bytes >= keys.numel()


def test_a_graph_replays_while_another_of_its_pool_sleeps(new_budget: NewBudget) -> None:
    model, source, pool = new_budget(), filled(4), torch.cuda.graph_pool_handle()
    inside, outside = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with model, torch.cuda.graph(inside, pool=pool):
        source.clone()
    with torch.cuda.graph(outside, pool=pool):
        output = source.clone().clone()
    model.sleep(keep=False)
    outside.replay()
    assert holds(output, 4)


def test_a_mem_pool_lends_no_memory_that_may_sleep(new_budget: NewBudget) -> None:
    pool = torch.cuda.MemPool(use_on_oom=True)
    with new_budget(), torch.cuda.use_mem_pool(pool):
        empty(MOST)
    with pytest.raises(torch.OutOfMemoryError):
        empty(MOST)


def test_a_budget_is_of_the_current_device(new_budget: NewBudget) -> None:
    with torch.cuda.device(1):
        model = new_budget()
    with model:
        weights = empty(64 * MIB, 1)
    model.sleep()
    assert driver.stand_in_used_bytes(1) == 0 and weights.numel()


def test_the_workspace_of_cublas_never_sleeps(new_budget: NewBudget) -> None:
    torch.cuda.init()
    with new_budget() as model:
        if torch.__version__ < "2.16":
            torch.cuda.current_blas_handle()
            workspace = runtime.stand_in_workspace()
        else:
            # This release keeps a workspace only for extensions, which ask as this does.
            library = ctypes.CDLL("libtorch_cuda.so")
            get_workspace = library._ZN2at4cuda22getCUDABlasLtWorkspaceEv
            get_workspace.restype = ctypes.c_void_p
            workspace = get_workspace()
        like_it = empty(torch.cuda.memory_allocated())
    model.sleep()
    found = is_in_memory(workspace), is_in_memory(like_it.data_ptr())
    torch._C._cuda_clearCublasWorkspaces()
    assert found == (True, False)


def test_the_dropout_state_of_cudnn_never_sleeps(new_budget: NewBudget) -> None:
    with new_budget() as model:
        state = torch._cudnn_init_dropout_state(0.5, True, 1, dtype=torch.uint8, device="cuda")
    model.sleep()
    assert is_in_memory(state.data_ptr())


def test_a_program_can_exempt_its_own_cache(new_budget: NewBudget) -> None:
    outer, inner = new_budget(), new_budget()
    with outer:
        with stowage.no_budget():
            cache = filled(3)
            with inner:
                kept = [empty(MIB)]
        kept.append(empty(2 * MIB))
    assert (outer.stats().live_bytes, inner.stats().live_bytes) == (2 * MIB, MIB)
    outer.sleep(keep=False)
    assert holds(cache, 3)


class Copies(torch.autograd.Function):
    """Each input's gradient is a new tensor of sevens, made with no kernel."""

    @staticmethod
    def forward(_: object, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.empty(len(inputs), device="cuda")

    @staticmethod
    def backward(_: object, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(torch.full((MIB,), 7.0).cuda() for _ in gradient)


@pytest.mark.parametrize("has_threads", [True, False])
def test_gradients_go_where_their_parameters_are(new_budget: NewBudget, has_threads: bool) -> None:
    first, second, pool = new_budget(), new_budget(), torch.cuda.MemPool()
    with first:
        parameters = [torch.empty(MIB, device="cuda", requires_grad=True)]
    with second, torch.cuda.use_mem_pool(pool):
        parameters.append(torch.empty(MIB, device="cuda", requires_grad=True))
    parameters.append(torch.empty(MIB, device="cuda", requires_grad=True))
    output = Copies.apply(*parameters)
    with first, torch.autograd.set_multithreading_enabled(has_threads):
        output.backward(torch.empty_like(output))
    assert all(holds(parameter.grad, 7) for parameter in parameters)
    for budget, expected in (first, [False, True, True]), (second, [False, False, True]):
        budget.sleep()
        assert [is_in_memory(one.grad.data_ptr()) for one in parameters] == expected


def test_frameworks_see_the_limit_and_the_budgets(new_budget: NewBudget) -> None:
    total, kept = torch.cuda.get_device_properties(0).total_memory, empty(MOST)
    expected = LIMIT - torch.cuda.memory_reserved(), LIMIT
    assert torch.cuda.mem_get_info() == torch.accelerator.get_memory_info() == expected
    assert torch.cuda.mem_get_info(1) == (LIMIT, LIMIT) and expected[0] <= LIMIT - kept.numel()
    with new_budget(32 * MIB):
        assert torch.cuda.mem_get_info() == (32 * MIB, 32 * MIB)
        assert calls.largest_workspace() <= max(32 * MIB, stowage.stats("cuda").largest_free_range)
    torch.cuda.set_per_process_memory_fraction(200 * MIB / total)
    with_fraction = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert with_fraction[1] == LIMIT


def test_a_conditional_node_does_not_end_the_care_for_a_capture() -> None:
    condition, source = torch.tensor(True).cuda(), filled(4)
    idle, graph = [empty(40 * MIB), empty(50 * MIB)], torch.cuda.CUDAGraph()
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = empty(MIB)
    torch.cuda.memory.caching_allocator_enable(True)
    with torch.cuda.graph(graph):
        del uncached
        graph.begin_capture_to_if_node(condition)
        source.clone()
        idle.pop()
        stowage.trim("cuda")
        graph.end_capture_to_conditional_node()
        idle.pop()
        stowage.trim("cuda")
        copy = source.clone()
    graph.replay()
    assert holds(copy, 4)
    # Under any allocator, this release forgets a use of the pool at each end of the node.
    for _ in range(2 if torch.__version__ < "2.16" else 0):
        torch._C._cuda_releasePool(0, graph.pool())


@pytest.mark.parametrize("are_external", [False, True])
def test_threads_never_get_the_same_memory(are_external: bool) -> None:
    def work(value: int) -> None:
        external = are_external and torch.cuda.ExternalStream(stand_in.create_stream())
        with torch.cuda.stream(external or torch.cuda.Stream()):
            tensors = [filled(value, 500 * count) for count in range(1, 400)]
            results.append(all(holds(tensor, value) for tensor in tensors[::7]))

    results: list[bool] = []
    threads = [threading.Thread(target=work, args=(value,)) for value in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 3


def test_nccl_registers_each_allocation_of_the_driver_and_no_mapped_memory(
    new_budget: NewBudget, monkeypatch: pytest.MonkeyPatch
) -> None:
    model, pool, choices = new_budget(), torch.cuda.MemPool(), random.Random(0)
    is_mapped = os.environ["POOL"] in ("auto", "paged")

    def allocate_everywhere() -> list[torch.Tensor]:
        with model, torch.cuda.use_mem_pool(pool):
            in_both = empty(12 * MIB)
        with torch.cuda.use_mem_pool(pool):
            return [in_both, empty(12 * MIB)]

    def check() -> None:
        mapped = model.stats().held_bytes
        expected = 12 * MIB * (len(kept) // 2) if is_mapped else used() - mapped
        # Under expandable segments an older PyTorch turns the hook off, even for its pools.
        is_off = is_mapped and torch.__version__ < "2.16"
        assert runtime.stand_in_registered_bytes() == (0 if is_off else expected)

    def used() -> int:
        return driver.stand_in_used_bytes(0)

    kept, tensors = allocate_everywhere(), [empty(3 * MIB)]
    monkeypatch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1")
    store, device = torch.distributed.HashStore(), torch.device("cuda:0")
    torch.distributed.init_process_group(
        "nccl", store=store, rank=0, world_size=1, device_id=device
    )
    check()
    kept += allocate_everywhere()
    for _ in range(40):
        tensors.append(empty(choices.randint(1, 40 * MIB)))
        if len(tensors) > 2:
            del tensors[choices.randrange(3)]
        check()
    kept.clear()
    tensors.clear()
    pool = None
    torch.cuda.empty_cache()
    assert runtime.stand_in_registered_bytes() == used() == 0
    torch.distributed.destroy_process_group()


def test_a_report_names_the_module_or_else_the_line() -> None:
    class Attention(torch.nn.Module):
        def forward(self, _: object) -> torch.Tensor:
            return empty(64 * MIB)

    model = torch.nn.Sequential()
    model.add_module("attention", Attention())
    stowage.name_modules(model)
    stowage.name_lines()
    kept = [model(None), empty(96 * MIB)]
    with pytest.raises(torch.OutOfMemoryError) as raised:
        kept.append(empty(MOST))
    assert "attention" in str(raised.value) and "test_torch_cuda.py:" in str(raised.value)
    assert "Unnamed" not in str(raised.value)
    del raised
