"""The stand-in CUDA driver, which `cargo xtask embed` names in STAND_IN."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p

MIB = 1 << 20
# Only one buffer of this size fits these settings.
LARGE = 6 * MIB
SETTINGS = "limit=8MiB,retry_timeout=20ms"

driver = ctypes.CDLL(os.environ["STAND_IN"])


def make_current(ordinal: int) -> None:
    device, context = c_int(), c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDeviceGet(byref(device), ordinal) == 0
    assert driver.cuDevicePrimaryCtxRetain(byref(context), device) == 0
    assert driver.cuCtxSetCurrent(context) == 0


def create_stream(ordinal: int = 0) -> int:
    make_current(ordinal)
    stream = c_void_p()
    assert driver.cuStreamCreate(byref(stream), 1) == 0
    return stream.value or 0


def destroy_stream(stream: int) -> None:
    assert driver.cuStreamDestroy_v2(c_void_p(stream)) == 0


def stall_while_writing(stream: int, address: int, size: int = LARGE) -> None:
    driver.stand_in_stall(c_void_p(stream), 1)
    assert driver.cuMemsetD8Async(c_void_p(address), 1, c_size_t(size), c_void_p(stream)) == 0


def resume(stream: int) -> None:
    driver.stand_in_stall(c_void_p(stream), 0)


def assert_all_given_back() -> None:
    assert driver.stand_in_violations() == 0
    assert [driver.stand_in_used_bytes(ordinal) for ordinal in (0, 1)] == [0, 0]
