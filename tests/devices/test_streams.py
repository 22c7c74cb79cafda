"""Arrays on a GPU, which their owners write and read on streams of their own."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, open_or_skip

import isobrew

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
X = np.random.default_rng(0).integers(0, 16, (4, 1, 8, 8))


@pytest.fixture
def model():
    open_or_skip("cuda")
    return isobrew.load(DIGITS / "deploy.prototxt", DIGITS / "digits.caffemodel", device="cuda")


def keep_busy(library, busy):
    for _ in range(100):
        library.sin(busy, out=busy)


@pytest.mark.parametrize("busy_stream", ["the caller's", "the default"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cupy(model, dtype, busy_stream):
    cupy = pytest.importorskip("cupy")
    expected, given, x, busy = model(X)["prob"], cupy.asarray(X), cupy.zeros(X.shape, dtype), cupy.ones(2**26, "f")
    side = cupy.cuda.Stream(non_blocking=True)
    for _ in range(3):  # the first rounds compile, and so wait
        cupy.cuda.Device().synchronize()
        with side if busy_stream == "the caller's" else cupy.cuda.Stream.null:
            keep_busy(cupy, busy)
        with side:
            x[...] = given
            found = model(x)["prob"]
            x[...] = 0
            found = found + 0
        model(0 * given)
        side.synchronize()
        assert_same_bits(found.get(), expected)


@pytest.mark.parametrize("busy_stream", ["the caller's", "the default"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pytorch(model, dtype, busy_stream):
    torch = pytest.importorskip("torch")
    expected, given, side = model(X)["prob"], torch.tensor(X, device="cuda"), torch.cuda.Stream()
    x, busy = torch.zeros_like(given, dtype=getattr(torch, dtype)), torch.ones(2**26, device="cuda")
    for _ in range(3):
        torch.cuda.synchronize()
        with torch.cuda.stream(side if busy_stream == "the caller's" else torch.cuda.default_stream()):
            keep_busy(torch, busy)
        with torch.cuda.stream(side):
            x.copy_(given)
            found = model(x)["prob"]
            x.zero_()
            found = torch.from_dlpack(found) + 0
        torch.cuda.synchronize()
        assert_same_bits(found.cpu().numpy(), expected)
