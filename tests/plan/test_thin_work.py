"""Work that the planner leaves out or arranges otherwise: unread rows, repeated heads, thin products, transposes."""

import numpy as np
import pytest
from support import assert_same_bits, awkward, open_or_skip, run

from isobrew.devices.cpu import transposing
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.ir import primitives
from isobrew.ir.functions import erf
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import Tree
from isobrew.ir.tensor import Value, row_major_strides
from isobrew.nn.convolution import input_gradient
from isobrew.nn.matrices import matrix_product
from isobrew.nn.sliding import Sliding
from isobrew.nn.softmax import softmax
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Placed, Program
from isobrew.plan.slicing import Cores


def repeated(x, times):
    batch, heads, *rest = x.shape
    wide = x.arranged((batch, heads, times, *rest), [0, 1, None, 2, 3])
    return reshape(wide, (batch, heads * times, *rest))


def attention(q, k, v):
    k, v = (repeated(x, q.shape[1] // x.shape[1]) for x in (k, v))
    keys = primitives.map(lambda k: k * 0.3, k.transpose(0, 1, 3, 2))
    return [matrix_product(softmax(matrix_product(q, keys), 3, Tree.FIXED), v)]


def encoded(x, w):
    batch, length, width = x.shape
    heads = reshape(matrix_product(x, w), (batch, length, 2, width // 2)).transpose(0, 2, 1, 3)
    others = reshape(x, (batch, length, 2, width // 2)).transpose(0, 2, 1, 3)
    mixed = reshape(attention(heads, others, others)[0].transpose(0, 2, 1, 3), x.shape)
    return primitives.add(matrix_product(mixed, w), x)


def last_token(x, w):
    return [primitives.copy(encoded(x, w).at(1, x.shape[1] - 1))]


def two_tokens(x, w):
    y = encoded(x, w)
    return [primitives.add(y.at(1, 0), y.at(1, 2))]


def looked_up(x, places):
    """The gather's view of its source stands still along the axis that it indexes."""
    return [primitives.gather(primitives.add(x, x), 0, primitives.map(lambda p: abs(p) * 2, places))]


def one_channel(dy, w):
    return [input_gradient(dy, w, Sliding((2, 2), (2, 2), (0, 0), (1, 1)), (2 * dy.shape[2], 2 * dy.shape[3]))]


def one_column(x, w):
    return [matrix_product(x, w)]


def padded_transpose(x):
    return [primitives.copy(primitives.pad(x, (0, 3, 0), (2, 45, 21), 7.0).transpose(0, 2, 1), inner=2)]


TOKEN = (1, 6, 1, 32), (1, 2, 37, 32), (1, 2, 37, 128)
CASES = [
    (attention, TOKEN),
    (attention, [(2, 4, 2, 9), (2, 2, 300, 9), (2, 2, 300, 5)]),
    (attention, [(2, 6, 11, 20), (1, 3, 19, 20), (1, 3, 19, 20)]),
    (attention, [(2, 2, 1, 8), (2, 1, 600, 8), (2, 1, 600, 128)]),
    (last_token, [(2, 21, 24), (24, 24)]),
    (two_tokens, [(2, 21, 24), (24, 24)]),
    (looked_up, [(6, 5), (4, 5)]),
    (one_channel, [(2, 24, 3, 19), (24, 1, 2, 2)]),
    (one_column, [(37, 50), (50, 1)]),
    (padded_transpose, [(2, 37, 21)]),
]


def check(device, record, shapes):
    rng = np.random.default_rng(0)
    arrays = [awkward(rng, shape, 0.001) for shape in shapes]
    for pair in zip(run(device, record, *arrays), run("reference", record, *arrays), strict=True):
        assert_same_bits(*pair)


def kernels_of(record, shapes):
    values = [Value(shape) for shape in shapes]
    inputs = {value: Placed(k, 0, value.shape, row_major_strides(value.shape)) for k, value in enumerate(values)}
    program = Program(inputs, record(*(value.whole() for value in values)))
    return make_plan(program, lambda columns: 32, Cores(1, 2**18)).main.kernels


@pytest.mark.parametrize(("record", "shapes"), CASES)
def test_it_has_the_references_bits(record, shapes):
    check(CpuDevice(choose("native"), 2), record, shapes)


@pytest.mark.parametrize("isa", ["avx2", "generic"])
def test_with_other_vectors(isa):
    for record, shapes in CASES[0], CASES[-1]:
        check(CpuDevice(choose(isa), 1), record, shapes)


def test_a_long_epilogue_over_many_rows():
    check("cpu", lambda x, w: [primitives.map(lambda y: y * erf(y), matrix_product(x, w))], [(8201, 64), (64, 32)])


def test_a_fold_of_one_step_over_a_transpose():
    def record(x):
        return primitives.fold(lambda total, x: [total + x], [1.0], x.transpose(1, 0, 2), axes=1, inner=1)

    check("cpu", record, [(37, 21, 1)])


def test_grouped_heads_on_opencl():
    check(open_or_skip("opencl"), *CASES[0])


@pytest.mark.parametrize("shapes", [shapes for record, shapes in CASES if record is attention])
def test_grouped_heads_have_the_bits_of_repeated_ones(shapes):
    q, k, v = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    each = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    assert_same_bits(run("reference", attention, q, k, v)[0], run("reference", attention, q, *each)[0])


def test_a_token_reads_its_cache_where_it_lies():
    scores, weights, mixed = kernels_of(attention, TOKEN)
    assert transposing.loads_of(scores) and weights.spec.merges
    assert 1 in scores.buffers and mixed.matmul.right.region.buffer == 2


def test_only_the_rows_that_are_read_are_multiplied():
    def rows(record):
        return {kernel.extents[1] for kernel in kernels_of(record, CASES[4][1]) if kernel.matmul}

    assert max(rows(last_token)) == 2 and max(rows(two_tokens)) == 42


def test_one_column_is_no_contraction():
    assert not any(kernel.matmul for kernel in kernels_of(*CASES[8]))


def test_a_deconvolution_to_one_channel_has_its_phases_as_columns():
    assert [kernel.extents[2] for kernel in kernels_of(*CASES[7]) if kernel.matmul] == [4]
