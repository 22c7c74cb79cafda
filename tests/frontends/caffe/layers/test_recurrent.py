"""RNN and LSTM against a plain loop, and their state between batches."""

import numpy as np
import pytest
from layer_support import Case, build, run_pass
from numpy.testing import assert_allclose
from support import assert_same_bits

import isobrew
from isobrew.errors import ModelError

X, STATIC = (np.random.default_rng(0).standard_normal(shape) for shape in [(6, 2, 3), (2, 5)])
CONT = np.array([[0, 0], [1, 1], [1, 0], [1, 1], [1, 1], [0, 1]])
SIZE, EXPOSED = "recurrent_param { num_output: 4 }", "recurrent_param { num_output: 4 expose_hidden: true }"
STATES = {"RNN": 1, "LSTM": 2}


def weights_for(net):
    rng = np.random.default_rng(1)
    return [rng.standard_normal(blob.shape, np.float32) for blob in net.steps[-1].layer.blobs]


@pytest.mark.parametrize("kind", STATES)
def test_against_a_plain_loop(kind):
    net = build(Case(kind, SIZE, (X, CONT, STATIC)), "reference")
    w_x, b, w_static, w_h, *output = params = weights_for(net)
    h = c = np.zeros((2, 4))
    for x, cont, y in zip(X, CONT[..., None], run_pass(net, (X, CONT, STATIC), params).tops[0], strict=True):
        gates = x @ w_x.T + b + STATIC @ w_static.T + cont * h @ w_h.T
        if kind == "RNN":
            h = np.tanh(gates)
        else:
            i, f, o = np.split(1 / (1 + np.exp(-gates[:, :12])), 3, axis=1)
            c = cont * f * c + i * np.tanh(gates[:, 12:])
            h = o * np.tanh(c)
        assert_allclose(y, np.tanh(h @ output[0].T + output[1]) if output else h, atol=1e-5)


@pytest.mark.parametrize("kind", STATES)
def test_a_sequence_cut_into_batches_keeps_its_bits(kind):
    net = build(Case(kind, SIZE, (X, CONT)))
    params = weights_for(net)
    whole = run_pass(net, (X, CONT), params).tops[0]
    pieces = [run_pass(net, (X[:3], CONT[:3]), top_diffs=lambda tops: tops).tops[0]]
    for steps in slice(3, 4), slice(4, 6):
        for name, array in ("x0", X[steps]), ("x1", CONT[steps]):
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data[...] = array
        net.forward()
        pieces.append(net.blobs["y0"].data.copy())
    assert_same_bits(np.concatenate(pieces), whole)

    zeros = [np.zeros((1, 2, 4))] * STATES[kind]
    exposed = build(Case(kind, EXPOSED, (X[:3], CONT[:3], *zeros), tops=1 + len(zeros)))
    first, *state = run_pass(exposed, (X[:3], CONT[:3], *zeros), params).tops
    assert_same_bits(np.concatenate([first, run_pass(exposed, (X[3:], CONT[3:], *state)).tops[0]]), whole)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("RNN", "", (X, CONT)), "num_output"),
        (Case("RNN", SIZE, ((6,), (6,))), r"\(time, batch"),
        (Case("LSTM", SIZE, (X, (2, 6))), r"cont has shape \(2, 6\)"),
        (Case("LSTM", SIZE, (X, CONT, (3, 5))), "not a batch of 2"),
        (Case("LSTM", SIZE, (X, CONT), tops=3), "expose_hidden: false it takes 1 top"),
        (Case("LSTM", EXPOSED, (X, CONT), tops=3), "takes 4 bottoms"),
        (Case("RNN", EXPOSED, (X, CONT, (2, 4)), tops=2), r"must have shape \(1, 2, 4\)"),
        (Case("LSTMUnit", "", ((1, 2, 4), (1, 2, 12), (1, 2)), tops=2), "4D"),
    ],
    ids=str,
)
def test_definitions_that_do_not_fit(case, cause):
    with pytest.raises(ModelError, match=f'"subject".*{cause}'):
        build(case)


@pytest.mark.parametrize("kind", ["RNN", "LSTM"])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_new_sequence_is_clean_after_one_that_was_not_finite(kind, fault, tmp_path):
    (path := tmp_path / "net.prototxt").write_text(f"""
        input: "x" input_shape {{ dim: [4, 2, 3] }} input: "cont" input_shape {{ dim: [4, 2] }}
        layer {{ name: "h" type: "{kind}" bottom: "x" bottom: "cont" top: "h"
                 recurrent_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }}""")
    model, x = isobrew.load(path), np.random.default_rng(0).standard_normal((4, 2, 3))
    cont = np.array([[0, 0], [1, 1], [0, 1], [1, 1]])
    expected = model(x, cont)["h"]
    spoilt = model(np.concatenate([np.full_like(x[:2], fault), x[2:]]), cont)["h"]
    assert np.isnan(spoilt[3, 1]).all()
    np.testing.assert_array_equal(spoilt[2:, 0], expected[2:, 0])
    np.testing.assert_array_equal(model(x, cont)["h"], expected)
