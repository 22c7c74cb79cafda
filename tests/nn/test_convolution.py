"""Every lowering of a convolution against the definition, written out tap by tap in float64."""

import numpy as np
import pytest
from convolution_cases import CONVOLUTIONS, convolution_case
from support import run

from isobrew.nn import convolution


def by_definition(x, weights, dy, sliding, groups):
    padded = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in sliding.pad)])
    y, dx, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(weights)

    def grouped(array):
        return array.reshape(len(x), groups, array.shape[1] // groups, -1)

    for tap in np.ndindex(sliding.kernel):
        geometry = zip(tap, sliding.dilation, sliding.stride, dy.shape[2:], strict=True)
        pixels = (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in geometry))
        matrix = weights[(..., *tap)].reshape(groups, -1, weights.shape[1])
        y += np.einsum("gfc,ngcp->ngfp", matrix, grouped(padded[pixels])).reshape(y.shape)
        dx[pixels] += np.einsum("gfc,ngfp->ngcp", matrix, grouped(dy)).reshape(dx[pixels].shape)
        dw[(..., *tap)] = np.einsum("ngfp,ngcp->gfc", grouped(dy), grouped(padded[pixels])).reshape(weights.shape[:2])
    return y, dx[(..., *(slice(pad, pad + n) for pad, n in zip(sliding.pad, x.shape[2:], strict=True)))], dw


@pytest.mark.parametrize(("name", "tolerance"), [("float64", 1e-12), ("cpu", 3e-6)])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_and_its_gradients(case, name, tolerance):
    x, weights, dy, sliding, groups = convolution_case(
        case, lambda rng, shape: rng.standard_normal(shape, np.float32).astype(np.float64)
    )

    def record(x, weights, dy):
        return [
            convolution.convolve(x, weights, sliding, groups),
            convolution.input_gradient(dy, weights, sliding, x.shape[2:], groups),
            convolution.weight_gradient(x, dy, sliding, groups),
        ]

    expected = by_definition(x, weights, dy, sliding, groups)
    for got, wanted in zip(run(name, record, x, weights, dy), expected, strict=True):
        assert np.linalg.norm(got - wanted) <= tolerance * np.linalg.norm(wanted)
