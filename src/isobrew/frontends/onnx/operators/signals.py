"""Fourier transforms, their windows, and the mel scale."""

import functools
from collections.abc import Sequence

import numpy as np

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.evaluate import evaluate
from isobrew.ir.functions import power
from isobrew.ir.scalar import Scalar, load
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import Array
from isobrew.nn.fourier import cosine_of_turns, inverse_transform, real_inverse_transform, transform, with_length
from isobrew.nn.shapes import axis_of, checked_shape


def _bins(call: NodeCall, signal: Tensor, n: int) -> int:
    require(not call["onesided"] or signal.shape[-1] == 1, "a onesided transform needs a real signal")
    return n // 2 + 1 if call["onesided"] else n


@operator("DFT", "inverse onesided", static="dft_length axis")
def discrete_fourier_transform(call: NodeCall) -> Tensor:
    (x,) = call.tensors
    require(x.ndim > 1 and x.shape[-1] in (1, 2), f"its input of shape {x.shape} must end in an axis of extent 1 or 2")
    axis, last = axis_of(x.shape, call.number("axis", -2)), x.ndim - 1
    require(axis != last, "the last axis holds a number's two parts, and cannot be transformed")
    x = x.transpose(*(k for k in range(last) if k != axis), axis, last)
    is_real_inverse = call["inverse"] and call["onesided"]
    n = int(call.number("dft_length", 2 * (x.shape[-2] - 1) if is_real_inverse else x.shape[-2]))
    require(n > 0 and x.shape[-2], f"there is no transform of {n} points from {x.shape[-2]}")
    checked_shape((*x.shape[:-2], n, 2))
    if is_real_inverse:
        y = real_inverse_transform(x, n)
    else:
        y = inverse_transform(with_length(x, n)) if call["inverse"] else transform(with_length(x, n), _bins(call, x, n))
    return y.transpose(*range(axis), last - 1, *range(axis, last - 1), last)


@operator("STFT", "onesided", static="frame_step frame_length")
def short_time_fourier_transform(call: NodeCall) -> Tensor:
    x, window, step = call.tensors[0], call.optional(2), call.number("frame_step")
    x = primitives.reshape(x, (*x.shape, 1)) if x.ndim == 2 else x  # as PyTorch's older exporter writes it
    require(
        x.ndim == 3 and x.shape[2] in (1, 2), f"its signal has shape {x.shape}, but must be (batch, length, 1 or 2)"
    )
    require(window or call["frame_length"] is not None, "it needs a window or a frame_length")
    n = call.number("frame_length", window.size if window else 0)
    require(not window or window.shape == (n,), f"its window must have shape {(n,)}")
    require(step > 0 and 0 < n <= x.shape[1], f"frames of length {n} and step {step} do not fit shape {x.shape}")
    shape = checked_shape((x.shape[0], (x.shape[1] - n) // step + 1, n, x.shape[2]))
    frames = x.view(shape, [(0, 1), (1, step), (1, 1), (2, 1)])
    if window:
        frames = primitives.map(Scalar.__mul__, frames, window.broadcast(shape, 2))
    return transform(frames, _bins(call, x, n))


def _cosine_sum(coefficients: Sequence[float], is_periodic: bool, size: int) -> Array:
    period = max(size - (not is_periodic), 1)
    return np.asarray(
        sum((-1) ** k * a * cosine_of_turns(k * np.arange(size), period) for k, a in enumerate(coefficients))
    )


def _window(call: NodeCall, *coefficients: float) -> Tensor:
    """a0 - a1 cos(2 pi i / n) + a2 cos(4 pi i / n), in float64."""
    shape = checked_shape((call.number("size"),))
    return primitives.tabulated(
        functools.partial(_cosine_sum, coefficients, call["periodic"]), shape, shape, call.node.result_type
    )


@operator("HannWindow", "periodic output_datatype", static="size")
def hann_window(call: NodeCall) -> Tensor:
    return _window(call, 0.5, 0.5)


@operator("HammingWindow", "periodic output_datatype alpha beta", static="size")
def hamming_window(call: NodeCall) -> Tensor:
    return _window(call, call.number("alpha", 25 / 46), call.number("beta", 21 / 46))


@operator("BlackmanWindow", "periodic output_datatype", static="size")
def blackman_window(call: NodeCall) -> Tensor:
    return _window(call, 0.42, 0.5, 0.08)


@operator(
    "MelWeightMatrix", "output_datatype", static="num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz"
)
def mel_weight_matrix(call: NodeCall) -> Tensor:
    """Triangles whose corners are whole bins, evenly spaced in ln(1 + hertz / 700)."""
    bands, n, rate = (int(call.number(name)) for name in ("num_mel_bins", "dft_length", "sample_rate"))
    low, high = (call.number(f"{name}_edge_hertz") for name in ("lower", "upper"))
    require(n > 0 and rate > 0, f"dft_length {n} and sample_rate {rate} must be positive")
    bins = np.arange(checked_shape((n // 2 + 1, bands))[0])[:, None]
    require(
        0 <= low <= high and (n + 1) * high / rate < len(bins), f"the band from {low} to {high} Hz leaves the spectrum"
    )
    grown = power(load(0, "double"), load(1, "double"))
    given = (700 + high) / (700 + low), np.arange(bands + 2) / (bands + 2)
    hertz = (700 + low) * evaluate((grown,), lambda leaf: given[leaf.detail])[0] - 700
    corners = np.floor((n + 1) * hertz / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return primitives.literal(weights, call.node.result_type)
