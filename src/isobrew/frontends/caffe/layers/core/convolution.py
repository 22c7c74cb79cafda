"""Convolution and Deconvolution."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Drawing, Parameter
from isobrew.frontends.caffe.layers.coordinates import CoordinateMap, window_centres
from isobrew.frontends.caffe.layers.fused_relu import FusedReLU
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.caffe.layers.uneven_pads import uneven_pads
from isobrew.ir import primitives
from isobrew.ir.extent import stays_equal
from isobrew.ir.primitives import add, reshape
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import bias_gradient, with_bias
from isobrew.nn.convolution import convolution_flops, convolve, input_gradient, weight_gradient
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.sliding import Sliding


def read_sliding(settings: Message, rank: int) -> Sliding:
    def per_axis(field: str, prefix: str | None, default: int) -> Shape:
        values = tuple(getattr(settings, field))
        if prefix and (settings.HasField(f"{prefix}_h") or settings.HasField(f"{prefix}_w")):
            require(rank == 2, f"{prefix}_h and {prefix}_w need 2 spatial axes, but there are {rank}")
            require(not values, f"give either {field} or {prefix}_h and {prefix}_w, not both")
            return getattr(settings, f"{prefix}_h"), getattr(settings, f"{prefix}_w")
        require(len(values) in (0, 1, rank), f"{field} has {len(values)} values for {rank} spatial axes")
        return values if len(values) == rank else (values or (default,)) * rank

    for field in "kernel_shape", "stride_shape", "pad_shape":
        require(not settings.HasField(field), f"{field} belongs to the type NdConvolution")
    sliding = Sliding(
        per_axis("kernel_size", "kernel", 0),
        per_axis("stride", "stride", 1),
        per_axis("pad", "pad", 0),
        per_axis("dilation", None, 1),
    )
    require(all(sliding.kernel), "kernel_size, or both kernel_h and kernel_w, must be given and positive")
    require(all(sliding.stride), "stride must be positive on every axis")
    require(all(sliding.dilation), "dilation must be positive")
    return sliding


def window_count(sliding: Sliding, size: Shape) -> Shape:
    found = sliding.count(size)
    require(
        all(n > 0 for n in found),
        f"a kernel that spans {sliding.span} does not fit an input of size {size} with pad {sliding.pad}",
    )
    return found


@register("Convolution")
class Convolution(DeviceLayer):
    """y = weights * x + bias, sliding over the axes after `axis`. Several bottoms share the weights."""

    bottom_count = top_count = (1, MANY)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.convolution_param
        require(len(bottoms) == len(self.spec.top), "it needs as many tops as bottoms")
        self.axis = axis_of(bottoms[0], settings.axis)
        self.sliding, self.channels = self.geometry(len(bottoms[0]) - self.axis - 1), bottoms[0][self.axis]
        self.filters, self.groups = self.filters_and_groups()
        self.relu = FusedReLU(settings.relu, settings.negative_slope)
        require(self.channels, f"its input of shape {bottoms[0]} has no channels")
        require(self.filters, "num_output must be given and positive")
        require(
            self.groups and self.channels % self.groups == self.filters % self.groups == 0,
            f"group {self.groups} must divide both the {self.channels} channels and num_output {self.filters}",
        )
        weights = Parameter((*self.weight_matrix(), *self.sliding.kernel), settings.weight_filler)
        return [weights, Parameter((self.filters,), settings.bias_filler)] if settings.bias_term else [weights]

    def geometry(self, rank: int) -> Sliding:
        return read_sliding(self.spec.convolution_param, rank)

    def filters_and_groups(self) -> Shape:
        return self.spec.convolution_param.num_output, self.spec.convolution_param.group

    def weight_matrix(self) -> Shape:
        return self.filters, self.channels // self.groups

    def pads(self, size: Shape) -> tuple[Shape, Shape]:
        """Before and after an input of that size."""
        settings = self.spec.convolution_param
        require(not (settings.adj or settings.adj_h or settings.adj_w), "adj belongs to the type Deconvolution")
        return uneven_pads(settings, self.sliding, size) or (self.sliding.pad, self.sliding.pad)

    def _padded(self, x: Tensor) -> tuple[Tensor, Shape]:
        """With any pads that `sliding` does not hold written out, and where x lies in that."""
        before, after = self.pads(x.shape[2:])
        if stays_equal(before + after, self.sliding.pad * 2):
            return x, ()
        size = map(sum, zip(before, x.shape[2:], after, strict=True))
        return primitives.copy(primitives.pad(x, (0, 0, *before), (*x.shape[:2], *size))), (0, 0, *before)

    def apply(self, x: Tensor, weights: Tensor) -> Tensor:
        x = self._padded(x)[0]
        window_count(self.sliding, x.shape[2:])
        return convolve(x, weights, self.sliding, self.groups, self.arithmetic)

    def gradients(self, x: Tensor, weights: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        padded, origin = self._padded(x)
        dx = input_gradient(dy, weights, self.sliding, padded.shape[2:], self.groups, self.arithmetic)
        return dx.crop(origin, x.shape) if origin else dx, weight_gradient(
            padded, dy, self.sliding, self.groups, self.arithmetic
        )

    def _as_images(self, x: Tensor) -> Tensor:
        return reshape(x, (count(x.shape, 0, self.axis), *x.shape[self.axis :]))

    def forward(self, call: Call) -> Sequence[Tensor]:
        tops = []
        for x in call.bottoms:
            rank = self.axis + 1 + self.sliding.rank
            require(
                x.ndim == rank and x.shape[self.axis] == self.channels,
                f"its input has shape {x.shape}, but must have {rank} axes and {self.channels} channels",
            )
            y = self.relu.forward(with_bias(self.apply(self._as_images(x), call.params[0]), 1, *call.params[1:]))
            tops.append(reshape(y, (*x.shape[: self.axis], *y.shape[1:])))
        return tops

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        dys = [self._as_images(dy) for dy in map(self.relu.backward, call.tops, top_diffs)]
        pairs = [
            self.gradients(self._as_images(x), call.params[0], dy) for x, dy in zip(call.bottoms, dys, strict=True)
        ]
        dxs = [reshape(dx, x.shape) for x, (dx, _) in zip(call.bottoms, pairs, strict=True)]
        biases = [add(*(bias_gradient(dy, 1) for dy in dys)) for _ in call.params[1:]]
        return [*dxs, add(*(dw for _, dw in pairs)), *biases]

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return sum(convolution_flops(shape, parameters[0]) for shape in outputs)

    def max_norm_axes(self) -> Sequence[int] | None:
        return range(1, 2 + self.sliding.rank)

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return window_centres(settings).inverse()

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        settings = spec.convolution_param
        return Drawing("#FF5050", window=settings, edge_label=str(settings.num_output), shows_rates=True)


@register("Deconvolution")
class Deconvolution(Convolution):
    """A convolution's transpose: its backward pass, run forward."""

    def weight_matrix(self) -> Shape:
        return self.channels, self.filters // self.groups

    def pads(self, size: Shape) -> tuple[Shape, Shape]:
        """What is cut from either end of the top. OpenCV's adj gives some back, so the second may be negative."""
        settings, sliding = self.spec.convolution_param, self.sliding
        adj = (settings.adj_h, settings.adj_w) if settings.adj_h or settings.adj_w else (settings.adj,) * sliding.rank
        require(len(adj) == sliding.rank, f"adj_h and adj_w need 2 spatial axes, but there are {sliding.rank}")
        require(all(map(operator.lt, adj, sliding.stride)), f"adj {adj} must be less than the stride {sliding.stride}")
        same = tuple((n - 1) * stride + 1 + more for n, stride, more in zip(size, sliding.stride, adj, strict=True))
        before, after = uneven_pads(settings, sliding, same) or (sliding.pad, sliding.pad)
        if settings.pad_mode == pb.ConvolutionParameter.SAME:
            after = tuple(kernel - 1 - pad for kernel, pad in zip(sliding.kernel, before, strict=True))
        return before, tuple(map(operator.sub, after, adj))

    def apply(self, x: Tensor, weights: Tensor) -> Tensor:
        before, after = self.pads(x.shape[2:])
        size = tuple(n - a - b for n, a, b in zip(self.sliding.covered(x.shape[2:]), before, after, strict=True))
        require(all(n > 0 for n in size), f"pad {before} leaves nothing of an input of size {x.shape[2:]}")
        return input_gradient(x, weights, self.sliding._replace(pad=before), size, self.groups, self.arithmetic)

    def gradients(self, x: Tensor, weights: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        sliding, (before, after) = self.sliding, self.pads(x.shape[2:])
        if not before == after == sliding.pad:
            dy = primitives.copy(primitives.pad(dy, (0, 0, *before), (*dy.shape[:2], *sliding.covered(x.shape[2:]))))
            sliding = sliding._replace(pad=(0,) * sliding.rank)
        return convolve(dy, weights, sliding, self.groups, self.arithmetic), weight_gradient(
            dy, x, sliding, self.groups, self.arithmetic
        )

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return sum(convolution_flops(shape, parameters[0]) for shape in inputs)

    def max_norm_axes(self) -> Sequence[int] | None:
        return None

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        return window_centres(settings)
