"""Random programs in which values of every type are mixed: loads, stores, fills and folds of each width."""

import numpy as np
from random_programs import EXTENTS, RandomProgram
from typed_values import TYPES, edges

from isobrew.ir import primitives as p
from isobrew.ir.casts import cast, converted
from isobrew.ir.tensor import Value, replaced
from isobrew.ir.types import BOOL, FLOAT16, FLOAT32, INT32, INT64
from isobrew.nn import reductions
from isobrew.nn import sliding as windows


class TypedProgram(RandomProgram):
    def steps(self):
        others = [self.add_reshape, self.add_reduction, self.add_lookup, self.add_pooling, self.add_matrix_product]
        return [self.add_map, self.add_cast, self.add_view, self.add_concatenation] * 2 + others

    def given(self, shape, is_parameter=False, dtype=None):
        value = Value(shape, dtype=self.rng.choice(TYPES) if dtype is None else dtype)
        self.arrays[value] = np.asarray(self.numbers.choice(edges(value.dtype), value.shape))
        if is_parameter or self.rng.random() < 0.2:
            self.parameters.add(value)
        return value.whole()

    def combined(self, x, other):
        def mix(a, b):
            b = cast(b, other.dtype, x.dtype)
            return a * b + a if x.dtype.kind != "b" and x.dtype != FLOAT16 else a ^ b if x.dtype == BOOL else b

        return p.map(mix, x, other, dtype=x.dtype)

    def update(self, value, new):
        return self.combined(value.whole(), new)

    def computable(self, x):
        return converted(x, {BOOL: INT32, FLOAT16: FLOAT32}.get(x.dtype, x.dtype))

    def add_map(self, x):
        share = self.rng.choice([0, 0, 0.6])
        return [self.combined(x, self.like([1 if self.rng.random() < share else extent for extent in x.shape]))]

    def add_cast(self, x):
        return [converted(x, self.rng.choice(TYPES))]

    def add_concatenation(self, x):
        if not x.ndim:
            return [p.full((3,), 1, x.dtype)]
        axis = self.rng.randrange(x.ndim)
        other = converted(self.like(replaced(x.shape, axis, self.rng.choice([x.shape[axis], 0, 1, 3]))), x.dtype)
        place = [lambda whole: whole.part(axis, 1, x.shape[axis])]
        spaced = p.assemble(replaced(x.shape, axis, x.shape[axis] + 2), [x], place)
        return [p.concatenate(self.rng.sample([x, other, spaced], self.rng.randint(2, 3)), axis)]

    def add_reduction(self, x):
        x, axes = self.computable(x), self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))
        found = [reductions.mean(x, axes), reductions.extreme(x, axes, self.rng.choice([1, -1]))]
        return [*found, *(reductions.arg_max(x, axis, 1, False) for axis in axes[:1])]

    def add_lookup(self, x):
        if not x.ndim:
            return []
        axis = self.rng.randrange(x.ndim)
        indices = self.given(replaced(x.shape, axis, self.rng.choice(EXTENTS)), dtype=self.rng.choice([INT32, INT64]))
        return [p.gather(x, axis, indices)]

    def add_pooling(self, x):
        x = self.computable(self.image(x))
        sliding = self.sliding(x.shape[2:])
        patches = windows.patches(x, sliding, sliding.count(x.shape[2:]), self.rng.choice([0, 7]))
        fold = self.rng.choice([windows.fold_taps, p.fold])
        return fold(lambda a, b: [a * 3 + b], [1], patches, axes=sliding.rank, dtype=x.dtype)

    def add_matrix_product(self, x):
        if not x.ndim or x.shape[-1] > 600:
            return []
        x = self.computable(x)
        return [self.add_cast(p.matmul(x, self.given((x.shape[-1], self.rng.choice(EXTENTS)), True, x.dtype)))[0]]
