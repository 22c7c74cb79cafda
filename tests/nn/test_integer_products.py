"""The integer contraction is exact for every sign, zero point and instruction set."""

import itertools

import numpy as np
import pytest
from support import run

from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import avx512, choose
from isobrew.devices.gpu.device import GpuDevice
from isobrew.devices.gpu.tiles import SMALL, Choice
from isobrew.nn.integer_products import integer_convolution, integer_product
from isobrew.nn.sliding import Sliding

SIGNS = list(itertools.product(("u1", "i1"), repeat=2))


def extreme_bytes(rng, shape, code):
    """Half are the ends of the range, where pairs of products would saturate 16 bits."""
    info = np.iinfo(code)
    ends = rng.choice([info.min, info.max], shape)
    return np.where(rng.random(shape) < 0.5, ends, rng.integers(info.min, info.max + 1, shape)).astype(code)


def check_product(device, left, right, rows=13, depth=2101, columns=37):
    rng = np.random.default_rng(0)
    shapes = [((rows, depth), left), ((rows, 1), left), ((depth, columns), right), ((columns,), right)]
    a, p, b, q = arrays = [extreme_bytes(rng, *each) for each in shapes]
    (found,) = run(device, lambda *tensors: [integer_product(*tensors)], *arrays, typed=True)
    np.testing.assert_array_equal(found, ((a.astype(int) - p) @ (b.astype(int) - q)).astype(np.int32), strict=True)


@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_products(left, right):
    check_product("reference", left, right)


@pytest.mark.parametrize("name", ["native", "avx2", "generic", "avx512 without VNNI"])
def test_instruction_sets(name):
    if " " in name and not choose("native").has_vnni:
        pytest.skip("this processor has no VNNI to do without")
    check_product(CpuDevice(avx512(choose("native").triple) if " " in name else choose(name), 2), "u1", "i1")


@pytest.mark.parametrize("split", [False, True])
def test_sums_of_several_chains_on_each_device(device, split, monkeypatch):
    monkeypatch.setattr(GpuDevice, "choose_tile", lambda *_: Choice(SMALL, split))
    rng = np.random.default_rng(1)
    a, b = extreme_bytes(rng, (3, 8200), "u1"), extreme_bytes(rng, (8200, 5), "i1")
    (found,) = run(device, lambda a, b: [integer_product(a, None, b, None)], a, b, typed=True)
    np.testing.assert_array_equal(found, a.astype(int) @ b)


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize(("channels", "filters", "groups"), [(3, 1, 1), (10, 6, 2), (4, 4, 4), (2, 6, 2)])
def test_convolutions_pad_with_the_zero_point(left, right, channels, filters, groups):
    rng, each, width = np.random.default_rng(2), channels // groups, filters // groups
    shapes = [((2, channels, 9), left), ((), left), ((filters, each, 3), right), ((filters,), right)]
    x, p, w, q = arrays = [extreme_bytes(rng, *each) for each in shapes]
    sliding = Sliding((3,), (2,), (1,), (1,))
    (found,) = run("reference", lambda *t: [integer_convolution(*t, sliding, (5,), groups)], *arrays, typed=True)
    padded = np.pad(x.astype(int) - p, [(0, 0), (0, 0), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 2)[:, :, ::2].reshape(2, groups, each, 5, 3)
    centred = (w.astype(int) - q[:, None, None]).reshape(groups, width, each, 3)
    np.testing.assert_array_equal(found, np.einsum("ngcxk,gfck->ngfx", windows, centred).reshape(2, filters, 5))
