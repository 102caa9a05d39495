"""The adaptor on the stand-in driver. CuPy needs a real one, so this plays the parts it uses."""

import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import pytest
import stand_in
from stand_in import LARGE, SETTINGS

import stowage


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        super().__init__(size, total, limit)


class Stream:
    def __init__(self) -> None:
        self.ptr, self.device_id = stand_in.create_stream(), 0

    def __del__(self) -> None:
        stand_in.destroy_stream(self.ptr)


class Memory:
    def __init__(self, address: int, free: Callable[[int, int], None]) -> None:
        self.ptr, self.free = address, free

    def __del__(self) -> None:
        self.free(self.ptr, 0)


@pytest.fixture
def cuda(monkeypatch: pytest.MonkeyPatch) -> Iterator[SimpleNamespace]:
    cuda = SimpleNamespace(
        Stream=Stream,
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


def test_a_collected_stream_is_retired_before_its_handle_is_reused(cuda: SimpleNamespace) -> None:
    handles = set()
    for _ in range(4):
        cuda.current = Stream()
        handles.add(cuda.current.ptr)
        outlives_its_stream = cuda.alloc(LARGE)
        cuda.current = None
        del outlives_its_stream
    assert len(handles) == 1
