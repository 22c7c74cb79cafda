"""Random programs as Functions, whose input has another size in every call."""

import random

import numpy as np
from random_programs import EXTENTS, BlockProgram, RandomProgram
from support import awkward
from typed_programs import TypedProgram
from typed_values import TYPES, edges

from isobrew.ir import primitives as p
from isobrew.ir.scalar import to_float
from isobrew.ir.tensor import replaced
from isobrew.ir.types import FLOAT32, INT32
from isobrew.runtime.function import Function, Traced
from isobrew.runtime.storage import ChangeCount
from isobrew.runtime.variable import Variable

MAX_OUTPUTS = 6
NOISE = 256  # numbers from which a program's other operands are drawn


class ExtentRandom(random.Random):
    """Draws below a symbolic limit without fixing it."""

    def randrange(self, stop):
        return self.getrandbits(16) * stop // 2**16

    def randint(self, least, most):
        return least + self.randrange(most - least + 1)


class Resized:
    """Replaces whatever a random program would make in NumPy from a shape."""

    def __init__(self, seed, x, noise):
        self.rng, self.noise, self.arrays, self.pool = ExtentRandom(seed), noise, {}, [x]
        self.grow()

    def given(self, shape, is_parameter=False, dtype=None):
        source, step = (
            self.noise(self.rng.choice(self.types) if dtype is None else dtype),
            2 * self.rng.randrange(99) + 1,
        )
        if not shape:
            return source.at(0, step)
        places = p.map(lambda i: (i * step + (i >> 8)) & (NOISE - 1), p.positions(shape), dtype=INT32)
        return p.gather(source.broadcast(replaced((1,) * len(shape), 0, NOISE), 0), 0, places)


class ResizedProgram(Resized, RandomProgram):
    types = (FLOAT32,)

    def add_made_up(self, x):
        return [p.map(lambda a, b, i: a * b + to_float(i), x, p.full(x.shape, 1.5), p.positions(x.shape))]

    def add_lookup(self, x):
        if not x.ndim:
            return []
        axis, extent = self.rng.randrange(x.ndim), self.rng.choice([*EXTENTS, *x.shape])
        gathers = self.rng.random() < 0.5
        indices = self.given(replaced(x.shape, axis, extent) if gathers else x.shape)
        indices = p.map(lambda a: a * 4, indices)
        return [p.gather(x, axis, indices, 7.0) if gathers else p.scatter_add(x, axis, indices, extent)]


class ResizedBlockProgram(Resized, BlockProgram):
    types = (FLOAT32,)


class ResizedTypedProgram(Resized, TypedProgram):
    types = TYPES


def numbers(rng, shape, dtype):
    return awkward(rng, shape, 0.002) if dtype == FLOAT32 else rng.choice(edges(dtype), shape)


class ResizedFunction:
    def __init__(self, kind, seed, calls=10):
        rng, self.kind, self.seed = random.Random(seed), kind, seed
        shape = [rng.choice(EXTENTS[:-1]) for _ in range(rng.choice([1, 2, 3, 4, 4, 4]))]
        varying = rng.sample(range(len(shape)), rng.randint(1, min(len(shape), 3)))
        most = {1: 700, 2: 40, 3: 14}[len(varying)]
        if len(shape) == 4 and rng.random() < 0.7:  # an image
            varying, most = rng.choice([[2, 3], [0, 2, 3]]), 20
            shape[0] = min(shape[0], 2)
        self.dtype = rng.choice(kind.types)
        self.shapes = [
            tuple(
                rng.randint(1, 4 if k == 0 and 3 in varying else most) if k in varying else n
                for k, n in enumerate(shape)
            )
            for _ in range(calls)
        ]

    def results(self, device):
        """Each call's outputs, and how many calls traced nothing."""
        rng, changes, traces = np.random.default_rng(self.seed), ChangeCount(), []
        x = Variable(dtype=self.dtype)
        outputs = {(k, dtype): Variable(dtype=dtype) for k in range(MAX_OUTPUTS) for dtype in TYPES}
        noise = {dtype: Variable((NOISE,), changes=changes, dtype=dtype) for dtype in TYPES}
        for dtype, variable in noise.items():
            variable.storage.write(numbers(rng, NOISE, dtype))

        def trace(tracer):
            traces.append(x.shape)
            program = self.kind(self.seed, tracer.get(x), lambda dtype: tracer.get(noise[dtype]))
            for variable in outputs.values():
                tracer.new_shapes[variable] = (0,)  # unless this program writes it
            for k, tensor in enumerate(program.outputs[-MAX_OUTPUTS:]):
                tracer.set(outputs[k, tensor.dtype], tensor)

        function, found = Function([Traced(trace)], parameters_are_constant=self.seed % 2 == 0), []
        for shape in self.shapes:
            x.reshape(*shape)
            x.storage.write(numbers(rng, shape, self.dtype))
            function(device)
            found += [y.storage.copy(y.shape) for y in outputs.values() if y.shape != (0,)]
        return found, len(set(self.shapes) - set(traces))
