"""Every layer type and operator serves new sizes from a few variants, with the bits of an exact plan.

The cases are those of the digests. The extents that a case can change are found by trying, so a new one needs no entry.
"""

import numpy as np
import pytest
from digest_inputs import ROUNDS, drawn
from digest_layer_cases import CASES, OPENCV_CASES, case
from size_subjects import (
    CaffeSubject,
    OnnxSubject,
    assert_same_results,
    check_convergence,
    device,  # noqa: F401
    extents_apart,
    only_exact_plans,
)

pytest.importorskip("onnx")

import digest_onnx_cases as operators
import onnx
from digest_onnx_cases import ints, reals
from test_onnx_digests import write_model

STEPS = 1, 2, 6  # by which an extent may be able to grow
# In steps. No new extent is among those of the warm-up, which lie on both sides of them, since sums change form there.
WARM_UP, NEW = (8, 9, 14, 15), (10, 11, 12, 13)
# The extents that are fixed by nature, so that each of their values gets a trace of its own.
FIXED = {
    "LSTM": {3, 2},  # the steps are unrolled, and each batch size carries a state of its own from pass to pass
    "RNN": {3, 2},
    "LSTM/exposed": {3},
    "RNN/exposed": {3},
    "onnx::Resize/linear_antialias": {2, 9, 10},  # towards a fixed size, the number of taps grows with the input
}
RIGID = {"Parameter", "onnx::ConstantOfShape", "onnx::Expand", "onnx::If", "onnx::Range"}  # constants give their sizes

MORE_LAYERS = [
    case("Convolution/same", "convolution: num_output: 4 kernel_size: 3 stride: 2 pad_mode: SAME"),
    case(
        "Convolution/stride_3", "convolution: num_output: 4 kernel_size: 5 stride: 3 pad: 1 dilation: 2", (2, 3, 11, 12)
    ),
    case("Convolution/wide_stride", "convolution: num_output: 4 kernel_size: 1 stride: 2"),
    case("Pooling/same", "pooling: kernel_size: 2 stride: 3 pad_mode: SAME"),
    case("Resize/like", "resize: interpolation: bilinear", (2, 3, 4, 5), (2, 3, 15, 17)),
    case("Resize/without_shares", "resize: interpolation: bilinear zoom_factor: 0.5"),
]
MORE_OPERATORS = [
    operators.case(f"Resize/{name}", operators.IMAGES, None, reals(1, 1, *scales), **attributes)
    for name, scales, attributes in [
        ("doubled", (2, 2), {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ("doubled_ceil", (2, 3), {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}),
        ("doubled_linear", (2, 2), {"mode": "linear"}),
        ("scaled", (0.7, 1.1), {}),
        ("scaled_antialias", (0.5, 0.3), {"mode": "cubic", "antialias": 1}),
    ]
] + [
    operators.case("AveragePool/same", kernel_shape=[3, 2], strides=[2, 3], auto_pad="SAME_UPPER"),
    operators.case("Expand/channels", (2, 1, 9, 10), ints(1, 3, 1, 1)),
    operators.case("Pad/cropping", operators.IMAGES, ints(0, 0, -2, 1, 0, 0, 3, -1), mode="reflect"),
]


def grown(shape, growth):
    """Equal extents grow alike. Channels stay, and so does an extent of 1 unless it is the batch's."""
    return tuple(
        n if (axis == 1 and len(shape) > 3) or (axis and n == 1) else n + growth.get(n, 0)
        for axis, n in enumerate(shape)
    )


def resized(array, shape):
    return array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]


def free_extents(subject, shapes):
    """The extents that the subject lets grow, and by what step."""

    def takes(extent, growth):
        tried = {name: grown(shape, {extent: growth}) for name, shape in shapes.items()}
        return tried != shapes and subject.takes(tried)

    extents = sorted({n for shape in shapes.values() for n in shape})
    steps = {n: next((step for step in STEPS if takes(n, step) and takes(n, step * max(WARM_UP))), 0) for n in extents}
    return {extent: step for extent, step in steps.items() if step}


def check_sizes(name, make, sources, thorough):
    subject, twin, rng = make(), make(), np.random.default_rng(0)
    steps = free_extents(twin, {key: drawn(source, key).shape for key, source in sources.items()})
    assert bool(steps) != (name in RIGID) and FIXED.get(name, set()) <= steps.keys()
    steps = {extent: step for extent, step in steps.items() if extent not in FIXED.get(name, ())}
    # Every other round has infinities and NaN.
    rounds = [{key: drawn(source, key, turn) for key, source in sources.items()} for turn in (ROUNDS - 1, 0)]

    def inputs(turn, counts):
        growth = {extent: step * int(count) for (extent, step), count in zip(steps.items(), counts, strict=True)}
        return {key: resized(array, grown(array.shape, growth)) for key, array in rounds[turn % 2].items()}

    corners = [[count] * len(steps) for count in (WARM_UP[1], WARM_UP[-1], WARM_UP[0])]
    warm_up = [inputs(*each) for each in enumerate([*corners, *rng.choice(WARM_UP, (9, len(steps)))])]
    new = [inputs(*each) for each in enumerate(rng.permuted(np.tile(NEW, (len(steps), 1)), axis=1).T)]
    check_convergence(subject, twin, warm_up, new, len(warm_up + new) if thorough else 2)
    if len(sources) > 1:
        with extents_apart():
            subject = make()
            got = [subject(each) for each in (warm_up[0], new[-1])][-1]
        with only_exact_plans():
            assert_same_results(got, twin(new[-1]))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("case", CASES + OPENCV_CASES + MORE_LAYERS, ids=lambda case: case.name)
def test_layer(case, tmp_path, pytestconfig):
    sources = {f"x{k}": source for k, source in enumerate(case.bottoms)}
    text, links = "", [f'top: "y{k}"' for k in range(case.tops)]
    for name, source in sources.items():
        shape = f"shape {{ dim: {list(drawn(source, name).shape)} }}"
        text += f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ {shape} }} }}\n'
        links.append(f'bottom: "{name}"')
    text += f'layer {{ name: "subject" type: "{case.name.partition("/")[0]}" {" ".join(links)} {case.settings} }}'
    backward = case.backward and not case.name.startswith("opencv::")

    def make():
        return CaffeSubject(text, tmp_path, case.phase, backward, case.params)

    check_sizes(case.name, make, sources, pytestconfig.getoption("thorough"))


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("case", operators.CASES + MORE_OPERATORS, ids=lambda case: case.name)
def test_operator(case, tmp_path, pytestconfig):
    if case.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {case.opset}")
    sources = {f"x{k}": source for k, source in enumerate(case.inputs) if not isinstance(source, np.ndarray | None)}
    write_model(case, sources, path := tmp_path / "model.onnx")
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
    onnx.save(model, path)
    check_sizes(f"onnx::{case.name}", lambda: OnnxSubject(path), sources, pytestconfig.getoption("thorough"))
