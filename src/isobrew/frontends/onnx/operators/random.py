"""Random operators. A node's numbers follow from its seed, or else its output's name, in every call alike."""

from collections.abc import Callable

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.functions import exp
from isobrew.ir.random import KEY_TYPE, key_array, normal, random, stream_of, uniform
from isobrew.ir.reduction import Tree, largest, sum_of
from isobrew.ir.scalar import Operand, Scalar, fma, minimum, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import FLOAT16, DType
from isobrew.nn.ranking import one_if
from isobrew.nn.scans import scan
from isobrew.nn.shapes import checked_shape


def _drawn(call: NodeCall, function: Callable[..., Operand], shape: Shape, *tensors: Tensor) -> Tensor:
    seed = int(np.float32(call["seed"] or 0).view(np.uint32))
    stream = stream_of(call.node.outputs[0]) if call["seed"] is None else 0
    return random(function, checked_shape(shape), primitives.literal(key_array(seed, 0), KEY_TYPE), stream, *tensors)


def _shape(call: NodeCall) -> Shape:
    return call.tensors[0].shape if call.tensors else call.ints("shape")


@operator("RandomNormal", "dtype mean scale seed shape", is_random=True)
@operator("RandomNormalLike", "dtype mean scale seed", is_random=True)
def random_normal(call: NodeCall) -> Tensor:
    return _drawn(call, lambda words: fma(normal(words), call["scale"], call["mean"]), _shape(call))


def _last_before(low: float, high: float, dtype: DType) -> float:
    real = np.float16 if dtype == FLOAT16 else np.float32
    return max(low, float(np.nextafter(real(high), real(-np.inf))))


@operator("RandomUniform", "dtype high low seed shape", moves_data=True, is_random=True)
@operator("RandomUniformLike", "dtype high low seed", moves_data=True, is_random=True)
def random_uniform(call: NodeCall) -> Tensor:
    """In [low, high): a number that would round up to `high` is the one before it."""
    low, high = call["low"], call["high"]
    require(low <= high, f"low {low} must not be above high {high}")
    last = _last_before(low, high, call.node.result_type)
    return _drawn(call, lambda words: minimum(fma(uniform(words), high - low, low), last), _shape(call))


@operator("Bernoulli", "dtype seed", is_random=True)
def bernoulli(call: NodeCall) -> Tensor:
    return _drawn(call, lambda words, chance: to_float(uniform(words) < chance), _shape(call), *call.tensors)


@operator("Multinomial", "dtype sample_size seed", is_random=True)
def multinomial(call: NodeCall) -> Tensor:
    """The first class at which the running sum of e^x passes a uniform share of the whole."""
    (x,) = call.tensors
    require(x.ndim == 2 and x.shape[1], f"its input has shape {x.shape}, but must be (batch, classes)")
    weights = primitives.map(lambda x, peak: exp(x - peak), x, largest(x, [1]))
    sums, shape = scan(Scalar.__add__, 0, weights, 1), (x.shape[0], call["sample_size"])
    goals = _drawn(call, lambda words, whole: (1 - uniform(words)) * whole, shape, sums.part(1, x.shape[1] - 1, 1))
    spanned = (*shape, x.shape[1])
    operands = sums.arranged(spanned, (0, None, 1)), goals.broadcast(spanned, 0)
    return sum_of(lambda so_far, goal: one_if(so_far < goal), *operands, axes=[2], tree=Tree.FIXED).at(2, 0)
