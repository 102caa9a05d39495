"""The adaptor on the stand-in driver. CuPy needs a real one, so this plays the parts it uses."""

import gc
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from types import FunctionType, SimpleNamespace

import pytest
import stand_in
from stand_in import LARGE, MIB, SETTINGS, driver

import stowage


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(size, total, limit)


class Graph:
    """Like CuPy's, it takes no attribute and no weak reference."""

    __slots__ = ("graphExec",)

    def launch(self, stream: "BaseStream") -> None:
        assert driver.cuGraphLaunch(self.graphExec, c_void_p(stream.ptr)) == 0


class BaseStream:
    ptr: int
    # The stand-in has no per-thread stream, so this one plays it.
    played_by = 0

    def begin_capture(self) -> None:
        if driver.cuStreamBeginCapture_v2(c_void_p(self.played_by or self.ptr), 2):
            raise RuntimeError("the capture did not begin")

    def is_capturing(self) -> bool:
        status = c_size_t()
        assert driver.cuStreamIsCapturing(c_void_p(self.ptr), byref(status)) == 0
        return status.value != 0

    def end_capture(self) -> Graph:
        graph, captured = Graph(), c_void_p()
        graph.graphExec = c_void_p()
        assert driver.cuStreamEndCapture(c_void_p(self.played_by or self.ptr), byref(captured)) == 0
        assert driver.cuGraphInstantiateWithFlags(byref(graph.graphExec), captured, 0) == 0
        return graph


class Stream(BaseStream):
    def __init__(self, owner: "SimpleNamespace | None" = None, **_: bool) -> None:
        """With an owner, it is what `Stream.from_external` makes."""
        self.ptr, self.device_id = (owner.ptr, -1) if owner else (stand_in.create_stream(), 0)

    def __del__(self) -> None:
        if self.device_id >= 0:
            stand_in.destroy_stream(self.ptr)


def current_device() -> int:
    return 0


class Memory:
    def __init__(self, address: int, free: Callable[[int, int], None]) -> None:
        self.ptr, self.free = address, free

    def __del__(self) -> None:
        self.free(self.ptr, 0)


@pytest.fixture
def cuda(monkeypatch: pytest.MonkeyPatch) -> Iterator[SimpleNamespace]:
    cuda = SimpleNamespace(
        Stream=Stream,
        stream=SimpleNamespace(_BaseStream=BaseStream),
        runtime=SimpleNamespace(getDevice=current_device),
        current=SimpleNamespace(ptr=0),
        get_current_stream=lambda: cuda.current,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        set_allocator=lambda function: setattr(cuda, "alloc", function),
        PythonFunctionAllocator=lambda allocate, free: SimpleNamespace(
            malloc=lambda size: Memory(allocate(size, 0), free)
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    stowage.use_cupy(SETTINGS)
    yield cuda
    cuda.current = None
    stowage.trim("cuda")
    stand_in.assert_all_given_back()


def test_the_limit_raises_and_the_next_request_works(cuda: SimpleNamespace) -> None:
    kept = cuda.alloc(LARGE)
    with pytest.raises(OutOfMemoryError) as raised:
        cuda.alloc(LARGE)
    assert "limit" in str(raised.value.__cause__)
    del kept
    assert cuda.alloc(LARGE).ptr


def test_memory_belongs_to_the_current_stream(cuda: SimpleNamespace) -> None:
    first = cuda.current = Stream()
    stand_in.stall_while_writing(first.ptr, cuda.alloc(LARGE).ptr)
    assert cuda.alloc(LARGE).ptr
    cuda.current = SimpleNamespace(ptr=0)
    with pytest.raises(OutOfMemoryError):
        cuda.alloc(LARGE)
    stand_in.resume(first.ptr)
    assert cuda.alloc(LARGE).ptr


def test_memory_waits_for_a_stream_that_never_allocated(cuda: SimpleNamespace) -> None:
    cuda.current, reader = Stream(), Stream()
    array = cuda.alloc(LARGE)
    stand_in.stall_while_writing(reader.ptr, array.ptr)
    del array
    cuda.current = SimpleNamespace(ptr=0)
    with pytest.raises(OutOfMemoryError):
        cuda.alloc(LARGE)
    stand_in.resume(reader.ptr)
    assert cuda.alloc(LARGE).ptr


def test_an_external_stream_may_be_destroyed_without_a_word(cuda: SimpleNamespace) -> None:
    for _ in range(2):
        cuda.current = SimpleNamespace(ptr=stand_in.create_stream())
        assert cuda.alloc(LARGE).ptr
        stand_in.destroy_stream(cuda.current.ptr)


def test_a_collected_stream_is_retired_before_its_handle_is_reused(cuda: SimpleNamespace) -> None:
    handles = set()
    for _ in range(4):
        cuda.current = Stream()
        handles.add(cuda.current.ptr)
        outlives_its_stream = cuda.alloc(LARGE)
        cuda.current = None
        del outlives_its_stream
    assert len(handles) == 1


def test_a_borrowed_stream_is_retired_when_cupy_lets_go_of_it(cuda: SimpleNamespace) -> None:
    handles = set()
    for _ in range(2):
        owner = SimpleNamespace(ptr=stand_in.create_stream())
        cuda.current = Stream(owner)
        assert cuda.alloc(LARGE).ptr
        cuda.current = None
        stand_in.destroy_stream(owner.ptr)
        handles.add(owner.ptr)
    assert len(handles) == 1


def test_arrays_are_aligned_as_in_cupys_pool(cuda: SimpleNamespace) -> None:
    assert all(array.ptr % 512 == 0 for array in [cuda.alloc(size) for size in range(1, 2000, 99)])


def test_garbage_is_collected_before_a_request_fails(cuda: SimpleNamespace) -> None:
    gc.disable()
    try:
        cycle = cuda.alloc(LARGE)
        cycle.itself = cycle
        del cycle
        assert cuda.alloc(LARGE).ptr
    finally:
        gc.enable()


def test_a_graph_keeps_its_scratch_memory_until_it_has_gone_and_run(cuda: SimpleNamespace) -> None:
    stream, other = Stream(), Stream()
    cuda.current = stream
    stream.begin_capture()
    scratch = cuda.alloc(4 * MIB)
    fill = c_void_p(scratch.ptr), 1, c_size_t(4 * MIB), c_void_p(stream.ptr)
    assert driver.cuMemsetD8Async(*fill) == 0
    del scratch
    graph = stream.end_capture()
    assert isinstance(graph, Graph) and graph.graphExec
    with pytest.raises(OutOfMemoryError):
        cuda.alloc(LARGE)
    # The stand-in counts a violation if the memory goes back while this launch is still queued.
    graph.launch(other)
    del graph
    assert cuda.alloc(LARGE).ptr


def test_a_graph_keeps_what_a_stream_that_joined_it_allocated(cuda: SimpleNamespace) -> None:
    first, cuda.current = Stream(), Stream()
    first.begin_capture()
    # The stand-in's captures cannot fork, so this one is of the driver alone.
    joined = c_void_p(cuda.current.ptr)
    assert driver.cuStreamBeginCapture_v2(joined, 2) == 0
    assert cuda.alloc(4 * MIB).ptr
    assert driver.cuStreamEndCapture(joined, byref(c_void_p())) == 0
    graph = first.end_capture()
    with pytest.raises(OutOfMemoryError):
        cuda.alloc(LARGE)
    del graph
    assert cuda.alloc(LARGE).ptr


def test_threads_default_streams_do_not_share_pending_memory(cuda: SimpleNamespace) -> None:
    cuda.current, busy = SimpleNamespace(ptr=2), Stream()
    array = cuda.alloc(LARGE)
    stand_in.stall_while_writing(busy.ptr, array.ptr)
    del array
    assert cuda.alloc(LARGE).ptr
    with ThreadPoolExecutor() as threads, pytest.raises(OutOfMemoryError):
        threads.submit(cuda.alloc, LARGE).result()
    stand_in.resume(busy.ptr)


def test_a_graph_of_the_threads_default_stream_keeps_its_memory(cuda: SimpleNamespace) -> None:
    real, stream = Stream(), Stream(SimpleNamespace(ptr=2))
    stream.played_by, cuda.current = real.ptr, stream
    stream.begin_capture()
    assert cuda.alloc(4 * MIB).ptr
    graph = stream.end_capture()
    with pytest.raises(OutOfMemoryError):
        cuda.alloc(LARGE)
    del graph
    assert cuda.alloc(LARGE).ptr


def test_the_null_stream_allocates_while_a_blocking_one_is_captured(cuda: SimpleNamespace) -> None:
    handle = c_void_p()
    stand_in.make_current(0)
    assert driver.cuStreamCreate(byref(handle), 0) == 0
    stream = Stream(SimpleNamespace(ptr=handle.value))
    cuda.current = Stream(SimpleNamespace(ptr=0))
    stream.begin_capture()
    try:
        assert cuda.alloc(MIB).ptr
    finally:
        stream.end_capture()
    del stream
    assert driver.cuStreamDestroy_v2(handle) == 0


def test_a_capture_that_does_not_begin_leaves_no_pool_open(cuda: SimpleNamespace) -> None:
    stream = cuda.current = Stream()
    driver.stand_in_fail(b"cuStreamBeginCapture_v2", 900, c_size_t(0), c_size_t(1))
    with pytest.raises(RuntimeError, match="did not begin"):
        stream.begin_capture()
    kept = cuda.alloc(MIB)
    assert kept.ptr and stowage.stats("cuda").live_bytes == MIB


@pytest.fixture
def model(cuda: SimpleNamespace) -> Iterator[stowage.Budget]:
    budget = stowage.Budget("cuda", "model", 8 * MIB, can_sleep=True)
    yield budget
    gc.collect()
    budget.close()


def test_a_peer_reaches_mapped_memory(cuda: SimpleNamespace, model: stowage.Budget) -> None:
    with model:
        array = cuda.alloc(MIB)
    stream = stand_in.create_stream(1)
    assert driver.cuMemsetD8Async(c_void_p(array.ptr), 1, c_size_t(MIB), c_void_p(stream)) == 0
    assert driver.cuStreamSynchronize(c_void_p(stream)) == 0
    stand_in.destroy_stream(stream)
    stand_in.make_current(0)


def test_a_budget_is_of_the_current_device(cuda: SimpleNamespace) -> None:
    cuda.runtime.getDevice = lambda: 1
    budget = stowage.Budget("cuda", "model", 8 * MIB)
    address = budget.allocate(MIB)
    assert driver.stand_in_used_bytes(0) == 0 < driver.stand_in_used_bytes(1)
    budget.free(address)
    budget.close()


def test_the_workspace_of_an_fft_plan_never_sleeps(
    cuda: SimpleNamespace, model: stowage.Budget
) -> None:
    # The real allocator is compiled, so the frame that asks is that of the planner itself.
    planner = FunctionType(
        cuda.alloc.__code__.replace(co_name="_get_cufft_plan_nd"),
        globals(),
        closure=cuda.alloc.__closure__,
    )
    with model:
        kept = planner(2 * MIB), cuda.alloc(MIB)
    assert model.stats().live_bytes == MIB and kept[0].ptr


def test_an_array_is_refused_that_would_sleep_with_anothers_graph(
    cuda: SimpleNamespace, model: stowage.Budget
) -> None:
    stream = cuda.current = Stream()
    with model:
        stream.begin_capture()
        assert cuda.alloc(MIB).ptr
    with pytest.raises(stowage.StowageError, match="budget in which the capture began"):
        cuda.alloc(MIB)
    stream.end_capture()
    assert cuda.alloc(MIB).ptr
