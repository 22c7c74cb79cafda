"""The normalizations, and Softmax."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.core.softmax import softmax
from isobrew.frontends.onnx.operator import NodeCall, operator, through_layer
from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import largest, sums
from isobrew.ir.scalar import Scalar, fma, select, sqrt, to_float
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import axis_of, count

from .reductions import mean


def _for_channels(x: Tensor, vectors: Sequence[Tensor]) -> None:
    require(
        x.ndim > 1 and all(vector.shape == x.shape[1:2] for vector in vectors),
        f"shapes {[vector.shape for vector in vectors]} must each give a number for every channel of shape {x.shape}",
    )


def _by_own_statistics(x: Tensor, first: int, epsilon: float) -> list[Tensor]:
    """x standardized over the axes from `first` on, its mean, and 1 / sqrt(variance + epsilon)."""
    centre = mean(x, range(first, x.ndim))
    variance = mean(primitives.map(lambda x, centre: (x - centre) * (x - centre), x, centre), range(first, x.ndim))
    factor = primitives.map(lambda variance: 1 / sqrt(variance + epsilon), variance)
    return [primitives.map(lambda x, centre, factor: (x - centre) * factor, x, centre, factor), centre, factor]


def _scaled_by_channel(y: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return primitives.map(fma, y, scale.broadcast(y.shape, 1), bias.broadcast(y.shape, 1))


@operator("BatchNormalization", "epsilon momentum")
def batch_normalization(call: NodeCall) -> Tensor:
    x, *by_channel = call.tensors
    _for_channels(x, by_channel)
    return through_layer("BN", x, *by_channel, bn_param={"frozen": True, "eps": call["epsilon"]})


@operator("InstanceNormalization", "epsilon")
def instance_normalization(call: NodeCall) -> Tensor:
    x, scale, bias = call.tensors
    _for_channels(x, [scale, bias])
    return _scaled_by_channel(_by_own_statistics(x, 2, call["epsilon"])[0], scale, bias)


@operator("GroupNormalization", "epsilon num_groups")
def group_normalization(call: NodeCall) -> Tensor:
    (x, scale, bias), groups = call.tensors, call["num_groups"]
    _for_channels(x, [scale, bias])
    require(
        0 < groups <= x.shape[1] and x.shape[1] % groups == 0,
        f"num_groups {groups} must divide the {x.shape[1]} channels",
    )
    y = _by_own_statistics(x.split(1, groups, x.shape[1] // groups), 2, call["epsilon"])[0]
    return _scaled_by_channel(primitives.merged(y, 1, 2), scale, bias)


@operator("LayerNormalization", "axis epsilon", outputs=3)
def layer_normalization(call: NodeCall) -> list[Tensor]:
    x, *given = call.tensors
    y, *statistics = _by_own_statistics(x, axis_of(x.shape, call["axis"]), call["epsilon"])
    factors = [factor.broadcast(y.shape) for factor in given]
    y = primitives.map(fma if factors[1:] else Scalar.__mul__, y, *factors)
    return [y, *statistics][: len(call.node.outputs)]


@operator("LRN", "alpha beta bias", choices={"size": range(1, 2**31, 2)})
def local_response_normalization(call: NodeCall) -> Tensor:
    settings = {"local_size": call["size"], "alpha": call["alpha"], "beta": call["beta"], "k": call["bias"]}
    return through_layer("LRN", call.tensors[0], lrn_param=settings)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The peaks' terms, which are 1, are summed apart, so that a probability near 1 keeps its small logarithm."""

    def terms(x: Scalar) -> list[Scalar]:
        return [to_float(x.equals(0)), select(x.equals(0), 0.0, exp(x))]

    def log_of_sum(peaks: Scalar, rest: Scalar) -> Scalar:
        rounded = peaks + rest
        return log(rounded) + (rest - (rounded - peaks)) / rounded

    shifted = primitives.map(Scalar.__sub__, x, largest(x, [axis]))
    return primitives.map(Scalar.__sub__, shifted, primitives.map(log_of_sum, *sums(terms, shifted, axes=[axis])))


@operator("Softmax", "axis")
@operator("LogSoftmax", "axis")
def normalized_exponential(call: NodeCall) -> Tensor:
    (x,), function = call.tensors, softmax if call.node.type == "Softmax" else _log_softmax
    axis = axis_of(x.shape, call["axis"])
    if call.node.version >= 13:
        return function(x, axis)
    return reshape(function(reshape(x, (*x.shape[:axis], count(x.shape, axis))), axis), x.shape)  # over all later axes
