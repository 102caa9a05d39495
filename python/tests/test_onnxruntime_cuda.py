"""Plays the part of ONNX Runtime's CUDA provider, on the stand-in."""

from ctypes import CFUNCTYPE, c_size_t, c_void_p

import pytest
from stand_in import LARGE, SETTINGS, assert_all_given_back, driver

import stowage


def test_each_device_has_its_three_functions(capfd: pytest.CaptureFixture[str]) -> None:
    for ordinal, options in enumerate(
        [stowage.onnxruntime_cuda_options(ordinal, SETTINGS) for ordinal in (0, 1)]
    ):
        assert options["device_id"] == str(ordinal)
        # The provider does not start with both a stream and an allocator of the caller's.
        assert not {"user_compute_stream", "has_user_compute_stream"} & set(options)
        allocate = CFUNCTYPE(c_void_p, c_size_t)(int(options["gpu_external_alloc"]))
        free = CFUNCTYPE(None, c_void_p)(int(options["gpu_external_free"]))
        empty_cache = CFUNCTYPE(None)(int(options["gpu_external_empty_cache"]))

        address = allocate(LARGE)
        assert stowage.stats("cuda", ordinal).live_bytes == LARGE
        assert driver.stand_in_used_bytes(ordinal) >= LARGE
        assert allocate(LARGE) is None
        assert f"out of memory on cuda:{ordinal}" in capfd.readouterr().err
        free(address)
        assert allocate(LARGE) == address
        free(address)
        empty_cache()
        assert_all_given_back()
