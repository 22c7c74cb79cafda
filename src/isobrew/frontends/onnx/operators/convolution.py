"""Convolutions and pooling, over any number of axes. ONNX may pad the two ends of an axis differently."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.extent import larger, less, stays_equal
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import with_bias
from isobrew.nn.convolution import convolution_flops, convolve, input_gradient
from isobrew.nn.norms import norm_pool
from isobrew.nn.pooling import dilated_average_pool, dilated_max_pool
from isobrew.nn.shapes import checked_shape
from isobrew.nn.sliding import Sliding
from isobrew.nn.unpooling import pooled_positions

GEOMETRY = "kernel_shape strides dilations pads"
SAME = ("SAME_UPPER", "SAME_LOWER")
AUTO_PAD = {"auto_pad": ("", "NOTSET", "VALID", *SAME)}


def _per_axis(call: NodeCall, name: str, length: int, least: int) -> Shape:
    values = call.ints(name) or (least,) * length
    require(
        len(values) == length and least <= min(values) and max(values) < 2**31,
        f"{name} {values} must have {length} values, each at least {least}",
    )
    return values


def _sliding(call: NodeCall, x: Tensor, kernel: Shape) -> tuple[Sliding, Shape]:
    """The windows as the attributes state them, and the padding after each axis."""
    rank = len(kernel)
    require(rank and min(kernel) > 0, f"a kernel cannot have shape {kernel}")
    require(x.ndim == rank + 2, f"its input has shape {x.shape}, but a kernel of shape {kernel} needs {rank + 2} axes")
    require(0 not in x.shape[1:], f"its input of shape {x.shape} is empty")
    require((call.ints("kernel_shape") or kernel) == kernel, f"kernel_shape differs from its weights' {kernel}")
    pads = _per_axis(call, "pads", 2 * rank, 0) if call["auto_pad"] in (None, "", "NOTSET") else (0,) * (2 * rank)
    strides, dilations = (_per_axis(call, name, rank, 1) for name in ("strides", "dilations"))
    return Sliding(kernel, strides, pads[:rank], dilations), pads[rank:]


def _share_before(call: NodeCall, totals: list[int]) -> Shape:
    return tuple(n // 2 if call["auto_pad"] == "SAME_UPPER" else n - n // 2 for n in totals)


def _windows(call: NodeCall, x: Tensor, kernel: Shape) -> tuple[Sliding, Shape, Shape]:
    """The windows, the padding after each axis, and how many windows there are."""
    (sliding, after), size = _sliding(call, x, kernel), x.shape[2:]
    if call["auto_pad"] in SAME:
        covered = sliding.covered([-(-n // stride) for n, stride in zip(size, sliding.stride, strict=True)])
        totals = [larger(needed - n, 0) for needed, n in zip(covered, size, strict=True)]
        sliding = sliding._replace(pad=_share_before(call, totals))
        after = tuple(both - first for both, first in zip(totals, sliding.pad, strict=True))
    grid = []
    for n, span, stride, first, last in zip(size, sliding.span, sliding.stride, sliding.pad, after, strict=True):
        steps = (n + first + last - span + (stride - 1 if call["ceil_mode"] else 0)) // stride
        grid.append(steps + (less(steps * stride, n + first) if call["ceil_mode"] else 1))
    require(
        all(n > 0 for n in grid),
        f"a kernel that spans {sliding.span} does not fit an input of size {size} and its padding",
    )
    checked_shape((*x.shape[:2], *sliding.covered(grid)))
    return sliding, after, tuple(grid)


def _with_bias(call: NodeCall, y: Tensor, position: int = 2) -> Tensor:
    if not (bias := call.optional(position)):
        return y
    require(bias.shape == y.shape[1:2], f"its bias has shape {bias.shape}, but there are {y.shape[1]} filters")
    return with_bias(y, 1, bias)


def _check_groups(x: Tensor, weights: Tensor, groups: int, channels: int) -> None:
    require(
        groups > 0 and weights.size and weights.shape[0] % groups == 0 and x.shape[1] == channels,
        f"weights of shape {weights.shape} in {groups} group(s) do not fit an input of shape {x.shape}",
    )


@operator("Conv", f"{GEOMETRY} group", choices=AUTO_PAD, flops=lambda shapes, y: convolution_flops(y, shapes[1]))
def convolution(call: NodeCall) -> Tensor:
    (x, weights), groups = call.tensors[:2], call["group"]
    sliding, _, grid = _windows(call, x, weights.shape[2:])
    _check_groups(x, weights, groups, weights.shape[1] * groups)
    if not stays_equal(sliding.count(x.shape[2:]), grid):
        x = primitives.copy(primitives.pad(x, (0, 0, *sliding.pad), (*x.shape[:2], *sliding.covered(grid))))
        sliding = sliding._replace(pad=(0,) * sliding.rank)
    return _with_bias(call, convolve(x, weights, sliding, groups, call.arithmetic))


@operator(
    "ConvTranspose",
    f"{GEOMETRY} group output_padding output_shape",
    choices=AUTO_PAD,
    flops=lambda shapes, y: convolution_flops(*shapes[:2]),
)
def transposed_convolution(call: NodeCall) -> Tensor:
    (x, weights), groups = call.tensors[:2], call["group"]
    sliding, after = _sliding(call, x, weights.shape[2:])
    _check_groups(x, weights, groups, weights.shape[0])
    extra = _per_axis(call, "output_padding", sliding.rank, 0)
    full = [n + more for n, more in zip(sliding.covered(x.shape[2:]), extra, strict=True)]
    if call.ints("output_shape") or call["auto_pad"] in SAME:
        size = tuple(n * stride for n, stride in zip(x.shape[2:], sliding.stride, strict=True))
        size = _per_axis(call, "output_shape", sliding.rank, 1) if call.ints("output_shape") else size
        totals = [max(whole - n, 0) for whole, n in zip(full, size, strict=True)]
        sliding = sliding._replace(pad=_share_before(call, totals))
    else:
        size = tuple(n - first - last for n, first, last in zip(full, sliding.pad, after, strict=True))
    require(all(n > 0 for n in size), f"its pads leave nothing of an input of size {x.shape[2:]}")
    for extents in full, size:
        checked_shape((x.shape[0], weights.shape[1] * groups, *extents))
    return _with_bias(call, input_gradient(x, weights, sliding, size, groups, call.arithmetic))


@operator("MaxPool", f"{GEOMETRY} ceil_mode storage_order", choices=AUTO_PAD, outputs=2, sign="kept")
def max_pool(call: NodeCall) -> list[Tensor]:
    """NaN is passed over, as by Pooling."""
    (x,) = call.tensors
    sliding, _, grid = _windows(call, x, call.ints("kernel_shape"))
    y = dilated_max_pool(x, sliding, grid)
    return [y, *(pooled_positions(x, y, sliding, call["storage_order"]) for _ in call.node.outputs[1:])]


@operator("LpPool", f"{GEOMETRY} ceil_mode p", choices=AUTO_PAD)
def lp_pool(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(call["p"] > 0, f"p must be positive, but is {call['p']}")
    sliding, _, grid = _windows(call, x, call.ints("kernel_shape"))
    return norm_pool(x, call["p"], sliding, grid)


@operator(
    "AveragePool", f"{GEOMETRY} ceil_mode count_include_pad", choices=AUTO_PAD, sign="kept", averages_windows=True
)
def average_pool(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    sliding, after, grid = _windows(call, x, call.ints("kernel_shape"))
    return dilated_average_pool(x, sliding, grid, after, call["count_include_pad"])
