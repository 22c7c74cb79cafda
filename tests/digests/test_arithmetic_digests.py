"""What the arithmetics change, and what they leave alone. A pin's name starts with its arithmetic's."""

import digest_layer_cases as layers
import pytest
from digest_inputs import floats
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests

pytest.importorskip("onnx")

import digest_onnx_cases as operators
from digest_onnx_cases import case, ints, weights
from test_onnx_digests import operator_digests

LONG = 2, 1100  # more than one block of the fixed tree
ORDERED = "Softmax", "LogSoftmax", "LayerNormalization", "ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2"
FIXED_TREE = [
    *(each for each in operators.CASES if each.name.startswith(ORDERED)),
    case("LayerNormalization/long", LONG, weights(1100), outputs=3),
    case("LogSoftmax/long", LONG),
    *(case(f"Reduce{kind}/long", LONG, ints(1)) for kind in ("L1", "L2", "Mean", "SumSquare")),
    case("ReduceSum/17", (3, 17), ints(1)),
    case("ReduceSum/short_axes", (2, 5, 7), ints(1, 2)),
    case("ReduceSum/two_levels", (17500,)),
    case("ReduceProd/long", lambda label: 1 + floats(label, LONG, -9, -4), ints(1)),
    case("Softmax/long", LONG),
]
DIRECT_OPERATORS = [
    *(each for each in operators.CASES if each.name == "Conv/winograd"),
    case("ConvTranspose/stride_1", (2, 32, 6, 6), weights(32, 32, 3, 3), pads=[1, 1, 1, 1]),
]
DIRECT_LAYERS = [
    *(each for each in layers.CASES if "winograd" in each.name),
    layers.case("Deconvolution/stride_1", f"{layers.WINOGRAD} pad: 1", (2, 32, 6, 6)),
]
OPERATOR_PINS = {f"float32.2:{each.name}": each for each in FIXED_TREE}
OPERATOR_PINS |= {f"direct:{each.name}": each for each in DIRECT_OPERATORS}
SUMMING = "Convolution", "Deconvolution", "InnerProduct", "Softmax", "Reduction", "MVN", "BatchNorm", "Normalize"


def named(cases):
    return pytest.mark.parametrize("each", cases, ids=lambda each: each.name)


@pytest.mark.parametrize("name", OPERATOR_PINS)
def test_operator(name, device, tmp_path):
    check_pin("arithmetics", name, operator_digests(OPERATOR_PINS[name], name.partition(":")[0], device, tmp_path))


@named(DIRECT_LAYERS)
def test_layer_without_winograd(each, device, tmp_path, monkeypatch):
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "direct")
    check_pin("arithmetics", f"direct:{each.name}", layer_digests(each, tmp_path))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
class TestWhatStaysTheSame:
    @named([each for each in operators.CASES if not each.name.startswith(ORDERED)])
    def test_other_operators_keep_the_first_bits(self, each, device, tmp_path):
        check_pin("onnx", each.name, operator_digests(each, "float32.2", device, tmp_path))

    @named([each for each in FIXED_TREE if "/" not in each.name])
    def test_direct_sums_as_the_default_does(self, each, device, tmp_path):
        check_pin("arithmetics", f"float32.2:{each.name}", operator_digests(each, "direct", device, tmp_path))

    @named([each for each in layers.CASES if each.name.startswith(SUMMING)])
    def test_caffes_layers_have_one_pin(self, each, device, tmp_path, monkeypatch):
        """test_layer_digests.py holds the default to the same."""
        for arithmetic in ["float32.1"] if "winograd" in each.name else ["float32.1", "direct"]:
            monkeypatch.setenv("ISOBREW_ARITHMETIC", arithmetic)
            check_pin("layers", each.name, layer_digests(each, tmp_path))


def test_no_pin_is_left_over():
    check_names("arithmetics", [*OPERATOR_PINS, *(f"direct:{each.name}" for each in DIRECT_LAYERS)])
