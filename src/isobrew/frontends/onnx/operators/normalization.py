"""The normalizations, and Softmax."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import Constants, NodeCall, OnnxNode, operator
from isobrew.frontends.traits import Statistics
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import reshape
from isobrew.ir.scalar import Scalar, fma
from isobrew.ir.tensor import Tensor
from isobrew.nn.batch_norm import normalize_channels, scale_channels
from isobrew.nn.lrn import LocalResponse
from isobrew.nn.normalization import layer_norm
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.softmax import precise_log_softmax, softmax


def _for_channels(x: Tensor, vectors: Sequence[Tensor]) -> None:
    require(
        x.ndim > 1 and all(vector.shape == x.shape[1:2] for vector in vectors),
        f"shapes {[vector.shape for vector in vectors]} must each give a number for every channel of shape {x.shape}",
    )


def _stored_statistics(node: OnnxNode, constant: Constants) -> Statistics | None:
    mean, variance = constant(3), constant(4)
    return None if mean is None or variance is None else Statistics.of(mean, variance, node.attributes["epsilon"])


@operator("BatchNormalization", "epsilon momentum spatial", is_pointwise=True, statistics=_stored_statistics)
def batch_normalization(call: NodeCall) -> Tensor:
    widest = max((tensor.dtype for tensor in call.tensors), key=lambda dtype: dtype.itemsize)  # they may differ
    x, scale, bias, mean, variance = (converted(tensor, widest) for tensor in call.tensors)
    shape = x.shape
    if call["spatial"] == 0 and all(t.shape == shape[1:] for t in (scale, bias, mean, variance)):  # one for each pixel
        x = reshape(x, (*shape[:1], scale.size))
        scale, bias, mean, variance = (reshape(t, (t.size,)) for t in (scale, bias, mean, variance))
    _for_channels(x, [scale, bias, mean, variance])
    require(x.shape[1], f"its input of shape {x.shape} has no channels")
    return reshape(scale_channels(normalize_channels(x, mean, variance, call["epsilon"])[0], scale, bias), shape)


@operator("InstanceNormalization", "epsilon")
def instance_normalization(call: NodeCall) -> Tensor:
    x, scale, bias = call.tensors
    _for_channels(x, [scale, bias])
    return scale_channels(layer_norm(x, 2, call["epsilon"])[0], scale, bias)


@operator("GroupNormalization", "epsilon num_groups")
def group_normalization(call: NodeCall) -> Tensor:
    (x, scale, bias), groups = call.tensors, call["num_groups"]
    _for_channels(x, [scale, bias])
    require(
        0 < groups <= x.shape[1] and x.shape[1] % groups == 0,
        f"num_groups {groups} must divide the {x.shape[1]} channels",
    )
    y = layer_norm(x.split(1, groups, x.shape[1] // groups), 2, call["epsilon"])[0]
    return scale_channels(primitives.merged(y, 1, 2), scale, bias)


@operator("LayerNormalization", "axis epsilon", outputs=3)
def layer_normalization(call: NodeCall) -> list[Tensor]:
    x, *given = call.tensors
    y, *statistics = layer_norm(x, axis_of(x.shape, call["axis"]), call["epsilon"], call.arithmetic.onnx_tree)
    factors = [factor.broadcast(y.shape) for factor in given]
    y = primitives.map(fma if factors[1:] else Scalar.__mul__, y, *factors)
    return [y, *statistics][: len(call.node.outputs)]


@operator("LRN", "alpha beta bias", choices={"size": range(1, 2**31)})
def local_response_normalization(call: NodeCall) -> Tensor:
    (x,), response = call.tensors, LocalResponse(call["size"], (1,), call["alpha"], call["beta"], call["bias"])
    require(x.ndim > 1, f"its input has shape {x.shape}, but must have at least 2 axes")
    images = x if x.ndim == 4 else reshape(x, (*x.shape[:2], count(x.shape, 2), 1))
    return reshape(response.normalize(images)[0], x.shape)


@operator("Softmax", "axis", sign="never negative")
@operator("LogSoftmax", "axis")
def normalized_exponential(call: NodeCall) -> Tensor:
    (x,), function = call.tensors, softmax if call.node.type == "Softmax" else precise_log_softmax
    axis, tree = axis_of(x.shape, call["axis"]), call.arithmetic.onnx_tree
    if call.node.version >= 13:
        return function(x, axis, tree)
    return reshape(function(reshape(x, (*x.shape[:axis], count(x.shape, axis))), axis, tree), x.shape)  # all later axes
