"""Layer types that users add, starting with the example in the docs."""

import re
from pathlib import Path

import numpy as np
import pytest
from layer_support import IMAGES, Case, apply, build, check_bits, check_gradients, positive

import isobrew
from isobrew.extend import elementwise, fma, maximum, power, sigmoid, sqrt
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

PAGE = (Path(__file__).resolve().parents[4] / "docs" / "extending.md").read_text()
CODE, NET = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)[:2]


@pytest.fixture(autouse=True)
def mish():
    built_in = dict(LAYER_TYPES)
    exec(CODE, {})
    yield
    LAYER_TYPES.clear()
    LAYER_TYPES.update(built_in)


def test_the_example_runs_on_every_device(device, tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    x = np.linspace(-8, 100, 192).reshape(1, 3, 8, 8)
    found = isobrew.load(tmp_path / "net.prototxt")(x)["mish"]
    np.testing.assert_allclose(found, x * np.tanh(np.logaddexp(0, 2 * x) / 2), rtol=1e-5, atol=1e-6)
    check_bits(Case("Mish"), device)


def test_gradients_are_derived_for_every_operation_and_summed_where_a_bottom_was_repeated():
    @elementwise("Blend")
    def blend(x, gain, base):
        return fma(-x, gain, sqrt(base)) / base - abs(x) * sigmoid(gain) + power(base, gain) * maximum(x, gain)

    check_gradients(Case("Blend", "", (IMAGES, (3, 1, 1), positive(6))))
    check_gradients(Case("Mish", 'setting { name: "beta" value: 0.5 }'))


def test_a_branch_that_is_not_chosen_leaves_no_nan_in_the_gradient():
    elementwise("Gate")(sigmoid)
    assert apply(Case("Mish", "", [np.array([200.0])])).bottom_diffs[0].tolist() == [1]
    assert apply(Case("Gate", "", [np.array([-200.0, 0, 200])])).bottom_diffs[0].tolist() == [0, 0.25, 0]


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("Mish", 'setting { name: "bita" value: 1 }'), 'unknown setting "bita"; it takes beta'),
        (Case("Mish", 'setting { name: "beta" }'), "no value"),
        (Case("Mish", 'setting { name: "beta" value: 1 }' * 2), "twice"),
        (Case("Mish", "", [IMAGES] * 2), "takes 1 bottom"),
        (Case("Times"), 'needs the setting "factor"'),
        (Case("ReLU", 'setting { name: "beta" value: 1 }'), "isobrew.extend"),
    ],
)
def test_a_bad_use_is_refused(case, cause):
    elementwise("Times")(lambda x, *, factor: x * factor)
    with pytest.raises(isobrew.ModelError, match=f'"subject".*{cause}'):
        build(case)


@pytest.mark.parametrize("formula", [lambda x: ~x, lambda x: x & 1, lambda x: x >> 1])
def test_a_number_is_no_condition(formula):
    elementwise("Bits")(formula)
    with pytest.raises(TypeError, match="conditions and integers"):
        build(Case("Bits"))


def test_a_bad_definition_is_refused():
    with pytest.raises(ValueError, match="already"):
        elementwise("ReLU")
    with pytest.raises(TypeError, match="a name"):
        elementwise(sigmoid)
    with pytest.raises(TypeError, match=r"after a \*"):
        elementwise("Times")(lambda x, factor=2: x * factor)
