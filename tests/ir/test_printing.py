"""Formulas show the order of operations, and write what they share once."""

import pytest

from isobrew.ir import primitives
from isobrew.ir.printing import Formulas, Printer
from isobrew.ir.scalar import fma, load, select
from isobrew.ir.tensor import Value

A, B, C = map(load, range(3))


def written(*roots):
    formulas = Formulas("abc".__getitem__)
    texts = formulas.texts(roots)
    return [*formulas.lines, *texts]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (A + B + C, "a + b + c"),
        (A + (B + C), "a + (b + c)"),
        (A - B * C, "a - b * c"),
        ((A - B) * C, "(a - b) * c"),
        (A / (B * C), "a / (b * c)"),
        (-(A + B), "-(a + b)"),
        (fma(A, 0.1, -0.0), "fma(a, 0.1, -0.0)"),
        (select((A + 1 < 2) & (B > 3), C, 1e39), "select((a + 1.0 < 2.0) & (3.0 < b), c, inf)"),
    ],
)
def test_a_formula(expression, text):
    assert written(expression) == [text]


def test_shared_subexpressions_are_written_once():
    assert written((A + B) * (A + B), (A + B) / C) == ["t0 = a + b", "t0 * t0", "t0 / c"]
    doubled = A
    for _ in range(2000):  # a tree of 2^2000 leaves, deeper than Python's stack
        doubled = doubled + doubled
    assert len(written(doubled)) == 2001


def test_indices_that_come_from_data():
    x, indices = Value((5, 3)).whole(), Value((5, 3)).whole()
    for made, start, end in [
        (primitives.gather(x, 1, indices), "  v0[i0, i1] = v2[i0, truncate(", " else 0.0]"),
        (primitives.scatter_add(x, 1, indices, 7), "  v0[i0, truncate(", " else skip] += v2[i0, k0]"),
    ]:
        last = Printer().node(made.value.node)[-1]
        assert last.startswith(start) and last.endswith(end)
