"""The jobs that were first run when the rules of `stowage explain` were finished.

Move one to `studied.py` before changing a rule for its sake, and write another in its place.
"""

import contextlib
from collections import deque

import torch
from job import DEVICE_MIB, MIB, Jobs, Run, capturing, empty
from models import network, offloaded

import stowage

JOBS = Jobs()


@JOBS.add("leak")
def evaluation_forgets_no_grad(run: Run) -> None:
    model, scores = network(256, 2), []
    for _ in run.steps(40):
        with torch.set_grad_enabled(not run.tries("free_growth")):
            batch = torch.empty(4096, 256, device="cuda")
            scores.append(model(batch).mean())


@JOBS.add("leak", recording="run")
def one_request_in_three_is_never_released(run: Run) -> None:
    _weights, active, lost = empty(150), deque[object](), []
    for request in run.steps(240):
        active.append(empty(7))
        empty(20)
        if len(active) > 4:
            oldest = active.popleft()
            if request % 3 == 0 and not run.tries("free_growth"):
                lost.append(oldest)


@JOBS.add("leak", "pool=paged", limited_by="stowage")
def a_cache_without_bounds_meets_stowages_limit(run: Run) -> None:
    stowage.set_limit("cuda", run.limit_mib(300) * MIB)
    _weights, cache = empty(90), {}
    for key in run.steps(70):
        _tokens = empty(5)
        cache[0 if run.tries("free_growth") else key] = empty(9)


@JOBS.add("fragmentation")
def adapters_settle_where_the_checkpoint_was(run: Run) -> None:
    shards = [empty(110) for _ in range(4)]
    adapters = []
    while shards:
        shards.pop()
        adapters.append(empty(56))
    for _ in run.steps(3):
        empty(130)


@JOBS.add("fragmentation", recording="run")
def statistics_settle_in_the_buffers_of_two_phases(run: Run) -> None:
    _weights, encoded, decoded = empty(70), empty(130), empty(170)
    del encoded
    _means = empty(9)
    _latents = empty(115)
    del decoded
    _variances = empty(24)
    del _latents
    for _ in run.steps(2):
        empty(230)


@JOBS.add("too_much_live")
def a_long_prompt_follows_short_ones(run: Run) -> None:
    model = network(256, 3)
    for step in run.steps(7):
        rows = 60_000 if step == 5 else 2000
        model(torch.empty(rows, 256, device="cuda"))


@JOBS.add("too_much_live", "expandable_segments:True")
def a_cache_is_concatenated_until_it_is_too_long(run: Run) -> None:
    _weights, cache = empty(100), empty(60)
    for step in run.steps(30):
        _keys = empty(3)
        cache = empty(80 + 20 * step)
    del cache


@JOBS.add("too_much_live", growth=[])
def three_models_are_loaded_side_by_side(run: Run) -> None:
    load = offloaded if run.tries("offload") else network
    _models = [load(1024, 6) for _ in range(3)]


@JOBS.add("private_pools", recording="run")
def a_decode_graph_starves_the_prefill(run: Run) -> None:
    _weights, graph = empty(160), torch.cuda.CUDAGraph()
    with capturing(graph):
        hidden = empty(70).zero_()
        empty(110).zero_()
        del hidden
    if run.tries("release_pools"):
        del graph
    for step in run.steps(6):
        _prompt = empty(8)
        empty(220 if step == 4 else 60)


@JOBS.add("private_pools")
def two_pools_each_keep_their_peak(run: Run) -> None:
    _weights, pools = empty(60), [torch.cuda.MemPool() for _ in range(2)]
    for pool, mib in zip(pools, (240, 260), strict=True):
        with contextlib.ExitStack() as scope:
            if not run.tries("release_pools"):
                scope.enter_context(torch.cuda.use_mem_pool(pool))
            empty(mib)


@JOBS.add("pending_streams")
def a_prefetcher_keeps_its_staging_buffers(run: Run) -> None:
    copies = torch.cuda.current_stream() if run.tries("one_stream") else torch.cuda.Stream()
    _weights = empty(120)
    with torch.cuda.stream(copies):
        empty(250)
        _batches = [empty(10) for _ in range(3)]
    for _ in run.steps(4):
        empty(180)


@JOBS.add("another_process", "pool=paged")
def a_neighbour_takes_what_stowage_gave_back(run: Run) -> None:
    _weights = empty(130)
    empty(330)
    torch.cuda.empty_cache()
    run.neighbour_takes(200)
    empty(260)


@JOBS.add("too_much_live", survived=True, must_go_bytes=None)
def a_server_refuses_one_request_and_goes_on(run: Run) -> None:
    _weights = empty(220)
    for request in run.steps(16):
        _tokens = empty(4)
        with contextlib.suppress(torch.OutOfMemoryError):
            empty(350 if request == 9 else 70)


@JOBS.add("too_much_live")
def the_retry_after_emptying_the_cache_fails_too(run: Run) -> None:
    _weights, _cache = empty(240), empty(160)
    try:
        empty(140)
    except torch.OutOfMemoryError:
        torch.cuda.empty_cache()
        empty(140)


@JOBS.add("fragmentation", recording="run", limited_by="pytorch")
def a_fraction_makes_a_pinned_segment_matter(run: Run) -> None:
    torch.cuda.set_per_process_memory_fraction(run.limit_mib(300) / DEVICE_MIB)
    empty(190)
    _bias = empty(6)
    empty(210)
