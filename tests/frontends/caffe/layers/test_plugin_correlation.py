"""The example plugin, and the built-in layer that it stands in for."""

import itertools
import math

import numpy as np
import pytest
from layer_support import Case, build, check_gradients, run_pass
from plugin_support import add_example, own_types  # noqa: F401

SHAPE = (2, 3, 7, 8)
NAMES = "pad", "kernel_size", "max_displacement", "stride_1", "stride_2"
SETTINGS = [(4, 1, 4, 1, 2), (3, 3, 3, 2, 2), (1, 3, 2, 3, 1), (2, 1, 0, 1, 1)]


@pytest.fixture(params=["plugin", "built in"])
def either(request):
    if request.param == "plugin":
        add_example()


def case_of(settings):
    fields = " ".join(f"{name}: {value}" for name, value in zip(NAMES, settings, strict=True))
    return Case("Correlation", f"correlation_param {{ {fields} }}", (SHAPE, SHAPE))


def by_the_rule(a, b, pad, kernel, reach, stride_1, stride_2):
    a, b = (np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]) for x in (a, b))
    size = [math.ceil((n - 2 * (reach + kernel // 2)) / stride_1) for n in a.shape[2:]]
    moves = [k * stride_2 for k in range(-(reach // stride_2), reach // stride_2 + 1)]
    top = np.zeros((len(a), len(moves) ** 2, *size))
    for (channel, (dy, dx)), (i, j) in itertools.product(enumerate(itertools.product(moves, moves)), np.ndindex(*size)):
        y, x = i * stride_1 + reach, j * stride_1 + reach
        products = a[..., y : y + kernel, x : x + kernel] * b[..., y + dy : y + dy + kernel, x + dx : x + dx + kernel]
        top[:, channel, i, j] = products.mean((1, 2, 3))
    return top


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_values_and_gradients(settings, either):
    a, b = np.random.default_rng(0).standard_normal((2, *SHAPE), np.float32)
    (top,) = run_pass(build(case_of(settings), "reference"), [a, b]).tops
    np.testing.assert_allclose(top, by_the_rule(a, b, *settings), atol=1e-6)
    check_gradients(case_of(settings), directions=1)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_plugin_exports(settings, tmp_path):
    pytest.importorskip("onnxruntime")
    from isobrew.export.check import run_onnxruntime
    from isobrew.export.model import export, save

    add_example()
    save(export(build(case_of(settings)), ["y0"]), tmp_path / "net.onnx")
    a, b = np.random.default_rng(0).standard_normal((2, 5, *SHAPE[1:]), np.float32)
    (top,) = run_onnxruntime(tmp_path / "net.onnx", {"x0": a, "x1": b})
    np.testing.assert_allclose(top, by_the_rule(a, b, *settings), atol=1e-6)
