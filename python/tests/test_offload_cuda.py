"""`stowage.offload` and pinned memory on the stand-in. Its kernels do nothing, so layers copy."""

import gc
from collections.abc import Iterator
from ctypes import c_uint64, c_void_p

import pytest
import torch
from stand_in import MIB, driver
from torch import nn

import stowage

LAYERS, WIDTH, LIMIT, PINNED_LIMIT = 9, MIB, 32 * MIB, 3800 * MIB
stowage.use_torch_cuda(f"pool=auto,limit={LIMIT}B,pinned_limit={PINNED_LIMIT}B,retry_timeout=20ms")
for counter in ("pinned_bytes", "uploaded_bytes", "tick"):
    getattr(driver, f"stand_in_{counter}").restype = c_uint64


@pytest.fixture(autouse=True)
def _leaves_nothing() -> Iterator[None]:
    yield
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch._C._host_emptyCache()
    assert driver.stand_in_violations() == 0
    assert driver.stand_in_used_bytes(0) == 0
    # PyTorch 2.13 never frees the pinned block that the last test makes in a capture.
    assert driver.stand_in_pinned_bytes() <= (4096 if torch.__version__ < "2.14" else 0)


class Layer(nn.Module):
    def __init__(self, value: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((2, WIDTH // 2), float(value)))
        self.register_buffer("count", torch.zeros(1))

    def forward(self, output: torch.Tensor) -> None:
        output[:1].copy_(self.weight[0, :1])
        output[1:].copy_(self.weight[1, -1:])


class Model(nn.Module):
    """It has 36 MiB of weights."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(value) for value in range(1, LAYERS + 1))

    @torch.no_grad()
    def forward(self, output: torch.Tensor) -> None:
        for layer, row in zip(self.layers, output, strict=True):
            layer(row)


def check(output: torch.Tensor) -> None:
    torch.cuda.synchronize()
    assert output.tolist() == [[value] * 2 for value in range(1, LAYERS + 1)]
    output.copy_(torch.zeros(LAYERS, 2))


def warm() -> tuple[Model, stowage.Offloaded, torch.Tensor]:
    model = Model()
    offloaded = stowage.offload(model, "cuda")
    output = torch.empty(LAYERS, 2, device="cuda")
    for _ in range(3):
        model(output)
        check(output)
    return model, offloaded, output


def stall(stream: torch.cuda.Stream, is_stalled: bool) -> None:
    driver.stand_in_stall(c_void_p(stream.cuda_stream), is_stalled)


def mapping_calls() -> list[int]:
    return [driver.stand_in_calls(name) for name in (b"cuMemMap", b"cuMemUnmap", b"cuMemCreate")]


@pytest.mark.parametrize("is_default_stream", [True, False])
def test_steady_passes_on_a_stalled_stream_neither_wait_nor_map(is_default_stream: bool) -> None:
    model, offloaded, output = warm()
    assert all(tensor.is_cuda for tensor in (*model.parameters(), *model.buffers()))
    assert offloaded.stats().pinned_bytes == driver.stand_in_pinned_bytes() == 36 * MIB
    with torch.cuda.stream(None if is_default_stream else torch.cuda.Stream()):
        stall(torch.cuda.current_stream(), True)
        before, uploaded = (
            (mapping_calls(), driver.stand_in_tick()),
            offloaded.stats().uploaded_bytes,
        )
        for _ in range(3):
            model(output)
        assert (mapping_calls(), driver.stand_in_tick()) == before
        stall(torch.cuda.current_stream(), False)
    check(output)
    assert offloaded.stats().uploaded_bytes - uploaded == 3 * 16 * MIB


def test_a_graph_covers_a_pass_and_the_weights_give_way_again_after_it() -> None:
    model, _, output = warm()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(output)
        # The weights have filled the room, and cannot give way now.
        scratch = [torch.empty(MIB, dtype=torch.uint8, device="cuda") for _ in range(3)]
    del scratch
    for is_stalled in (False, True):
        before = driver.stand_in_uploaded_bytes()
        stall(torch.cuda.current_stream(), is_stalled)
        graph.replay()
        graph.replay()
        stall(torch.cuda.current_stream(), False)
        torch.cuda.synchronize()
        assert driver.stand_in_uploaded_bytes() - before == 2 * 20 * MIB
        check(output)
        model(output)
        check(output)
    with pytest.raises(torch.OutOfMemoryError, match="weights: .* resident, of 36 MiB"):
        torch.empty(20 * MIB, dtype=torch.uint8, device="cuda")
    del graph
    large = torch.empty(20 * MIB, dtype=torch.uint8, device="cuda")
    model(output)
    check(output)
    del large


def test_the_host_reads_weights_with_no_upload_and_gets_them_back() -> None:
    model, offloaded, _ = warm()
    uploaded, state = offloaded.stats().uploaded_bytes, model.state_dict()
    assert model.layers[4].weight.cpu().unique().tolist() == [5]
    assert offloaded.stats().uploaded_bytes == uploaded
    offloaded.restore()
    assert not any(tensor.is_cuda for tensor in (*model.parameters(), *model.buffers()))
    assert torch.equal(model.layers[4].weight, state["layers.4.weight"])
    del model, offloaded
    gc.collect()
    assert state["layers.8.weight"].unique().tolist() == [9]


def test_pinned_tensors_take_their_own_size_and_keep_to_the_limit() -> None:
    size = 259 * MIB // 2
    tensors = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for _ in range(28)]
    ratio = driver.stand_in_pinned_bytes() / (28 * size)
    print(f"28 pinned tensors of 129.5 MiB take {ratio:.4f} times their bytes")
    assert 1 <= ratio <= 1.02 and tensors[0].is_pinned() and tensors[0].data_ptr() % 4096 == 0
    assert torch.cuda.host_memory_stats()["active_bytes.current"] == 28 * size
    tensors.append(torch.empty(150 * MIB, dtype=torch.uint8, pin_memory=True))
    with pytest.raises(torch.OutOfMemoryError, match="out of pinned memory"):
        torch.empty(size, dtype=torch.uint8, pin_memory=True)

    model, offloaded, _ = warm()
    assert 0 < offloaded.stats().pinned_bytes < 24 * MIB
    assert driver.stand_in_pinned_bytes() <= PINNED_LIMIT


def test_a_pinned_block_is_not_reused_under_its_copy() -> None:
    stream, target = torch.cuda.Stream(), torch.empty(1024, device="cuda")
    source = torch.ones(2048).pin_memory()
    address = source.data_ptr()
    stall(stream, True)
    with torch.cuda.stream(stream):
        target.copy_(source[1024:], non_blocking=True)
    del source
    others = [torch.zeros(2048).pin_memory() for _ in range(4)]
    stall(stream, False)
    stream.synchronize()
    assert target.tolist() == [1] * 1024
    others += [torch.zeros(2048).pin_memory() for _ in range(4)]
    assert address in [other.data_ptr() for other in others[4:]]


def test_a_graph_keeps_the_pinned_tensors_that_were_made_in_it() -> None:
    graph, target = torch.cuda.CUDAGraph(), torch.empty(1024, device="cuda")
    with torch.cuda.graph(graph):
        target.copy_(torch.ones(1024).pin_memory(), non_blocking=True)
    others = [torch.zeros(1024).pin_memory() for _ in range(4)]
    graph.replay()
    assert target.tolist() == [1] * 1024
    del others
