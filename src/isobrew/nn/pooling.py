"""The windows of pooling, over any number of axes, and what each method makes of them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.extent import less
from isobrew.ir.primitives import ScalarFunctions, integers, number, reshape
from isobrew.ir.random import uniform
from isobrew.ir.reduction import total
from isobrew.ir.scalar import FLOAT_MAX, Scalar, bits, fma, from_bits, maximum, minimum, select, to_float
from isobrew.ir.tensor import Shape, Tensor, replaced, row_major_strides
from isobrew.ir.types import Array, limits
from isobrew.limits import MAX_ELEMENTS
from isobrew.nn.sliding import Sliding, fold_taps, patches, sum_over_windows

# The pixel that a window chose is kept as an integer in a float's bits, so that it is exact in any image.
NO_PIXEL = -1.0


class Windows(NamedTuple):
    """The windows over a batch of images."""

    sliding: Sliding
    image: Shape  # (N, C, *size)
    grid: Shape  # how many windows there are along each axis
    counts_padding: bool = True  # in an average's divisor
    uneven_end: Shape = ()  # the pads after the image, if they are not those before it

    @classmethod
    def over(cls, image: Shape, sliding: Sliding, rounds_up: bool = True) -> "Windows":
        """Rounding up lets the last window hang over the edge. With any padding it must start inside the image."""
        grid = []
        for n, kernel, stride, pad in zip(image[2:], sliding.kernel, sliding.stride, sliding.pad, strict=True):
            last = (n + 2 * pad - kernel + (stride - 1 if rounds_up else 0)) // stride
            grid.append(last + (less(last * stride, n + pad) if any(sliding.pad) else 1))
        require(
            all(n > 0 for n in (*grid, *image[2:])),
            f"a kernel of size {sliding.kernel} does not fit an input of size {image[2:]} with pad {sliding.pad}",
        )
        covered = sliding.covered(grid)
        require(
            math.prod(image[:2]) * math.prod(covered) <= MAX_ELEMENTS,
            f"its kernel and stride span {covered} pixels, too many for an input of shape {image}",
        )
        return cls(sliding, image, tuple(grid))

    @classmethod
    def between(cls, image: Shape, sliding: Sliding, before: Shape, after: Shape, rounds_up: bool) -> "Windows":
        """With a pad for each side. The rule for dropping a last window is OpenCV's."""
        require(
            all(map(operator.lt, before + after, sliding.kernel * 2)),
            f"its pads {before} and {after} must be less than the kernel size {sliding.kernel}",
        )
        padded = (*image[:2], *map(sum, zip(before, image[2:], after, strict=True)))
        sides = zip(cls.over(padded, sliding, rounds_up).grid, image[2:], after, sliding.stride, strict=True)
        grid = tuple(count - less(0, pad) * less(n + pad - 1, (count - 1) * stride) for count, n, pad, stride in sides)
        return cls(sliding._replace(pad=before), image, grid, uneven_end=after)

    @property
    def pad_end(self) -> Shape:
        return self.uneven_end or self.sliding.pad

    @property
    def shape(self) -> Shape:
        return (*self.image[:2], *self.grid)

    @property
    def is_global(self) -> bool:
        return (
            self.sliding.kernel == self.image[2:]
            and not any(self.sliding.pad)
            and all(n == 1 for n in self.grid)
            and not any(self.pad_end)
        )

    def fold(self, step: ScalarFunctions, initial: Sequence[float], *tensors: Tensor) -> list[Tensor]:
        """A window as large as the image changes with it, so its taps are not written out."""
        return (primitives.fold if self.is_global else fold_taps)(step, initial, *tensors, axes=self.sliding.rank)

    def taps(self, x: Tensor, fill: float = 0.0) -> Tensor:
        return patches(x, self.sliding, self.grid, fill)

    def pixels(self) -> Tensor:
        """Each tap's row-major position in its plane."""
        steps = row_major_strides(self.image[2:])
        moves, start = map(operator.mul, self.sliding.stride, steps), -sum(map(operator.mul, self.sliding.pad, steps))
        return integers((*self.shape, *self.sliding.kernel), (0, 0, *moves, *steps), start)

    def to_image(
        self, term: primitives.ScalarFunction, outputs: Sequence[Tensor], inputs: Sequence[Tensor] = ()
    ) -> Tensor:
        if self.is_global:
            return primitives.map(term, *(tensor.broadcast(self.image) for tensor in (*outputs, *inputs)))
        return sum_over_windows(term, self.sliding, self.image[2:], outputs, inputs)

    def divided_by_area(self, y: Tensor) -> Tensor:
        """Divides by each window's area, which leaves out what hangs over the padded image."""
        if self.is_global:
            return primitives.map(lambda y, area: y / from_bits(area), y, number(math.prod(self.sliding.kernel)))
        rank, rooms, starts = self.sliding.rank, [], []
        for axis, (n, stride, pad) in enumerate(
            zip(self.image[2:], self.sliding.stride, self.sliding.pad, strict=True)
        ):
            steps = [-stride * (k == axis + 2) for k in range(y.ndim)]
            rooms.append(integers(y.shape, steps, n + pad + self.pad_end[axis] * self.counts_padding))
            starts += [] if self.counts_padding else [integers(y.shape, steps, pad)]

        def divided(y: Scalar, *bounds: Scalar) -> Scalar:
            sides = [minimum(room, kernel) for room, kernel in zip(bounds, self.sliding.kernel, strict=False)]
            for axis, padding in enumerate(bounds[rank:]):
                sides[axis] -= maximum(padding, 0)
            return y / to_float(functools.reduce(operator.mul, sides))

        return primitives.map(divided, y, *rooms, *starts)


class Bins(Windows):
    """Windows that tile the padded image. Their size changes with it, so it is kept out of the kernels' code."""

    def fold(self, step: ScalarFunctions, initial: Sequence[float], *tensors: Tensor) -> list[Tensor]:
        return primitives.fold(step, initial, *tensors, axes=2)

    def divided_by_area(self, y: Tensor) -> Tensor:
        return primitives.map(lambda y, area: y / from_bits(area), y, number(math.prod(self.sliding.kernel)))


def max_pool(x: Tensor, windows: Windows) -> list[Tensor]:
    """The maximum of each window, and the first pixel that holds it."""

    def step(best: Scalar, chosen: Scalar, x: Scalar, pixel: Scalar) -> list[Scalar]:
        return [select(x > best, x, best), select(x > best, from_bits(pixel), chosen)]

    return windows.fold(step, [-FLOAT_MAX, NO_PIXEL], windows.taps(x, -math.inf), windows.pixels())


def chosen_pixel_gradient(dy: Tensor, chosen: Tensor, windows: Windows) -> Tensor:
    """Gives each window's gradient to the pixel that it chose."""
    pixels = integers(windows.image, (0, 0, *row_major_strides(windows.image[2:])))
    return windows.to_image(lambda dy, chosen, own: select(bits(chosen).equals(own), dy, 0.0), [dy, chosen], [pixels])


def window_sums(x: Tensor, windows: Windows) -> Tensor:
    return windows.fold(lambda so_far, x: [so_far + x], [0.0], windows.taps(x))[0]


def average_pool(x: Tensor, windows: Windows) -> Tensor:
    if not windows.is_global:
        return windows.divided_by_area(window_sums(x, windows))
    # Without the axes of extent 1, the division joins the sum's kernel.
    return reshape(windows.divided_by_area(reshape(total(x, range(2, x.ndim)), x.shape[:2])), windows.shape)


def average_pool_gradient(dy: Tensor, windows: Windows) -> Tensor:
    return windows.to_image(lambda share: share, [windows.divided_by_area(dy)])


def sample_pool(random: Callable[..., Tensor], x: Tensor, windows: Windows) -> list[Tensor]:
    """A pixel of each window, drawn with probability proportional to its value: that value, and the pixel.

    `random(function, shape, *tensors)` maps a function of random words and elements.
    """

    def step(so_far: Scalar, y: Scalar, chosen: Scalar, x: Scalar, pixel: Scalar, goal: Scalar) -> list[Scalar]:
        reached = (chosen < 0) & (so_far + x >= goal)
        return [so_far + x, select(reached, x, y), select(reached, from_bits(pixel), chosen)]

    taps = windows.taps(x)
    goal = random(lambda words, whole: (1 - uniform(words)) * whole, windows.shape, window_sums(x, windows))
    return windows.fold(step, [0.0, 0.0, NO_PIXEL], taps, windows.pixels(), goal.broadcast(taps.shape, 0))[1:]


def expected_pool(x: Tensor, windows: Windows) -> list[Tensor]:
    """What `sample_pool` gives on average, sum(x^2) / sum(x), and the sum."""
    whole, squares = windows.fold(lambda a, b, x: [a + x, fma(x, x, b)], [0.0, 0.0], windows.taps(x))
    return [primitives.map(lambda whole, squares: select(whole > 0, squares / whole, 0.0), whole, squares), whole]


def expected_pool_gradient(x: Tensor, y: Tensor, whole: Tensor, dy: Tensor, windows: Windows) -> Tensor:
    share = primitives.map(lambda dy, whole: select(whole > 0, dy / whole, 0.0), dy, whole)
    return windows.to_image(lambda share, y, x: share * (2 * x - y), [share, y], [x])


def dilated_max_pool(x: Tensor, sliding: Sliding, grid: Shape) -> Tensor:
    """Unlike `max_pool`, it gives the type's lowest value for a window that holds no number."""
    lowest = limits(x.dtype)[0]
    taps = patches(x, sliding, grid, lowest)
    return fold_taps(lambda best, x: [select(x > best, x, best)], [lowest], taps, axes=sliding.rank, dtype=x.dtype)[0]


def _taps_between(windows: int, kernel: int, stride: int, dilation: int, low: int, high: int) -> Array:
    """How many of each window's taps lie in that range of a padded axis."""
    taps = np.arange(windows)[:, None] * stride + np.arange(kernel) * dilation
    return np.asarray(((taps >= low) & (taps < high)).sum(axis=1))


def dilated_average_pool(x: Tensor, sliding: Sliding, grid: Shape, pad_end: Shape, counts_padding: bool) -> Tensor:
    """Unlike `average_pool`, it adds a window's taps in row-major order even if the window is the whole image."""
    windows = patches(x, sliding, grid)
    sums = fold_taps(lambda so_far, x: [so_far + x], [0.0], windows, axes=sliding.rank, dtype=x.dtype)[0]
    counts = []
    for k, (kernel, stride, first, dilation) in enumerate(zip(*sliding, strict=True)):
        low, high = (0, first + x.shape[2 + k] + pad_end[k]) if counts_padding else (first, first + x.shape[2 + k])
        sizes, shape = (grid[k], kernel, stride, dilation, low, high), replaced((1,) * x.ndim, 2 + k, grid[k])
        counts.append(primitives.tabulated(_taps_between, sizes, shape, x.dtype))
    return primitives.map(lambda y, *counts: y / functools.reduce(operator.mul, counts), sums, *counts)
