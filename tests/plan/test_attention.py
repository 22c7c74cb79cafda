"""Attention as exporters write it needs few kernels, and keeps the reference's bits at every length."""

import numpy as np
import pytest
from support import assert_same_bits, awkward, open_or_skip, run

from isobrew.devices import open_device
from isobrew.devices.gpu import loop
from isobrew.devices.gpu.stacking import stacked
from isobrew.ir import primitives
from isobrew.ir.primitives import add, reshape
from isobrew.ir.reduction import Tree
from isobrew.ir.tensor import Value, row_major_strides
from isobrew.nn.matrices import Dense, matrix_product
from isobrew.nn.softmax import softmax
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Placed, Program
from isobrew.runtime.function import Function, Operation
from isobrew.runtime.storage import ChangeCount
from isobrew.runtime.variable import Variable

HEADS, WIDTH = 3, 24
PARAMETERS = [(WIDTH, WIDTH), (WIDTH,)] * 3


def attention(x, *parameters):
    split = (*x.shape[:2], HEADS, WIDTH // HEADS)
    query, key, value = (reshape(Dense(*parameters[k : k + 2])(x), split) for k in (0, 2, 4))
    query, key = (
        primitives.map(lambda a: a * 0.3, t) for t in (query.transpose(0, 2, 1, 3), key.transpose(0, 2, 3, 1))
    )
    mixed = matrix_product(softmax(matrix_product(query, key), 3, Tree.FIXED), value.transpose(0, 2, 1, 3))
    return reshape(mixed.transpose(0, 2, 1, 3), x.shape)


def gpu_kernels(record, shapes):
    values = [Value(shape) for shape in shapes]
    inputs = {value: Placed(k, 0, value.shape, row_major_strides(value.shape)) for k, value in enumerate(values)}
    outputs = [record(*(value.whole() for value in values))]
    program = Program(inputs, outputs, parameters=set(values[1:]), parameters_are_constant=True)
    return stacked(make_plan(program, lambda columns: -(-columns // 4) * 4).main.kernels)


def test_a_gpu_needs_five_kernels():
    """The projections, the transposition of the keys, the scores, their softmax, and the mixing of the values."""
    kernels = gpu_kernels(attention, [(2, 19, WIDTH), *PARAMETERS])
    assert [kernel.extents for kernel in kernels if kernel.matmul] == [[3, 38, 24], [6, 19, 19], [6, 19, 8]]
    assert len(kernels) == 5


def test_a_product_that_reads_its_neighbour_is_not_stacked_on_it():
    def gated(x, gate, up):
        return add(Dense(gate)(x), Dense(up)(x))

    assert len(gpu_kernels(gated, [(19, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH)])) == 2


def at_each_length(device, lengths):
    rng, changes = np.random.default_rng(0), ChangeCount()
    x, y, parameters = Variable(), Variable(), [Variable(shape, changes=changes) for shape in PARAMETERS]
    for parameter in parameters:
        parameter.storage.write(rng.standard_normal(parameter.shape))

    class Attention(Operation):
        def trace(self, tracer):
            tracer.set(y, attention(*map(tracer.get, [x, *parameters])))

    function, results = Function([Attention()], [y], parameters_are_constant=True), []
    for length in lengths:
        x.reshape(2, length, WIDTH)
        x.storage.write(rng.standard_normal(x.shape))
        function(device)
        results.append((y.storage.copy(y.shape), *function.latest_variants()))
    return results


def test_the_bits_at_changing_lengths(device):
    lengths = [21] if device.name.startswith("opencl") else [21, 35, 48, 17, 70]  # which compiles slowly
    found, expected = (at_each_length(each, lengths) for each in (device, open_device("reference")))
    for (ours, _), (theirs, _) in zip(found, expected, strict=True):
        assert_same_bits(ours, theirs)
    assert len({variant for _, variant in found}) == min(len(lengths), 2)


@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_a_transposition_in_bands(name, monkeypatch):
    monkeypatch.setattr(loop, "MIN_WIDE_POSITIONS", 0)

    def record(x):
        return [primitives.copy(x.transpose(0, 2, 1), inner=2)]

    for shape in (3, 7, 12), (2, 8, 20):
        x = awkward(np.random.default_rng(0), shape)
        assert_same_bits(*run(open_or_skip(name), record, x), x.transpose(0, 2, 1))
