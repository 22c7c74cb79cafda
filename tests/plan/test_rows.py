"""A softmax or a normalization along the last axis is one kernel, with the bits of its tree of folds."""

import numpy as np
import pytest
from support import assert_same_bits, awkward, open_or_skip, run

from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.devices.gpu import rows as gpu_rows
from isobrew.ir import primitives
from isobrew.ir.reduction import Tree, reduce, total
from isobrew.ir.scalar import Scalar, fma, sqrt
from isobrew.ir.tensor import Value
from isobrew.nn.normalization import layer_norm
from isobrew.nn.reductions import extreme, mean
from isobrew.nn.softmax import precise_log_softmax, softmax
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Placed, Program


def masked_softmax(x, y, w):
    return [softmax(primitives.map(lambda x, w: x * 0.125 + w, x, w), 2, Tree.FIXED)]


def log_softmax(x, y, w):
    return [precise_log_softmax(x, 2, Tree.FIXED)]


def residual_layer_norm(x, y, w):
    normalized, *statistics = layer_norm(primitives.add(x, y), 2, 1e-5, Tree.FIXED)
    return [primitives.map(fma, normalized, w, w), *statistics]


def rms_norm_in_pieces(x, y, w):
    squares = mean(primitives.map(lambda x: x * x, x), [2], Tree.FIXED)
    root = primitives.map(sqrt, primitives.map(lambda s: s + 1e-6, squares))
    return [primitives.map(Scalar.__mul__, w, primitives.map(Scalar.__truediv__, x, root))]


def centred_maximum(x, y, w):
    return [extreme(primitives.map(Scalar.__sub__, x, mean(x, [2], Tree.FIXED)), [2], 1, Tree.FIXED)]


def product_backwards(x, y, w):
    backwards = x.view(x.shape, [(0, 1), (1, 1), (2, -1)], (0, 0, x.shape[2] - 1))
    return reduce(Scalar.__mul__, 1.0, lambda a: [a], [backwards], [2], Tree.FIXED)


CASES = [masked_softmax, log_softmax, residual_layer_norm, rms_norm_in_pieces, centred_maximum, product_backwards]


def check(device, record, shape):
    rng = np.random.default_rng(shape)
    arrays = [awkward(rng, shape, 0.5 / shape[2]), rng.standard_normal(shape), rng.standard_normal(shape[2:])]
    arrays[0][0, 0] = -0.0
    for pair in zip(run(device, record, *arrays), run("reference", record, *arrays), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("record", CASES)
@pytest.mark.parametrize("length", [9, 384, 3000])
def test_it_is_one_kernel(record, length):
    values = [Value(shape) for shape in [(2, 5, length), (2, 5, length), (length,)]]
    inputs = {
        value: Placed(k, 0, value.shape, (5 * length, length, 1)[-len(value.shape) :]) for k, value in enumerate(values)
    }
    plan = make_plan(Program(inputs, record(*(value.whole() for value in values))), lambda columns: columns)
    assert len(plan.main.kernels) == 1


@pytest.mark.parametrize("record", CASES)
@pytest.mark.parametrize("cap", ["native", "avx2", "generic"])
def test_the_cpu_has_the_bits_of_the_tree(record, cap):
    for shape in (3, 11, 9), (2, 19, 197), (2, 3, 2100), *[(1, 1, 384), (1, 2, 16384)] * (cap == "native"):
        check(CpuDevice(choose(cap), 3), record, shape)


@pytest.mark.parametrize("name", ["opencl", "cuda"])
@pytest.mark.parametrize("team", [16, 64])
def test_a_gpu_has_the_bits_of_the_tree(name, team, monkeypatch):
    monkeypatch.setattr(gpu_rows, "team_size", lambda rows, length: team)
    for record in CASES if name == "cuda" else [CASES[2 * (team > 16)]]:
        for length in (9, 100, 197, 2100) if name == "cuda" else (197, 2100):
            check(open_or_skip(name), record, (3, 7, length))


def test_a_map_that_reads_other_rows_waits_for_them():
    def record(x, y, w):
        sums, normalized = total(x, [2], Tree.FIXED), softmax(x, 2, Tree.FIXED)
        return [primitives.add(x, sums.transpose(0, 2, 1)), primitives.add(normalized, normalized.transpose(0, 2, 1))]

    check("cpu", record, (2, 20, 20))
