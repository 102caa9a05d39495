"""The jobs that were at hand while the rules of `stowage explain` were written."""

import contextlib

import torch
from job import DEVICE_MIB, MIB, Jobs, Run, capturing, empty
from models import Dense, network, offloaded, train

import stowage

JOBS = Jobs()


def perceptron(width: int, layers: int) -> object:
    parts = [(Dense(width, width), torch.nn.GELU()) for _ in range(layers)]
    return torch.nn.Sequential(*(module for pair in parts for module in pair))


@JOBS.add("leak")
def outputs_are_kept(run: Run) -> None:
    _weights, history = empty(100), []
    for _ in run.steps(200):
        scratch = empty(30)
        history.append(empty(11))
        del scratch
        if run.tries("free_growth"):
            history.clear()


@JOBS.add("leak", "pool=bfc")
def outputs_are_kept_on_bfc(run: Run) -> None:
    outputs_are_kept(run)


@JOBS.add("leak")
def losses_keep_their_graphs(run: Run) -> None:
    model, losses = perceptron(1024, 3), []
    for _ in run.steps(100):
        batch = torch.empty(512, 1024, device="cuda")
        loss = (model(batch) * 2).sum()  # type: ignore[operator]
        losses.append(loss.detach() if run.tries("free_growth") else loss)


def pin_segments(count: int, mib: int, pin_mib: int) -> list[object]:
    """Leaves `count` segments of `mib`, each with a little that is live at its start."""
    large, pins = [empty(mib) for _ in range(count)], []
    while large:
        large.pop()
        pins.append(empty(mib - pin_mib))
        pins.append(empty(pin_mib))
    return pins[1::2]


@JOBS.add("fragmentation")
def small_tensors_pin_segments(run: Run) -> None:
    _pins = pin_segments(7, 64, 4)
    empty(200)


@JOBS.add("fragmentation")
def a_table_pins_the_loaders_buffer(run: Run) -> None:
    empty(300)
    _table = empty(8)
    for _ in run.steps(5):
        empty(340)


@JOBS.add("fragmentation")
def sequences_get_longer(run: Run) -> None:
    _weights, previous = empty(60), None
    for step in run.steps(40):
        scores = empty(100 + 12 * step)
        del scores
        previous = empty(16)
        empty(40)
    del previous


@JOBS.add("too_much_live")
def one_request_is_too_large(run: Run) -> None:
    _weights = empty(200)
    for step in run.steps(8):
        _inputs = empty(10)
        empty(400 if step == 6 else 100)


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, mib: int) -> None:
        super().__init__()
        stored = empty(mib / 2)
        self.weight = empty(mib)
        del stored

    def forward(self, saved: list[object]) -> None:
        _scores = empty(12)
        saved.append(empty(24))


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layers: int, mib: int) -> None:
        super().__init__()
        self.embedding = empty(30)
        self.layers = [Layer(mib) for _ in range(layers)]

    def forward(self) -> None:
        saved = [empty(2)]
        for layer in self.layers:
            layer.forward(saved)


@JOBS.add("too_much_live", growth=[])
def one_forward_pass_is_too_deep(run: Run) -> None:
    Model(24, 4).forward()


@JOBS.add("too_much_live", growth=[])
def the_weights_do_not_fit(run: Run) -> None:
    # Each has about 1,000 MiB of weights.
    _model = offloaded(1024, 31) if run.tries("offload") else Model(24, 40)


@JOBS.add("private_pools")
def a_graph_keeps_its_scratch(run: Run) -> None:
    _weights, graph = empty(100), torch.cuda.CUDAGraph()
    with capturing(graph):
        empty(250).zero_()
    if run.tries("release_pools"):
        del graph
    empty(200)


@JOBS.add("private_pools")
def weights_are_repacked_in_a_pool(run: Run) -> None:
    pool = torch.cuda.MemPool()
    with contextlib.nullcontext() if run.tries("release_pools") else torch.cuda.use_mem_pool(pool):
        weights = [empty(20) for _ in range(20)]
        for layer in run.steps(20):
            weights[layer] = empty(22)


@JOBS.add("private_pools")
def a_capture_begins_with_a_full_cache(run: Run) -> None:
    _weights, graph = empty(100), torch.cuda.CUDAGraph()
    empty(300)
    if run.tries("empty_cache"):
        torch.cuda.empty_cache()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            empty(200).zero_()
        finally:
            graph.capture_end()


@JOBS.add("pending_streams")
def a_side_stream_keeps_the_cache(run: Run) -> None:
    side = torch.cuda.current_stream() if run.tries("one_stream") else torch.cuda.Stream()
    with torch.cuda.stream(side):
        empty(360)
        _flag = empty(4)
    empty(240)


@JOBS.add("another_process", recording="run")
def a_neighbour_was_there_first(run: Run) -> None:
    run.neighbour_takes(300)
    _weights = empty(150)
    empty(120)


@JOBS.add("another_process")
def a_neighbour_arrives(run: Run) -> None:
    _weights = empty(100)
    for step in run.steps(6):
        empty(300)
        torch.cuda.empty_cache()
        if step == 3:
            run.neighbour_takes(250)


@JOBS.add("too_much_live", survived=True, must_go_bytes=None, peak_live_bytes=450 * MIB, steps=9)
def a_probe_fails_and_is_caught(run: Run) -> object:
    weights, kept = empty(100), []
    with contextlib.suppress(torch.OutOfMemoryError):
        empty(600)
    for _ in run.steps(10):
        scratch = empty(50)
        kept.append(empty(30))
        del scratch
        if run.tries("free_growth"):
            kept.clear()
    return weights, kept


@JOBS.add("too_much_live", "pool=paged", limited_by="stowage")
def stowages_limit_is_met(run: Run) -> None:
    stowage.set_limit("cuda", run.limit_mib(256) * MIB)
    _tensors = empty(200), empty(100)


@JOBS.add("too_much_live", recording="run", limited_by="pytorch")
def the_fraction_is_met(run: Run) -> None:
    torch.cuda.set_per_process_memory_fraction(run.limit_mib(256) / DEVICE_MIB)
    _tensors = empty(200), empty(100)


@JOBS.add(None, recording="one entry", has_history=False, remedies=[])
def the_history_has_one_entry(run: Run) -> None:
    _weights, large = empty(20), empty(400)
    try:
        empty(300)
    finally:
        del large
        empty(1)


@JOBS.add("leak")
def a_hook_keeps_activations(run: Run) -> None:
    model, seen = network(512, 3), []

    def keep(_module: object, _inputs: object, output: torch.Tensor) -> None:
        if not run.tries("free_growth"):
            seen.append(output.detach().clone())

    model[1].up.register_forward_hook(keep)
    train(run, model, 1024, 80)


@JOBS.add("leak", "expandable_segments:True")
def a_server_never_forgets_a_session(run: Run) -> None:
    _weights, sessions = empty(180), {}
    for request in run.steps(300):
        prompt = empty(3 + request * 7 % 11)
        sessions[request] = empty(2 + request * 5 % 7)
        empty(25)
        del prompt
        if run.tries("free_growth"):
            del sessions[request]


@JOBS.add("fragmentation")
def every_other_block_is_evicted(run: Run) -> None:
    empty(440)
    blocks = [empty(44) for _ in range(10)]
    del blocks[::2]
    empty(150)


@JOBS.add("fragmentation", "pool=bfc")
def holes_are_left_in_bfc(run: Run) -> None:
    empty(420)
    blocks = [empty(60) for _ in range(7)]
    del blocks[1::2]
    empty(170)


@JOBS.add("too_much_live")
def the_optimizers_state_does_not_fit(run: Run) -> None:
    train(run, network(1024, 5), 64, 3)


@JOBS.add("private_pools")
def each_batch_size_has_a_graph(run: Run) -> None:
    _weights, graphs = empty(120), []
    for size in run.steps(6):
        graphs.append(torch.cuda.CUDAGraph())
        with capturing(graphs[-1]):
            empty(60 + 10 * size).zero_()
        if run.tries("release_pools"):
            graphs.clear()


@JOBS.add("private_pools", "pool=paged")
def a_pool_for_messages_lies_idle(run: Run) -> None:
    _weights, pool = empty(140), torch.cuda.MemPool()
    with contextlib.nullcontext() if run.tries("release_pools") else torch.cuda.use_mem_pool(pool):
        _buckets = [empty(50) for _ in range(5)]
        del _buckets[1:]
    empty(190)


@JOBS.add("pending_streams")
def each_stage_has_a_stream(run: Run) -> None:
    results = []
    for _ in run.steps(4):
        stream = torch.cuda.current_stream() if run.tries("one_stream") else torch.cuda.Stream()
        with torch.cuda.stream(stream):
            empty(150)
            results.append(empty(6))


@JOBS.add("another_process", recording="run")
def training_shares_the_device(run: Run) -> None:
    run.neighbour_takes(330)
    train(run, network(512, 4), 2048, 4)


# Its last failure is at a batch that was short of room only through fragmentation.
@JOBS.add("fragmentation", recording="run", survived=True, must_go_bytes=None)
def the_batch_is_halved_until_it_fits(run: Run) -> None:
    model, rows = network(512, 4), 1 << 16
    while True:
        with contextlib.suppress(torch.OutOfMemoryError):
            return train(run, model, rows, 5)
        rows //= 2


# Too much is live, but the pass fails before the file shows that. So the cause must not be proven.
@JOBS.add("fragmentation", "pool=bfc", limited_by="stowage", cause_is_proven=False)
def training_meets_stowages_limit(run: Run) -> None:
    stowage.set_limit("cuda", run.limit_mib(160) * MIB)
    train(run, network(512, 4), 4096, 3)


@JOBS.add("fragmentation", recording="run")
def the_warm_up_leaves_a_pinned_segment(run: Run) -> None:
    _weights = empty(80)
    empty(260)
    _counters = [empty(2) for _ in range(3)]
    for step in run.steps(12):
        _inputs = empty(12)
        empty(310 if step == 8 else 120)
