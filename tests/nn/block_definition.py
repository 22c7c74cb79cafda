"""docs/block16.md in NumPy, sharing nothing with `nn` but fma. One group, and images with two spatial axes."""

import itertools
import math

import numpy as np

from isobrew.ir.evaluate import fused_multiply_add as fma

f32 = np.float32


def fold(terms):
    return np.cumsum(terms, axis=-1, dtype=f32)[..., -1]


def tree(terms, axes):
    """The balanced tree over the last axes."""
    while axes:
        count = max(k for k in range(axes + 1) if math.prod(terms.shape[terms.ndim - k :]) <= 64)
        if count:
            terms, axes = fold(terms.reshape(*terms.shape[:-count], -1)), axes - count
        else:
            terms = fold(in_blocks(terms, -(-terms.shape[-1] // 64)).swapaxes(-1, -2))
    return terms


def in_blocks(x, length):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % length)]).reshape(*x.shape[:-1], -1, length)


def squares(blocks):
    return fold(fold(in_blocks(blocks * blocks, 16).swapaxes(-1, -2)))


def finite(x):
    return np.where(np.isfinite(x), x, f32("nan"))


def flush(x):
    return np.where(abs(x) < 2.0**-126, f32(0), x)


def unit(squares):
    return finite(np.maximum(np.sqrt(squares), f32(2**-56))) * f32(1 / 4088)


def size_of(x):
    return finite(np.maximum(x, f32(2**-100)))


def whole(x, unit):
    magic = np.full((), 1.5 * 2**23, f32)
    return (fma(x, 1 / unit, magic) - magic).astype(np.float16).astype(float)


def convolve(x, w, stride, pad, size):
    """`pad` zeros come before the image, and `size` counts the outputs."""
    channels = w.shape[1]
    length = min((64, 48, 32, 16), key=lambda n: -(-channels // n) * (n + 16))
    sizes = size_of(tree(abs(w), 3))[:, None, None, None]
    shares = tree(np.fmax(abs(w) * (1 / sizes), f32(2**-32)).swapaxes(0, 1), 3)
    mean = tree(shares, 1) / f32(channels)
    near = np.clip(shares, mean / 2, mean * 2)
    gains = shares / (mean if np.mean(near != shares) > 1 / 4 else near)
    w = in_blocks(np.moveaxis(flush(w) * (1 / sizes), 1, -1) * (1 / gains), length)
    w_units = unit(np.fmax.reduce(squares(w), (1, 2, 3), initial=0))
    w = whole(w, w_units[:, None, None, None, None])
    x = in_blocks(np.moveaxis(x, 1, -1) * gains, length)
    x_units = unit(squares(x))[..., None]
    x, x_units = (np.pad(a, [(0, 0), *[(pad, 16)] * 2, (0, 0), (0, 0)]) for a in (whole(x, x_units), x_units))
    total = np.zeros((len(x), *size, len(w)), f32)
    for r, s, block in np.ndindex(w.shape[1:4]):
        at = np.s_[:, r : r + stride * size[0] : stride, s : s + stride * size[1] : stride, block]
        total = fma((x[at] @ w[:, r, s, block].T).astype(f32), x_units[at], total)
    return np.moveaxis(total * flush(w_units * sizes.ravel()), -1, 1)


def box_for(pixels):
    box = np.array([1, *(2 ** np.digitize(pixels[1:], [12, 24, 48]))])
    box[0] = math.gcd(pixels[0], 64 // box.prod())
    while box.prod() < 16 or (box.prod() < 64 and (pixels > box).any()):
        box[2 - np.argmax((pixels / box)[::-1])] *= 2
    return box


def weight_gradient(x, dy, kernel, stride, pad):
    """For so few pixels that they form one run."""
    pixels = len(dy), *dy.shape[2:]
    box = box_for(np.array(pixels))
    x_units = size_of(abs(x).max((0, 2, 3), keepdims=True)) * f32(1 / 2048)
    x = np.pad(np.moveaxis(whole(x, x_units), 1, -1), [(0, box[0]), *[(pad, 130)] * 2, (0, 0)])
    dy = np.pad(np.moveaxis(dy, 1, -1), [*((0, side) for side in box), (0, 0)])
    total = np.zeros((dy.shape[-1], x.shape[-1], *kernel), f32)
    for n, i, j in itertools.product(*map(range, (0, 0, 0), pixels, box)):
        block = dy[n : n + box[0], i : i + box[1], j : j + box[2]].reshape(-1, dy.shape[-1]).T
        units = size_of(fold(abs(block)))[:, None] * f32(1 / 8128)
        for r, s in np.ndindex(kernel):
            seen = x[n : n + box[0], i * stride + r :: stride, j * stride + s :: stride][:, : box[1], : box[2]]
            exact = whole(block, units) @ seen.reshape(-1, x.shape[-1])
            total[..., r, s] = fma(exact.astype(f32), units, total[..., r, s])
    return total * x_units
