"""Cases as in digest_onnx_cases.py, for the standard operators and settings that came after the first release."""

import numpy as np
from digest_inputs import floats, positive, signed, sweep, whole
from digest_onnx_cases import IMAGES, ROWS, TIES, Case, case, ints, reals, weights


def one(number, dtype=np.int64):
    return np.array(number, dtype)


def indices(extent, *shape, negative=True):
    return whole(extent * (1 + negative), *shape, start=-extent * negative, dtype=np.int64)


def doubles(source):
    """With all 53 bits in use."""
    return lambda label: (x := source(label).astype(np.float64)) * (1 + floats(f"{label} tail", x.shape) / 2.0**30)


def regions(label):
    """Some reach beyond the image."""
    corners = floats(label, (5, 2), 0, 3)
    return np.concatenate([corners, corners + abs(floats(f"{label} size", (5, 2), 0, 4))], 1)


def numbered_regions(label):
    return np.concatenate([whole(2, 5, 1)(label), regions(label)], 1)


FUNCTIONS = "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"
GRID, OWNERS, BYTES = signed(2, 4, 5, 2, low=-3, high=1), indices(2, 5, negative=False), whole(256, *IMAGES, dtype="u1")
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}

ELEMENTWISE = [
    *(case(name, sweep) for name in FUNCTIONS),
    *(case(f"{name}/float64", doubles(sweep)) for name in FUNCTIONS),
    *(case(name, sweep, opset=29) for name in ("Expm1", "Log1p")),
    case("BitCast", whole(2**31, 3, 5, dtype=np.uint32), to=6, opset=26),
    case("Celu", alpha=0.7),
    case("Shrink", bias=0.3, lambd=0.7),
]
ORDERING = [
    case("CumSum", (2, 20), one(1)),
    case("CumSum/long", (300, 3), one(0), exclusive=1, reverse=1),
    case("CumProd", (3, 9), one(1), opset=26),
    case("TopK", whole(9, 3, 8), ints(3), outputs=2),
    case("TopK/thinned", (3, 300), ints(5), outputs=2),
    case("TopK/int64", lambda label: indices(9, 11, 2)(label) * (2**31 + 1), ints(11), axis=0, largest=0, outputs=2),
    case("TopK/opset_9", ROWS, k=4, outputs=2, opset=9),
    case("Hardmax", TIES, axis=2),
    case("Hardmax/flat", TIES, opset=11),
]
PLACING = [
    case("GatherND", IMAGES, indices(3, 2, 4, 2), batch_dims=1),
    case("Scatter", (3, 9), indices(9, 3, 7), (3, 7), axis=1, opset=9),
    *(
        case(f"ScatterND/{name}", (4, 5, 3), indices(4, 30, 2), (30, 3), reduction=name)
        for name in ("none", "add", "mul", "max")
    ),
    case("ScatterElements/min", (4, 9), indices(9, 3, 12), (3, 12), axis=1, reduction="min"),
    case("TensorScatter", IMAGES, (2, 3, 4, 10), indices(20, 2, negative=False), mode="circular", opset=24),
    case("OneHot", indices(7, 3, 4), one(5), reals(0.25, 2), axis=1),
    case("ReverseSequence", (9, 4, 3), indices(10, 4, negative=False)),
    case("Trilu", IMAGES, indices(4), upper=0),
    case("EyeLike", (4, 6), k=1),
    case("Dropout/mask", outputs=2),
    case("DepthToSpace/opset_9", (2, 8, 3, 5), blocksize=2, opset=9),
]
SUMS = [
    case("Einsum", (2, 5, 3, 7), (2, 6, 3, 7), equation="bqhd,bkhd->bhqk"),
    case("Einsum/chain", (2, 4, 4, 5), (5, 6, 3), (6,), equation="...iij, jkl, k -> ...i"),
    case("Det", (3, 3, 3)),
    case("ReduceLogSum", positive(*ROWS), ints(1)),
    case("ReduceLogSumExp", ROWS, ints(1)),
    case("LpNormalization", ROWS),
    case("GlobalLpPool", p=3),
    case("MeanVarianceNormalization", (2, 3, 4, 5)),
    case("LRN/even", (2, 7, 5), size=4, alpha=0.3),
    case("BatchNormalization/pixels", (2, 3, 4), (3, 4), (3, 4), (3, 4), positive(3, 4), spatial=0, opset=7),
]
WINDOWS = [
    case("LpPool", **WINDOW),
    case("MaxPool/indices", TIES, outputs=2, storage_order=1, **WINDOW),
    case("MaxUnpool", (2, 3, 2, 2), indices(96, 2, 3, 2, 2, negative=False), kernel_shape=[2, 2], strides=[2, 2]),
    case("Col2Im", (2, 12, 16), ints(6, 7), ints(2, 3), strides=[2, 1], pads=[1, 0, 1, 1], dilations=[1, 2]),
    case("Conv/empty_auto_pad", IMAGES, weights(4, 3, 3, 3), auto_pad="", pads=[1, 1, 1, 1]),
    case("Upsample", IMAGES, reals(1, 1, 2.5, 1.7), opset=9),
    case("Upsample/opset_7", scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    case("Resize/opset_10", IMAGES, reals(1, 1, 0.6, 1.7), opset=10),
    case(
        "Resize/cropped", IMAGES, reals(0, 0, -0.1, 0.2, 1, 1, 0.8, 1.3), None, ints(2, 3, 5, 9), mode="linear", **CROP
    ),
    case("Resize/bytes", BYTES, None, reals(1, 1, 2, 2), mode="linear"),
]
SAMPLING = [
    case("GridSample", IMAGES, GRID),
    case("GridSample/cubic", IMAGES, GRID, mode="cubic", padding_mode="reflection"),
    case("GridSample/nearest", IMAGES, GRID, mode="nearest", padding_mode="border", align_corners=1),
    case("GridSample/3d", (2, 3, 4, 5, 6), signed(2, 3, 4, 2, 3, high=1), padding_mode="reflection", align_corners=1),
    case("AffineGrid", (2, 2, 3), ints(2, 1, 4, 5)),
    case("DeformConv", (2, 4, 6, 7), weights(6, 2, 2, 2), (2, 16, 5, 6), (6,), (2, 8, 5, 6), group=2, offset_group=2),
    case("RoiAlign", IMAGES, regions, OWNERS, output_height=2, output_width=3),
    case("RoiAlign/max", IMAGES, regions, OWNERS, mode="max", sampling_ratio=2, spatial_scale=0.7, opset=10),
    case("MaxRoiPool", (2, 3, 4, 4), numbered_regions, pooled_shape=[2, 3], spatial_scale=0.4),
]
SIGNALS = [
    case("DFT", (2, 20, 2)),
    case("DFT/factored", (2, 600, 1), onesided=1),
    case("DFT/prime", (1, 521, 2), inverse=1),
    case("DFT/real_inverse", (2, 9, 2), inverse=1, onesided=1),
    case("STFT", (2, 70, 1), one(7), weights(20)),
    *(case(f"{name}Window", one(33), periodic=name == "Hann") for name in ("Hann", "Hamming", "Blackman")),
    case("MelWeightMatrix", one(20), one(400), one(16000), one(20, np.float32), one(7600, np.float32)),
]
RANDOM = [
    Case("RandomNormal", (), {"shape": [3, 5], "mean": 0.3, "scale": 1.7, "seed": 5.0}, 1, 21),
    Case("RandomUniform", (), {"shape": [3, 5], "low": -0.3, "high": 1.7}, 1, 21),
    case("RandomNormalLike"),
    case("RandomUniformLike", seed=0.5, dtype=10),
    case("Bernoulli", positive(4, 30, low=-2, high=0)),
    case("Multinomial", (3, 9), sample_size=7),
]
CASES = ELEMENTWISE + ORDERING + PLACING + SUMS + WINDOWS + SAMPLING + SIGNALS + RANDOM
