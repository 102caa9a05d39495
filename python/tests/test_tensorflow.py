"""The example device. A plugin is for the whole process, so each test has its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import stowage

MIB = 1 << 20


def round_trip_and_recover(bfc: bool) -> None:
    stowage.use_tensorflow("limit=64MiB", bfc=bfc)
    import tensorflow as tf

    with pytest.raises(stowage.StowageError, match="before importing"):
        stowage.use_tensorflow()

    def place(array: np.ndarray) -> tf.Tensor:
        with tf.device("/STOWAGE:0"):
            tensor = tf.constant(array)
        assert tensor.backing_device.endswith("STOWAGE:0")
        return tensor

    random = np.random.default_rng(0)
    arrays = [random.random((count, 1000), np.float32) for count in range(1, 11)]
    tensors = [place(array) for array in arrays]
    assert all(map(np.array_equal, arrays, (tensor.numpy() for tensor in tensors)))
    stats = stowage.stats("host")
    if bfc:
        assert 1 <= stats.allocations < 10
    else:
        assert (stats.allocations, stats.live_bytes) == (10, sum(array.nbytes for array in arrays))
    del tensors
    assert stowage.stats("host").live_buffers == (stats.live_buffers if bfc else 0)

    large = random.random(9 * MIB, np.float32)
    kept = place(large)
    with pytest.raises((tf.errors.InternalError, tf.errors.ResourceExhaustedError)):
        place(large)
    del kept
    assert np.array_equal(place(large).numpy(), large)
    assert stowage.stats("host").refused_frees == 0


def in_a_new_process(function: Callable[[bool], None], bfc: bool) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        worker.submit(function, bfc).result()


@pytest.mark.parametrize("bfc", [False, True])
def test_tensors_round_trip_and_the_limit_is_an_ordinary_error(bfc: bool) -> None:
    in_a_new_process(round_trip_and_recover, bfc)
