"""CuPy's allocator."""

import contextlib
import functools
import gc
import sys
import threading
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_void_p
from typing import Any

from ._budget import entered_budget, no_budget, open_budgets
from ._library import (
    DEVICE_LOST,
    OutOfMemoryError,
    StowageError,
    allocate,
    c,
    check,
    configure,
    device,
    devices_in_use,
    retire_stream,
    stats,
)

# That of CuPy's own pool. Textures need it.
_ALIGNMENT = 512
# The null, legacy and per-thread streams, which are never destroyed.
_PER_THREAD_STREAM = _LAST_DEFAULT_STREAM = 2
# These make the FFT plans, each with a workspace, that CuPy keeps for all arrays to use.
_FFT_PLANNERS = {"_exec_fft", "_get_cufft_plan_nd"}

c.stowage_graph_pool_begin.argtypes = [c_void_p, c_void_p, c_void_p]
c.stowage_graph_pool_end.argtypes = [c_void_p, c_void_p, POINTER(c_void_p)]
c.stowage_graph_pool_release.argtypes = [c_void_p]
c.stowage_adaptor_open_to_peers.argtypes = [c_void_p]
c.stowage_adaptor_budget_can_sleep.argtypes = [c_void_p]
c.stowage_adaptor_budget_can_sleep.restype = c_bool
c.stowage_adaptor_track_all_work.argtypes = [c_void_p]

# The device of each stream that is being captured.
_captures: dict[int, int] = {}
# For those of them whose graph will sleep, the id of its budget.
_sleeping_captures: dict[int, int] = {}
# The streams that have joined one of those captures, and have allocated there.
_joined: set[int] = set()
_of_thread = threading.local()


@functools.cache
def _device(ordinal: int) -> c_void_p:
    handle = device("cuda", ordinal)
    check(c.stowage_adaptor_track_all_work(handle))
    # CuPy turns peer access on without a word, and that does not cover mapped memory.
    check(c.stowage_adaptor_open_to_peers(handle))
    return handle


def use_cupy(settings: str = "") -> None:
    """Allocates every later CuPy array from Stowage, on the current stream."""
    import cupy

    configure("cuda", settings)

    def malloc(size: int, ordinal: int) -> int:
        request = _device(ordinal), size, _owner(ordinal), _ALIGNMENT
        with contextlib.suppress(OutOfMemoryError):
            return allocate(*request)
        # Arrays in reference cycles may be all that is in the way.
        gc.collect()
        try:
            return allocate(*request)
        except OutOfMemoryError as report:
            now = stats("cuda", ordinal)
            error = cupy.cuda.memory.OutOfMemoryError(size, now.held_bytes, now.limit_bytes)
            raise error from report

    _retire_before_destroying(cupy.cuda.Stream)
    _give_graphs_pools(cupy.cuda.stream._BaseStream, cupy.cuda.runtime.getDevice)
    cupy.cuda.set_allocator(
        cupy.cuda.PythonFunctionAllocator(_safe_from_sleep(malloc), _free).malloc
    )


def _handle(stream: Any, ordinal: int) -> int:  # noqa: ANN401
    """What Stowage knows a stream by."""
    if stream.ptr != _PER_THREAD_STREAM:
        return int(stream.ptr)
    import cupy

    # That handle names another stream on each thread, so an idle one stands in for it.
    own = vars(_of_thread).setdefault("streams", {})
    if ordinal not in own:
        own[ordinal] = cupy.cuda.Stream(non_blocking=True)
    return int(own[ordinal].ptr)


def _owner(ordinal: int) -> int:
    """The stream that a new array's memory belongs to."""
    import cupy

    stream = cupy.cuda.get_current_stream()
    handle = _handle(stream, ordinal)
    # The legacy stream joins no capture, and asking it during one may raise.
    may_join = stream.ptr > _LAST_DEFAULT_STREAM
    if _captures and may_join and handle not in _captures and stream.is_capturing():
        # In no budget, since nothing tells whose graph it has joined.
        with no_budget():
            check(c.stowage_graph_pool_begin(_device(ordinal), handle, None))
        _captures[handle] = ordinal
        _joined.add(handle)
    return handle


def _safe_from_sleep(malloc: Callable[[int, int], int]) -> Callable[[int, int], int]:
    """Keeps what is not a budget's own out of its memory."""
    import cupy

    def malloc_safely(size: int, ordinal: int) -> int:
        if not open_budgets:
            return malloc(size, ordinal)
        owner = _sleeping_captures.get(_handle(cupy.cuda.get_current_stream(), ordinal))
        if owner and owner != entered_budget(_device(ordinal)):
            raise StowageError(
                "this array would sleep with the budget in which the capture began; allocate it "
                "inside that budget, or before the capture"
            )
        is_for_plan = sys._getframe(1).f_code.co_name in _FFT_PLANNERS
        with no_budget() if is_for_plan else contextlib.nullcontext():
            return malloc(size, ordinal)

    return malloc_safely


def _free(address: int, ordinal: int) -> None:
    status = c.stowage_free(_device(ordinal), address)
    # At exit, the driver may shut down before the last frees.
    if status != DEVICE_LOST:
        check(status)


@functools.cache
def _retire_before_destroying(stream_class: Any) -> None:  # noqa: ANN401
    """CuPy destroys a stream when it is collected, and has no hook that runs before that."""
    destroy, is_finalizing = stream_class.__del__, sys.is_finalizing

    def retire_and_destroy(stream: Any) -> None:  # noqa: ANN401
        if is_finalizing():
            return
        # One from `Stream.from_external` has no device, and its owner may destroy it next.
        if getattr(stream, "ptr", 0) > _LAST_DEFAULT_STREAM and stream.ptr not in _captures:
            for backend, ordinal in devices_in_use():
                if backend == "cuda":
                    retire_stream(stream.ptr, ordinal)
        destroy(stream)

    stream_class.__del__ = retire_and_destroy


@functools.cache
def _give_graphs_pools(stream_class: Any, current_device: Callable[[], int]) -> None:  # noqa: ANN401
    """What is allocated during a capture comes from a pool that lasts as long as the graph."""
    begin, end = stream_class.begin_capture, stream_class.end_capture

    # Any graph that is still being captured may be the one that these streams have joined.
    pools_of_joined: list[_GraphPool] = []

    def close_pools(stream: int) -> list[_GraphPool]:
        _sleeping_captures.pop(stream, None)
        while _joined:
            pools_of_joined.append(_GraphPool(other := _joined.pop(), _captures.pop(other)))
        pools = [_GraphPool(stream, _captures.pop(stream)), *pools_of_joined]
        if not _captures:
            pools_of_joined.clear()
        return pools

    def place(stream: Any) -> tuple[int, int]:  # noqa: ANN401
        ordinal = stream.device_id if stream.device_id >= 0 else current_device()
        return _handle(stream, ordinal), ordinal

    @functools.wraps(begin)
    def begin_capture(stream: Any, *args: object, **kwargs: object) -> None:  # noqa: ANN401
        handle, ordinal = place(stream)
        # CuPy has its own errors for these.
        if stream.ptr < _PER_THREAD_STREAM or handle in _captures:
            begin(stream, *args, **kwargs)
            return
        check(c.stowage_graph_pool_begin(_device(ordinal), handle, None))
        _captures[handle] = ordinal
        if c.stowage_adaptor_budget_can_sleep(_device(ordinal)):
            _sleeping_captures[handle] = entered_budget(_device(ordinal))
        try:
            begin(stream, *args, **kwargs)
        except BaseException:
            close_pools(handle)
            raise

    @functools.wraps(end)
    def end_capture(stream: Any) -> object:  # noqa: ANN401
        handle, _ = place(stream)
        if handle not in _captures or handle in _joined:
            return end(stream)
        try:
            graph = end(stream)
        finally:
            pools = close_pools(handle)
        return _with_pools(graph, pools)

    stream_class.begin_capture, stream_class.end_capture = begin_capture, end_capture


class _GraphPool:
    """Ends a capture's allocations, and keeps their memory until it is collected."""

    def __init__(self, stream: int, ordinal: int) -> None:
        handle = c_void_p()
        check(c.stowage_graph_pool_end(_device(ordinal), stream, byref(handle)))
        weakref.finalize(self, c.stowage_graph_pool_release, handle).atexit = False


def _with_pools(graph: Any, pools: list[_GraphPool]) -> object:  # noqa: ANN401
    """A graph takes no attribute and no weak reference, so an empty one stands in front of it."""

    def launch(*args: object, **kwargs: object) -> object:
        return graph.launch(*args, **kwargs)

    # The method may outlive the front, so it is what keeps the pools.
    vars(launch)["pools"] = pools
    front_class = _front_class(graph.__class__)
    front = front_class.__new__(front_class)
    front.parts = graph, launch
    return front


@functools.cache
def _front_class(graph_class: Any) -> Any:  # noqa: ANN401
    def get(front: object, name: str) -> object:
        graph, launch = object.__getattribute__(front, "parts")
        return launch if name == "launch" else getattr(graph, name)

    return type(graph_class.__name__, (graph_class,), {"__getattribute__": get})
