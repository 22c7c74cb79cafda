"""Fillers: a parameter's first values, traced like any other computation so that every device draws the same."""

import math
from collections.abc import Callable

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir import primitives
from isobrew.ir.random import Words, normal, random, uniform
from isobrew.ir.reduction import sum_of, total
from isobrew.ir.scalar import Scalar, fma, from_bits, select, sqrt, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.shapes import count


def fill(filler: Message, shape: Shape, key: Tensor, stream: int) -> Tensor:
    def draw(function: Callable[..., Scalar], *numbers: float) -> Tensor:
        # As arguments rather than constants, so that one kernel serves every layer.
        arguments = [primitives.number(number) for number in numbers]
        return random(lambda words, *raw: function(words, *map(from_bits, raw)), shape, key, stream, *arguments)

    require(filler.sparse == -1 or filler.type == "gaussian", 'only the "gaussian" filler can be sparse')
    match filler.type:
        case "constant":
            return primitives.full(shape, filler.value)
        case "uniform":
            require(filler.min <= filler.max, f"the filler's min {filler.min:g} is above its max {filler.max:g}")
            return draw(_uniform, filler.min, filler.max)
        case "gaussian":
            require(filler.std >= 0 and filler.sparse >= -1, "the filler's std and sparse must not be negative")
            density = 1.0 if filler.sparse == -1 else filler.sparse / max(count(shape, 0, 1), 1)
            return draw(_gaussian, filler.mean, filler.std, density)
        case "xavier":
            limit = math.sqrt(3 / _fan(filler, shape))
            return draw(_uniform, -limit, limit)
        case "msra":
            return draw(_gaussian, 0.0, math.sqrt(2 / _fan(filler, shape)), 1.0)
        case "positive_unitball":
            drawn = draw(lambda words: 1 - uniform(words))
            return primitives.map(lambda x, row: x / row, drawn, total(drawn, range(1, len(shape))))
        case "gaussian_unitball":
            drawn = draw(normal)
            squares = sum_of(lambda x: x * x, drawn, axes=range(1, len(shape)))
            return primitives.map(lambda x, row: x / sqrt(row + 1e-12), drawn, squares)
        case "bilinear":
            return _bilinear(shape)
    known = "constant, uniform, gaussian, xavier, msra, positive_unitball, gaussian_unitball or bilinear"
    raise ModelError(f'unknown filler type "{filler.type}": use {known}')


def _uniform(words: Words, low: Scalar, high: Scalar) -> Scalar:
    return fma(uniform(words), high - low, low)


def _gaussian(words: Words, mean: Scalar, deviation: Scalar, density: Scalar) -> Scalar:
    return select(uniform(words[::-1]) < density, fma(normal(words), deviation, mean), 0.0)


def _fan(filler: Message, shape: Shape) -> float:
    fan_in, fan_out = count(shape, 1), count(shape, 0, 1) * count(shape, 2)
    fans = {pb.FillerParameter.FAN_IN: fan_in, pb.FillerParameter.FAN_OUT: fan_out}
    return fans.get(filler.variance_norm, (fan_in + fan_out) / 2) or 1


def _bilinear(shape: Shape) -> Tensor:
    require(len(shape) == 4 and shape[2] == shape[3], f"the bilinear filler needs a square 2-D kernel, not {shape}")
    centre, factor = (shape[3] - 1) / 2, (shape[3] + 1) // 2

    def tent(index: Scalar) -> Scalar:
        return 1 - abs(to_float(index) - centre) / factor

    rows, columns = primitives.coordinate(shape, 2), primitives.coordinate(shape, 3)
    return primitives.map(lambda row, column: tent(row) * tent(column), rows, columns)
