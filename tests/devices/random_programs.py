"""Seeded random programs of primitives: awkward shapes and views, in combinations that no model has."""

import math
import random

import numpy as np
from support import awkward

from isobrew.ir import primitives as p
from isobrew.ir import reduction
from isobrew.ir.arithmetic import BLOCK16, DEFAULT
from isobrew.ir.scalar import fma, maximum, select, to_float
from isobrew.ir.tensor import Value, replaced
from isobrew.nn import convolution
from isobrew.nn import sliding as windows
from isobrew.nn.matrices import times_weights
from isobrew.nn.sliding import Sliding
from isobrew.plan.program import Program

EXTENTS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33]
WIDTHS = [16, 20, 32, 48, 64, 64, 70, 96, 128, 128]  # of layers that block16 rounds
MAX_SIZE = 40_000
UNARY = [lambda a: a, lambda a: maximum(a, 0.0), lambda a: a * 0.5 + 1, lambda a: -a, lambda a: a / 3]
BINARY = [lambda a, b: a + b, lambda a, b: a * b, lambda a, b: select(a > b, a, b), lambda a, b: fma(a, 0.75, b)]


class RandomProgram:
    arithmetic = DEFAULT

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.arrays, self.parameters, self.pool = {}, set(), []
        self.pool.append(self.given(self.shape(self.rng.choice([0, 1, 2, 3, 4, 4, 4]))))
        self.grow()
        self.updates = {}
        for value in list(self.arrays):
            fitting = [tensor for tensor in self.pool if tensor.shape == value.shape]
            if fitting and self.rng.random() < 0.35:
                self.updates[value] = self.update(value, self.rng.choice(fitting))
        self.constant = self.rng.random() < 0.5

    def grow(self):
        steps = self.steps()
        for _ in range(self.rng.randint(3, 14)):
            made = self.rng.choice(steps)(self.rng.choice(self.pool[-self.rng.choice([1, 1, 3, 99]) :]))
            self.pool += [tensor for tensor in made if tensor.size <= MAX_SIZE]
        self.outputs = [tensor for tensor in self.pool[:-1] if self.rng.random() < 0.25] + self.pool[-1:]

    def steps(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        return steps + [self.add_map] * 5 + [self.add_reduction, self.add_view, self.add_concatenation] * 2

    def update(self, value, new):
        return self.rng.choice([new, p.map(self.rng.choice(BINARY), value.whole(), new)])

    def results(self, device, fuse=True, compile=None):
        """The outputs and the inputs after each of two runs, so the second meets what the first left behind."""
        inputs = {value: device.upload(array, value.dtype) for value, array in self.arrays.items()}
        program = Program(inputs, self.outputs, self.updates, self.parameters, self.constant, fuse)
        executable, found = compile(device, program) if compile else device.compile(program), []
        for _ in range(2):
            executable.run()
            found += [device.download(placed) for placed in (*executable.outputs, *inputs.values())]
        return found

    def shape(self, rank):
        shape = [0 if self.rng.random() < 0.015 else self.rng.choice(EXTENTS) for _ in range(rank)]
        return tuple(shape) if math.prod(shape) <= MAX_SIZE // 8 else self.shape(rank)

    def given(self, shape, is_parameter=False):
        value = Value(shape)
        self.arrays[value] = awkward(self.numbers, value.shape, self.rng.choice([0, 0, 0, 0.003])).astype(np.float32)
        if is_parameter or self.rng.random() < 0.2:
            self.parameters.add(value)
        return value.whole()

    def like(self, shape):
        known = [tensor for tensor in (*self.pool, *(v.whole() for v in self.arrays)) if tensor.shape == tuple(shape)]
        return self.rng.choice(known) if known and self.rng.random() < 0.75 else self.given(shape)

    def image(self, x, channels=None):
        """x, or something else if it cannot be one."""
        if 3 <= x.ndim <= 5 and 0 not in x.shape[1:] and x.size <= MAX_SIZE // 8 and channels in (None, x.shape[1]):
            return x
        size = [self.rng.randint(4 if channels else 1, 13) for _ in range(2)]
        return self.given((self.rng.randint(1, 2), channels or self.rng.choice(EXTENTS), *size))

    def sliding(self, size, dilations=(1,)):
        axes = []
        for extent in size:
            kernel, dilation = self.rng.choice([1, 2, 3, 3, 3, 4][: 9 - 2 * len(size)]), self.rng.choice(dilations)
            least = -((extent - (kernel - 1) * dilation - 1) // 2)
            axes.append((kernel, self.rng.choice([1, 1, 2, 3]), max(least, self.rng.choice([0, 0, 1, 2])), dilation))
        return Sliding(*zip(*axes, strict=True))

    def add_map(self, x):
        if self.rng.random() < 0.35:
            return [p.map(self.rng.choice(UNARY), x)]
        share = self.rng.choice([0, 0, 0.6])
        other = self.like([1 if self.rng.random() < share else extent for extent in x.shape])
        if self.rng.random() < 0.2:
            return p.map_many(lambda a, b: [a - b, b, a * a], x, other)
        inner = self.rng.randrange(x.ndim) if x.ndim and self.rng.random() < 0.15 else None
        return [p.map(self.rng.choice(BINARY), x, other, inner=inner)]

    def add_made_up(self, x):
        made = self.rng.choice([p.full(x.shape, 1.5), p.literal(self.numbers.standard_normal(x.shape))])
        return [made, p.map(lambda a, b, i: a * b + to_float(i), x, made, p.positions(x.shape))]

    def add_view(self, x):
        if not x.ndim or not x.size:
            return [x.broadcast((2, *x.shape))]
        axis, same = self.rng.randrange(x.ndim), [(k, 1) for k in range(x.ndim)]
        extent, start = x.shape[axis], self.rng.randrange(x.shape[axis])
        backwards = replaced(same, axis, (axis, -1)), replaced((0,) * x.ndim, axis, extent - 1)
        views = [
            x.transpose(*self.rng.sample(range(x.ndim), x.ndim)),
            x.part(axis, start, self.rng.randint(1, extent - start)),
            x.at(axis, start),
            x.view(x.shape, *backwards),
            x.view(replaced(x.shape, axis, -(-extent // 2)), replaced(same, axis, (axis, 2))),
            x.broadcast([3 if n == 1 else n for n in x.shape]),
            p.copy(p.pad(x, replaced((0,) * x.ndim, axis, 1), replaced(x.shape, axis, extent + 3), -2.0)),
        ]
        return [self.rng.choice(views)]

    def add_reshape(self, x):
        if x.ndim < 2:
            return [p.reshape(x, (1, x.size, 1))]
        axis = self.rng.randrange(x.ndim - 1)
        joined = (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        ways = [p.reshape(x, joined), p.reshape(x, x.shape[::-1]), p.reshape(x, (x.size,))]
        return [self.rng.choice([*ways, p.merged(x, axis, 2)])]

    def add_concatenation(self, x):
        if not x.ndim:
            return []
        axis = self.rng.randrange(x.ndim)
        others = [self.like(replaced(x.shape, axis, self.rng.choice([x.shape[axis]] * 3 + [0, 1, 3]))) for _ in "ab"]
        pieces = [x, *(self.rng.choice([piece, p.map(UNARY[2], piece)]) for piece in others)]
        if self.rng.random() < 0.25:
            place = [lambda whole: whole.part(axis, 1, x.shape[axis])]
            return [p.assemble(replaced(x.shape, axis, x.shape[axis] + 2), [x], place)]
        return [p.concatenate(self.rng.sample(pieces, self.rng.randint(2, 3)), axis)]

    def add_reduction(self, x):
        """Several at once, of a cheap map, as a BatchNorm makes."""
        axes = self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))
        y = self.rng.choice([x, *self.add_map(x)])
        found = [reduction.total(y, axes), reduction.largest(x, axes)]
        found.append(reduction.sum_of(BINARY[1], y, self.like(x.shape), axes=axes))
        found = self.rng.sample(found, self.rng.randint(1, 3))
        return [*found, p.map(BINARY[0], self.rng.choice([y, found[0]]), p.add(*found))]

    def add_lookup(self, x):
        if not x.ndim:
            return []
        axis, extent = self.rng.randrange(x.ndim), self.rng.choice(EXTENTS)
        gathers = self.rng.random() < 0.5
        indices = self.given(replaced(x.shape, axis, extent) if gathers else x.shape)
        self.arrays[indices.value] = self.arrays[indices.value].clip(-1e30, 1e30) * 4
        return [p.gather(x, axis, indices, 7.0) if gathers else p.scatter_add(x, axis, indices, extent)]

    def add_matrix_product(self, x):
        if not x.ndim or x.shape[-1] > 600:
            x = self.given((self.rng.choice([1, 9, 50]), self.rng.choice([255, 257, 600])))
        columns = self.rng.choice([*EXTENTS, 64, 100]) if x.size < MAX_SIZE // 8 else 3
        weights = self.given((columns, x.shape[-1]), True).transpose(1, 0)
        return [p.matmul(x, self.rng.choice([weights, self.like(weights.shape)]))]

    def add_pooling(self, x):
        x = self.image(x)
        sliding = self.sliding(x.shape[2:])
        patches = windows.patches(x, sliding, sliding.count(x.shape[2:]), self.rng.choice([0.0, -math.inf]))
        fold, combine = self.rng.choice([windows.fold_taps, windows.fold_taps, p.fold]), self.rng.choice(BINARY)
        (y,) = fold(lambda a, b: [combine(a, b)], [1.0], patches, axes=sliding.rank)
        return [y, windows.sum_over_windows(BINARY[1], sliding, x.shape[2:], [y], [x])][: self.rng.randint(1, 2)]

    def add_convolution(self, x):
        x = self.image(x)
        channels = x.shape[1]
        groups = self.rng.choice([1, channels, *(g for g in (2, 3) if channels % g == 0)])
        width = self.rng.choice([1, 1, 2, 5, 20] if groups <= 3 else [1, 1, 1, 2])
        sliding = self.sliding(x.shape[2:], (1, 1, 2, 3))
        if channels > 40 and groups == 1:
            sliding = Sliding((1,) * sliding.rank, *sliding[1:])
        return self.convolved(x, sliding, groups, width)

    def add_winograd(self, x):
        if self.rng.random() < 0.5:  # the reference is slow at these
            return self.add_convolution(x)
        kernel, groups, dilation = self.rng.choice([3, 3, 5]), self.rng.choice([1, 1, 2]), self.rng.choice([1, 1, 2])
        x = self.image(x if x.ndim == 4 else x.at(0, 0) if x.ndim == 5 and x.size else self.given(()), 33 * groups)
        if x.ndim != 4:
            return []
        pad = dilation * (kernel // 2) + self.rng.choice([0, 0, 1])
        return self.convolved(x, Sliding((kernel,) * 2, (1, 1), (pad, pad), (dilation,) * 2), groups, 30)

    def convolved(self, x, sliding, groups, width):
        weights = self.given((groups * width, x.shape[1] // groups, *sliding.kernel), True)
        y = convolution.convolve(x, weights, sliding, groups, self.arithmetic)
        if self.rng.random() < 0.5:
            return [y]
        gradients = [
            convolution.input_gradient(y, weights, sliding, x.shape[2:], groups, self.arithmetic),
            convolution.weight_gradient(x, y, sliding, groups, self.arithmetic),
        ]
        return [y, *self.rng.sample(gradients, 2)]


class BlockProgram(RandomProgram):
    """Products over blocks, often one after another, with other steps in between."""

    arithmetic = BLOCK16

    def grow(self):
        between = [self.add_map] * 6 + [self.add_view, self.add_concatenation, self.add_reduction, self.add_reshape]
        for _ in range(self.rng.randint(2, 3)):
            for step in self.multiplied, *self.rng.choices([*between, self.normalized], k=self.rng.randint(0, 2)):
                made = step(self.rng.choice(self.pool[-self.rng.choice([1, 1, 1, 3]) :]))
                self.pool += [tensor for tensor in made if tensor.size <= MAX_SIZE]
        self.outputs = [tensor for tensor in self.pool[:-1] if self.rng.random() < 0.3] + self.pool[-1:]

    def normalized(self, x):
        """A reduction along rows that is no rounding, which a GPU may move into a product all the same."""
        if not x.ndim:
            return []
        last, fixed = [x.ndim - 1], reduction.Tree.FIXED
        peaks = reduction.largest(x, last, fixed)
        sums = reduction.sum_of(lambda a, peak: abs(a - peak), x, peaks, axes=last, tree=fixed)
        return [sums, p.map(lambda a, peak, total: (a - peak) / (total + 1), x, peaks, sums)]

    def multiplied(self, x):
        if x.ndim > 1 and x.size and x.shape[-1] in WIDTHS and x.shape[-1] >= 64:
            weights = (
                self.given((x.shape[-1], self.rng.choice(WIDTHS[4:])), True) for _ in range(self.rng.randint(1, 2))
            )
            return [times_weights(x, each, BLOCK16) for each in weights]
        if not (3 <= x.ndim <= 4 and x.size and x.shape[1] in WIDTHS):
            size = x.shape[-2:] if x.ndim > 1 and 0 < x.shape[-2] * x.shape[-1] < 150 else (self.rng.randint(1, 9), 7)
            if self.rng.random() < 0.3:
                return self.multiplied(self.given((*size, self.rng.choice(WIDTHS[4:]))))
            x = self.given((self.rng.randint(1, 2), self.rng.choice(WIDTHS), *size))
        groups = self.rng.choice([1, 1, 2]) if x.shape[1] >= 32 else 1
        found = self.convolved(x, self.sliding(x.shape[2:], (1, 1, 2)), groups, self.rng.choice(WIDTHS[: 10 // groups]))
        return found[::-1]
