"""What the adaptor assumes of the real CuPy, as far as that goes without NVIDIA's driver."""

from types import SimpleNamespace

import cupy
from stand_in import driver

import stowage
from stowage._cupy import _FFT_PLANNERS, _with_pools


def test_it_installs_itself_and_starts_nothing() -> None:
    before = cupy.cuda.Stream.begin_capture, driver.stand_in_calls(b"cuInit")
    stowage.use_cupy("limit=1GiB")
    assert isinstance(cupy.cuda.get_allocator().__self__, cupy.cuda.PythonFunctionAllocator)
    assert cupy.cuda.ExternalStream.begin_capture.__wrapped__ is before[0]
    assert driver.stand_in_calls(b"cuInit") == before[1]


def test_a_borrowed_stream_has_the_finalizer_that_is_wrapped() -> None:
    stream = cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, 0x1000)))
    assert (type(stream), stream.ptr) == (cupy.cuda.Stream, 0x1000)


def test_a_graph_with_its_pool_is_still_a_graph() -> None:
    graph = _with_pools(cupy.cuda.Graph.__new__(cupy.cuda.Graph), [])
    assert isinstance(graph, cupy.cuda.Graph) and graph.graphExec == 0


def test_the_functions_that_make_fft_plans_have_the_names_that_are_looked_for() -> None:
    functions = [one for one in vars(cupy.fft._fft).values() if hasattr(one, "__code__")]
    planners = {one.__name__ for one in functions if "get_plan_cache" in one.__code__.co_names}
    assert planners == _FFT_PLANNERS
