"""FlowNet2's Correlation."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.primitives import number
from isobrew.ir.scalar import Scalar, fma, from_bits
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn import taped_views
from isobrew.nn.shapes import count, require_images
from isobrew.nn.sliding import Sliding
from isobrew.nn.tape import Taped, gradients, mapped
from isobrew.nn.taped_sums import total


@register("Correlation", fork=Fork.FLOWNET)
class Correlation(DeviceLayer):
    """For each displacement, a channel: the mean product of a window of one bottom and the other's displaced one."""

    bottom_count = (2, 2)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.correlation_param
        require(settings.kernel_size % 2, "kernel_size must be given and odd")
        require(settings.HasField("max_displacement"), "max_displacement must be given")
        require(settings.stride_1 and settings.stride_2, "stride_1 and stride_2 must be positive")
        reach = settings.max_displacement // settings.stride_2
        self.displacements = range(-reach * settings.stride_2, reach * settings.stride_2 + 1, settings.stride_2)
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (a, b), settings = call.bottoms, self.settings
        require_images(a)
        require(a.shape == b.shape, f"its bottoms differ: shapes {a.shape}, {b.shape}")
        pad, kernel, start, stride = settings.pad, settings.kernel_size, settings.max_displacement, settings.stride_1
        padded = (*a.shape[:2], *(n + 2 * pad for n in a.shape[2:]))
        size = [(n - 2 * start - kernel) // stride + 1 for n in padded[2:]]
        require(
            all(n > 0 for n in size),
            f"its kernel and max_displacement do not fit an input of size {a.shape[2:]} with pad {pad}",
        )
        shape = (a.shape[0], len(self.displacements), len(self.displacements), *size, kernel, kernel, a.shape[1])

        def windows(x: Tensor, first: int, step: int) -> Tensor:
            x = primitives.copy(primitives.pad(x, (0, 0, pad, pad), padded))
            axis_steps = [(0, 1), (2, step), (3, step), (2, stride), (3, stride), (2, 1), (3, 1), (1, 1)]
            return x.view(shape, axis_steps, (0, 0, start + first, start + first))

        pair = windows(a, 0, 0), windows(b, self.displacements.start, self.displacements.step)
        (products,) = primitives.fold(lambda so_far, a, b: [fma(a, b, so_far)], [0.0], *pair, axes=3)
        means = primitives.map(lambda whole, n: whole / from_bits(n), products, number(kernel**2 * a.shape[1]))
        return [primitives.merged(means, 1, 2)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        """Derived from the same means, written as windows of the channels' sums."""
        settings, bottoms = self.settings, [Taped(x) for x in call.bottoms]
        pads, side = (0, 0, settings.pad, settings.pad), len(self.displacements)
        a, b = (taped_views.padded(x, pads, pads) for x in bottoms)

        def inside(x: Taped, border: int) -> Taped:
            shape = (*x.shape[:2], *(n - 2 * border for n in x.shape[2:]))
            return taped_views.sliced(x, (0, 0, border, border), (1,) * 4, shape)

        def square(x: Taped, kernel: int, stride: int, dilation: int) -> Taped:
            return taped_views.windows(x, Sliding((kernel,) * 2, (stride,) * 2, (0, 0), (dilation,) * 2))

        fixed = taped_views.arranged(inside(a, settings.max_displacement), [0, 1, 2, 3, None, None])
        moved = square(inside(b, settings.max_displacement + self.displacements.start), side, 1, settings.stride_2)
        products = taped_views.arranged(total(mapped(Scalar.__mul__, fixed, moved), [1]), [0, 4, 5, 2, 3])
        sums = taped_views.arranged(
            total(square(products, settings.kernel_size, settings.stride_1, 1), [5, 6]), range(5)
        )
        terms = number(settings.kernel_size**2 * a.shape[1])
        dy = primitives.map(lambda dy, n: dy / from_bits(n), top_diffs[0].split(1, side, side), terms)
        return gradients([sums], [dy], bottoms)

    def flops(self, inputs: Sequence[Shape], parameters: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return int(2 * count(outputs[0]) * self.settings.kernel_size**2 * inputs[0][1])
