"""Helpers that tests in several folders share."""

import contextlib
import ctypes
import functools
import hashlib
import sys

import numpy as np
import pytest

from isobrew.devices import open_device
from isobrew.errors import DeviceError
from isobrew.ir.tensor import Value
from isobrew.ir.types import FLOAT32
from isobrew.plan.program import Program

UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
SPECIALS = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -3e-39, 1.1754944e-38, 3.4e38, 1, -1], np.float32)


def canonical(array):
    """The bits, with all NaNs as one."""
    array = np.asarray(array, np.float32)
    return np.where(np.isnan(array), np.float32(np.nan), array).view(np.uint32)


def digest(*arrays):
    return hashlib.sha256(b"".join(canonical(array).tobytes() for array in arrays)).hexdigest()[:16]


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(canonical(got), canonical(expected), strict=True)


def awkward(rng, shape, share=0.05):
    """Normal numbers, with signed zeros, subnormals, infinities and NaN among them."""
    numbers = rng.standard_normal(shape, np.float32)
    return np.where(rng.random(shape) < share, rng.choice(SPECIALS, shape), numbers)


def run(device, record, *arrays, fuse=True, typed=False):
    """The results of `record(*tensors)`, a list of tensors, on a device or the device of that name.

    The arrays become float32 unless they are `typed`.
    """
    device = open_device(device) if isinstance(device, str) else device
    arrays = [(np.asarray(array), array.dtype if typed else FLOAT32) for array in arrays]
    inputs = {Value(array.shape, dtype=dtype): device.upload(array, dtype) for array, dtype in arrays}
    executable = device.compile(Program(inputs, record(*(value.whole() for value in inputs)), fuse=fuse))
    executable.run()
    return [device.download(placed) for placed in executable.outputs]


@functools.cache
def why_missing(name):
    try:
        open_device(name)
    except DeviceError as error:
        return str(error)
    return None


def open_or_skip(name):
    if name != "cpu" and (reason := why_missing(name)):
        pytest.skip(reason)
    return open_device(name)


def skip_unless_slow(request):
    """For what is costly only with some of a test's parameters."""
    if not request.config.getoption("slow"):
        pytest.skip("slow: pass --slow")


def symlink_or_skip(link, target):
    with contextlib.suppress(OSError):
        link.symlink_to(target)
    if not link.is_symlink():
        pytest.skip("needs symbolic links, which Wine lacks and Windows allows only to some users")
