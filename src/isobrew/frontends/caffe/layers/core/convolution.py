"""Layers with a matrix of weights: Convolution, Deconvolution and InnerProduct, and Im2col."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, Parameter, register
from isobrew.frontends.caffe.layers.uneven_pads import uneven_pads
from isobrew.ir import primitives
from isobrew.ir.primitives import add, matmul, reshape
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.broadcasting import bias_gradient, with_bias
from isobrew.nn.convolution import convolve, input_gradient, weight_gradient, without_subnormals
from isobrew.nn.matrices import matrix_gradient
from isobrew.nn.shapes import axis_of, count
from isobrew.nn.sliding import Sliding, patches

from .activations import FusedReLU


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


def _window_count(sliding: Sliding, size: Shape) -> Shape:
    found = sliding.count(size)
    require(
        min(found, default=1) > 0,
        f"a kernel that spans {sliding.span} does not fit an input of size {size} with pad {sliding.pad}",
    )
    return found


@register("Convolution", "DepthwiseConvolution")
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
        if before == after == self.sliding.pad:
            return x, ()
        size = map(sum, zip(before, x.shape[2:], after, strict=True))
        return primitives.copy(primitives.pad(x, (0, 0, *before), (*x.shape[:2], *size))), (0, 0, *before)

    def apply(self, x: Tensor, weights: Tensor) -> Tensor:
        x = self._padded(x)[0]
        _window_count(self.sliding, x.shape[2:])
        return convolve(x, weights, self.sliding, self.groups)

    def gradients(self, x: Tensor, weights: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        padded, origin = self._padded(x)
        dx = input_gradient(dy, weights, self.sliding, padded.shape[2:], self.groups)
        return dx.crop(origin, x.shape) if origin else dx, weight_gradient(padded, dy, self.sliding, self.groups)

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
        require(all(map(int.__lt__, adj, sliding.stride)), f"adj {adj} must be less than the stride {sliding.stride}")
        same = tuple((n - 1) * stride + 1 + more for n, stride, more in zip(size, sliding.stride, adj, strict=True))
        before, after = uneven_pads(settings, sliding, same) or (sliding.pad, sliding.pad)
        if settings.pad_mode == pb.ConvolutionParameter.SAME:
            after = tuple(kernel - 1 - pad for kernel, pad in zip(sliding.kernel, before, strict=True))
        return before, tuple(map(int.__sub__, after, adj))

    def apply(self, x: Tensor, weights: Tensor) -> Tensor:
        before, after = self.pads(x.shape[2:])
        size = tuple(n - a - b for n, a, b in zip(self.sliding.covered(x.shape[2:]), before, after, strict=True))
        require(min(size, default=1) > 0, f"pad {before} leaves nothing of an input of size {x.shape[2:]}")
        return input_gradient(x, weights, self.sliding._replace(pad=before), size, self.groups)

    def gradients(self, x: Tensor, weights: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        sliding, (before, after) = self.sliding, self.pads(x.shape[2:])
        if not before == after == sliding.pad:
            dy = primitives.copy(primitives.pad(dy, (0, 0, *before), (*dy.shape[:2], *sliding.covered(x.shape[2:]))))
            sliding = sliding._replace(pad=(0,) * sliding.rank)
        return convolve(dy, weights, sliding, self.groups), weight_gradient(dy, x, sliding, self.groups)


@register("Im2col")
class Im2col(DeviceLayer):
    """Each window's channels and taps become the channels of one pixel."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        self.axis = axis_of(bottoms[0], self.spec.convolution_param.axis)
        self.sliding = read_sliding(self.spec.convolution_param, len(bottoms[0]) - self.axis - 1)
        given = uneven_pads(self.spec.convolution_param, self.sliding, bottoms[0][self.axis + 1 :])
        require(not given, "it takes neither pad_mode nor a pad for each side")
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,), first, rank = call.bottoms, self.axis + 1, self.sliding.rank
        require(x.ndim == first + rank, f"its input has shape {x.shape}, but must have {first + rank} axes")
        windows = patches(x, self.sliding, _window_count(self.sliding, x.shape[first:]))
        taps_first = windows.transpose(*range(first), *range(x.ndim, windows.ndim), *range(first, x.ndim))
        return [primitives.merged(taps_first, self.axis, 1 + rank)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), (dy,), taps = call.bottoms, top_diffs, count(self.sliding.kernel)
        rows = primitives.coordinate((taps, 1, taps), 0), primitives.coordinate((taps, 1, taps), 2)
        identity = reshape(primitives.map(lambda i, j: to_float(i.equals(j)), *rows), (taps, 1, *self.sliding.kernel))
        planes = reshape(dy, (count(x.shape, 0, self.axis + 1), taps, *dy.shape[self.axis + 1 :]))
        return [reshape(input_gradient(planes, identity, self.sliding, x.shape[self.axis + 1 :]), x.shape)]


@register("InnerProduct")
class InnerProduct(DeviceLayer):
    """y = x weights^T + bias, where a row of x is everything from `axis` on."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.inner_product_param
        require(settings.num_output, "num_output must be given and positive")
        self.relu = FusedReLU(settings.relu, settings.negative_slope)
        self.inputs = count(bottoms[0], axis_of(bottoms[0], settings.axis))
        shape = (self.inputs, settings.num_output) if settings.transpose else (settings.num_output, self.inputs)
        weights = Parameter(shape, settings.weight_filler)
        return [weights, Parameter((settings.num_output,), settings.bias_filler)] if settings.bias_term else [weights]

    def _matrix(self, call: Call) -> Tensor:
        """Inputs by outputs."""
        weights = without_subnormals(call.params[0])
        return weights if self.settings.transpose else weights.transpose(1, 0)

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        axis = axis_of(x.shape, self.settings.axis)
        require(
            count(x.shape, axis) == self.inputs,
            f"its weights take {self.inputs} inputs, but an input of shape {x.shape} gives {count(x.shape, axis)}",
        )
        y = matmul(reshape(x, (*x.shape[:axis], self.inputs)), self._matrix(call))
        return [self.relu.forward(with_bias(y, axis, *call.params[1:]))]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        (x,), dy = call.bottoms, self.relu.backward(call.tops[0], top_diffs[0])
        rows = count(dy.shape, 0, -1)
        flat_x, flat_dy = reshape(x, (rows, self.inputs)), reshape(dy, (rows, dy.shape[-1]))
        dx = matmul(flat_dy, self._matrix(call).transpose(1, 0))
        pair = (flat_dy, flat_x) if self.settings.transpose else (flat_x, flat_dy)
        dw = matrix_gradient(*pair)
        dx = reshape(dx, x.shape)
        if x.ndim > 2 and dy.ndim == 2:  # back to the layout that the layers over images work in
            dx = primitives.copy(dx, inner=1)
        return [dx, dw, *(bias_gradient(flat_dy, 1) for _ in call.params[1:])]
