"""Whole nets converge too, although the guards of their layers add up, and so does ONNX's arithmetic on shapes."""

import numpy as np
import pytest
from digest_inputs import floats
from size_subjects import CaffeSubject, OnnxSubject, check_convergence, counting_traces, device  # noqa: F401
from support import assert_same_bits, awkward

import isobrew
from isobrew.devices.cpu.size_program import SizeProgram
from isobrew.errors import ModelError
from isobrew.ir.extent import Sizes
from isobrew.ir.size_trace import Phase, indices_of
from isobrew.nn.shapes import scaled

WARM_UP = [(2, 66, 71), (3, 97, 100), (2, 64, 65), (4, 101, 103), (4, 65, 99), (2, 100, 67), (3, 69, 94)]
NEW = [(3, 70, 93), (3, 89, 74), (2, 81, 82), (4, 77, 77), (3, 95, 87), (2, 72, 80), (4, 84, 75), (3, 91, 90)]


def check_net(make, thorough):
    warm_up, new = ([{"x": floats("x", (n, 3, h, w))} for n, h, w in each] for each in (WARM_UP, NEW))
    assert check_convergence(make(), make(), warm_up, new, len(warm_up + new) if thorough else 2) >= 2


def layer(name, kind, bottoms, settings=""):
    links = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {links} top: "{name}" {settings} }}\n'


def convolution(name, bottom, filters, settings="kernel_size: 3 pad: 1", kind="Convolution"):
    return layer(name, kind, bottom, f"convolution_param {{ num_output: {filters} {settings} }}")


def ssd_head(source):
    text = layer(f"{source}_priors", "PriorBox", f"{source} x", "prior_box_param { min_size: 9 aspect_ratio: 2 }")
    for name, filters in (f"{source}_loc", 12), (f"{source}_conf", 6):
        text += convolution(f"{name}_map", source, filters)
        text += layer(f"{name}_last", "Permute", f"{name}_map", "permute_param { order: [0, 2, 3, 1] }")
        text += layer(name, "Flatten", f"{name}_last")
    return text


INPUT = 'input: "x" input_shape { dim: [1, 3, 64, 64] }\n'
HALVING, POOLING = "kernel_size: 3 pad: 1 stride: 2", "pooling_param { kernel_size: 2 stride: 2 }"
TRUNK = convolution("a", "x", 4, HALVING) + layer("b", "Pooling", "a", POOLING) + convolution("c", "b", 4, HALVING)
DETECTION = "num_classes: 2 keep_top_k: 20 code_type: CENTER_SIZE nms_param { nms_threshold: 0.45 top_k: 30 }"
SSD = (
    TRUNK
    + layer("normal", "Normalize", "b", "norm_param { across_spatial: false }")
    + ssd_head("normal")
    + ssd_head("c")
    + layer("loc", "Concat", "normal_loc c_loc")
    + layer("conf", "Concat", "normal_conf c_conf")
    + layer("priors", "Concat", "normal_priors c_priors", "concat_param { axis: 2 }")
    + layer("rows", "Reshape", "conf", "reshape_param { shape { dim: [0, -1, 2] } }")
    + layer("softmax", "Softmax", "rows", "softmax_param { axis: 2 }")
    + layer("scores", "Flatten", "softmax")
    + layer("boxes", "DetectionOutput", "loc scores priors", f"detection_output_param {{ {DETECTION} }}")
)
FCN = (
    TRUNK
    + convolution("up", "c", 4, "kernel_size: 4 stride: 2", "Deconvolution")
    + layer("cut", "Crop", "up b", "crop_param { offset: 1 }")
    + layer("fused", "Eltwise", "cut b")
    + convolution("large", "fused", 2, "kernel_size: 8 stride: 4", "Deconvolution")
    + layer("y", "Crop", "large x", "crop_param { offset: 2 }")
)
SAME = "kernel_size: 3 stride: 2 pad_mode: SAME"
FROM_TENSORFLOW = (
    convolution("a", "x", 4, SAME)
    + convolution("b", "a", 4, f"{SAME} group: 4")
    + layer("c", "Pooling", "b", f"pooling_param {{ {SAME} }}")
    + layer("y", "Resize", "c x", "resize_param { interpolation: bilinear }")
)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("name", ["SSD", "FCN", "FROM_TENSORFLOW"])
def test_caffe_net(name, tmp_path, pytestconfig):
    text = INPUT + globals()[name]
    check_net(lambda: CaffeSubject(text, tmp_path, backward=name != "SSD"), pytestconfig.getoption("thorough"))


HEAD = "(float[n, 3, h, w] x) => (float[a, b, c, d] y)"
SIZE = "size = Shape <start = 2> (x)  real = Cast <to = 1> (size)"
NEAREST = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
GRAPHS = {
    "feature_pyramid": f"""
        a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
        b = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (a, w)
        c = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]> (b)
        size = Shape(b)  up = Resize <{NEAREST}> (c, , , size)  sum = Add(up, b)
        twice = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()  y = Resize <{NEAREST}> (sum, , twice)""",
    "size_from_floats": f"""{SIZE}
        factor = Constant <value_float = 0.75> ()  product = Mul(real, factor)  whole = Floor(product)
        new = Cast <to = 7> (whole)  y = Resize <mode = "linear", axes = [2, 3]> (x, , , new)""",
    "size_from_a_quotient": f"""{SIZE}
        seven = Constant <value_float = 7.0> ()  quotient = Div(real, seven)
        new = Cast <to = 7> (quotient)  y = Resize <axes = [2, 3]> (x, , , new)""",
    "scales_from_sizes": f"""{SIZE}
        doubled = Add(real, real)  scales = Div(doubled, real)  y = Resize <axes = [2, 3]> (x, , scales)""",
    "grid_of_floats": f"""{SIZE}
        last = Constant <value_int = 1> ()  width = Gather(real, last)
        zero = Constant <value_float = 0.0> ()  one = Constant <value_float = 1.0> ()
        grid = Range(zero, width, one)  share = Div(grid, width)  y = Add(x, share)""",
    "padded_to_a_multiple": """
        size = Shape <start = 2> (x)  unit = Constant <value_ints = [8, 8]> ()  rest = Mod(size, unit)
        more = Sub(unit, rest)  none = Constant <value_ints = [0, 0, 0, 0, 0, 0]> ()
        pads = Concat <axis = 0> (none, more)  y = Pad <mode = "reflect"> (x, pads)""",
}


def write(folder, body, head=HEAD):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> net {head} {{ {body} }}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats("w", (3, 3, 3, 3)), "w"))
    onnx.save(model, path := folder / "net.onnx")
    return path


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_graph(name, tmp_path, pytestconfig):
    path = write(tmp_path, GRAPHS[name])
    check_net(lambda: OnnxSubject(path), pytestconfig.getoption("thorough"))


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize("operator", ["Mul", "Div", "Sub"])
def test_floats_that_follow_from_a_size_are_rounded_as_ever(operator, rounding, tmp_path):
    """The host takes each number over from the device only where it can be exact."""
    numbers = np.array([0.5, 3, 0.7, -2, 37, 0], np.float32)
    body = "size = Shape(x)  real = Cast <to = 1> (size)"
    for k, number in enumerate(numbers):
        body += (
            f" c{k} = Constant <value_float = {number:.9f}> ()  r{k} = {operator}(real, c{k})  y{k} = {rounding}(r{k})"
        )
    body += f" y = Concat <axis = 0> ({', '.join(f'y{k}' for k in range(len(numbers)))})"
    model = isobrew.load(write(tmp_path, body, "(float[n] x) => (float[6] y)"), device="cpu")
    for n in range(30, 44):
        with np.errstate(divide="ignore"):
            expected = {"Mul": np.multiply, "Div": np.divide, "Sub": np.subtract}[operator](np.float32(n), numbers)
        np.testing.assert_array_equal(
            model(np.zeros(n))["y"], {"Floor": np.floor, "Ceil": np.ceil, "Identity": np.array}[rounding](expected)
        )


@pytest.mark.parametrize("factor", [0.1, 0.3, 0.7, 0.9, 1.1, 1 / 3, 2.5, 1e-3, 4097.3])
def test_a_scaled_extent_is_rounded_as_in_float32(factor):
    factor, extents = float(np.float32(factor)), range(5000)
    expected = [int(np.float32(n * factor)) for n in extents]
    assert [scaled(n, factor) for n in extents] == expected
    given, extent = (sizes := Sizes()).extent(300)
    result = sizes.record(lambda: sizes.track([scaled(extent, factor)]))
    program = SizeProgram(sizes)
    served = {n: result[0] for n in extents if program.evaluate(Phase.SHAPES, indices_of([given]), [n])}
    assert len(served) > 300 and served == {n: expected[n] for n in served}


def test_open_axes_are_guessed_only_when_asked_for(tmp_path):
    """Only 256 fits. A call before the question changes neither the answer nor the next call."""
    path = write(
        tmp_path,
        "square = Transpose <perm = [0, 1, 3, 2]> (x)"
        " sum = Add(x, square)  wide = Constant <value_ints = [1, 1, 1, 256]> ()  y = Expand(sum, wide)",
    )
    with counting_traces() as traces:
        model = isobrew.load(path)
    assert not traces
    x = floats("x", (2, 3, 1, 1))
    before = model(x)["y"]
    assert model.inputs == {"x": (1, 3, 256, 256)}
    np.testing.assert_array_equal(model(x)["y"], before)


def test_the_guess_heeds_indices_that_follow_from_the_size(tmp_path):
    """Only 640 fits, since each index is 300."""
    nodes = (
        "n = Shape(x)  places = ConstantOfShape <value = int64[1] {300}> (n)  y = GatherElements <axis = 1> (x, places)"
    )
    assert isobrew.load(write(tmp_path, nodes, "(float[1, t] x) => (float[1, t] y)")).inputs == {"x": (1, 640)}


def test_the_guess_does_not_depend_on_the_value_of_an_input(tmp_path):
    path = write(tmp_path, "y = Resize(x, , , size)", "(float[n, 3, h, w] x, int64[4] size) => (float[a, b, c, d] y)")
    model = isobrew.load(path)
    for _ in range(2):
        assert model(np.ones((1, 3, 2, 2)), [1, 3, 4, 5])["y"].shape == (1, 3, 4, 5)
        assert model.inputs == isobrew.load(path).inputs == {"x": (1, 3, 224, 224), "size": (4,)}


def test_a_graph_with_only_its_batch_open_is_checked_as_it_loads(tmp_path):
    with pytest.raises(ModelError, match="does not fit"):
        isobrew.load(write(tmp_path, "y = Conv(x, w)", "(float[n, 3, 2, 2] x) => (float[a, b, c, d] y)"))


def test_a_resize_without_shares_copies_at_any_size(tmp_path):
    """Whether it has any follows from the size, and a blend would turn an infinity into NaN."""
    text = INPUT + layer("y", "Resize", "x", "resize_param { interpolation: bilinear height: 3 width: 4 }")
    subject, rng = CaffeSubject(text, tmp_path), np.random.default_rng(0)
    for height, width in (7, 9), (10, 13), (9, 8), (6, 16):
        got = subject({"x": (x := awkward(rng, (2, 3, height, width), share=0.5))})["y"]
        if height % 3 == 0:
            assert_same_bits(got, x[..., :: height // 3, :: width // 4])
