"""In the default arithmetic, what follows the terms of a sum and adds nothing to it changes no bit."""

import numpy as np
import pytest
from support import assert_same_bits

import isobrew

onnx = pytest.importorskip("onnx")

LENGTHS = (1, 2, 15, 16, 17, 33, 100, 1023, 1024, 1025, 2100, 17500)
RNG = np.random.default_rng


@pytest.fixture
def load(tmp_path):
    def loaded(text, constants=None, **settings):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (constants or {}).items())
        onnx.save(model, tmp_path / "model.onnx")
        return isobrew.load(tmp_path / "model.onnx", **settings)

    return loaded


def of_three_axes(load, node, axes=(1,), **settings):
    model = load(f"(float[a, b, c] x) => (float[p, q, r] y) {{ y = {node} }}", {"axes": np.int64(axes)}, **settings)
    return lambda x: model(x)["y"]


def padded(x, shape, filling):
    return np.pad(x, [(0, n - m) for n, m in zip(shape, x.shape, strict=True)], constant_values=filling)


def fixed_tree(terms):
    """As docs/arithmetic.md has it."""
    while len(terms) > 1:
        blocks = padded(terms, [-(-len(terms) // 1024) * 1024], 0).reshape(-1, 64, 16)
        terms = sum(sum(blocks.transpose(1, 2, 0)))
    return terms


def test_a_sum_is_the_documented_tree_and_is_accurate(load, device):
    total = of_three_axes(load, "ReduceSum(x, axes)", [2])
    for length in 7, 100, 2100, 17500:
        x = RNG(length).random(length, np.float32)
        assert_same_bits(total(x[None, None])[0, 0], fixed_tree(x))
        assert abs(fixed_tree(x)[0] / x.sum(dtype=np.float64) - 1) < 2**-22


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
def test_masked_scores_change_no_bit(load, kind, axis):
    run = of_three_axes(load, f"{kind}<axis = {axis}>(x)")
    for length, longer in zip(LENGTHS, [*LENGTHS[2:], 18000, 40000], strict=True):
        x = np.moveaxis(RNG(length).standard_normal((length, 2, 3), np.float32) * 3, 0, axis)
        alone, shape = run(x), [longer if k == axis else n for k, n in enumerate(x.shape)]
        for mask in -np.inf, np.finfo(np.float32).min, -10000:
            assert_same_bits(run(padded(x, shape, mask)).take(range(length), axis), alone)
        exact = x.astype(np.float64) - np.logaddexp.reduce(x.astype(np.float64), axis, keepdims=True)
        np.testing.assert_allclose(alone, np.exp(exact) if kind == "Softmax" else exact, 3e-6, 1e-12)


NEUTRAL = {"Sum": 0, "SumSquare": 0, "L1": 0, "L2": 0, "Prod": 1, "Max": -np.inf, "Min": np.inf}
GROWTHS = (3, 16), (16, 17), (40, 1024), (1000, 1025), (1025, 17500)


@pytest.mark.parametrize("kind", NEUTRAL)
def test_neutral_terms_change_no_bit_of_a_reduction(load, kind):
    for axes in [[0], [1], [2], [0, 2], [0, 1, 2]] if kind == "Sum" else [[0, 2]]:
        run = of_three_axes(load, f"Reduce{kind}(x, axes)", axes)
        for short, long in GROWTHS:
            before, after = [5, 3, 5], [18 if axis in axes else n for axis, n in enumerate([5, 3, 5])]
            before[axes[-1]], after[axes[-1]] = short, long
            x = RNG(short).standard_normal(before, np.float32)
            x = 1 + x / 100 if kind == "Prod" else x
            assert_same_bits(run(padded(x, after, NEUTRAL[kind])), run(x))


def test_the_first_arithmetic_depends_on_the_length(load):
    run = of_three_axes(load, "Softmax(x)", arithmetic="float32.1")
    x = RNG(0).standard_normal((2, 4, 100), np.float32)
    assert (run(padded(x, (2, 4, 300), -np.inf))[..., :100] != run(x)).any()


# One block with two heads. The keys and values of earlier tokens come in, and go out with the new ones.
TRANSFORMER = """
(int64[b, n] ids, bool[b, n, t] sees, float[b, 2, p, 8] past_k, float[b, 2, p, 8] past_v)
    => (float[b, n, 50] logits, float[b, 2, t, 8] k, float[b, 2, t, 8] v)
<int64[4] heads = {0, 0, 2, 8}, int64[3] joined = {0, 0, 16}, int64[1] one = {1}, float masked = {-1e30}>
{
    x = Gather(embedding, ids)
    h = LayerNormalization(x, gain)
    q0 = MatMul(h, wq)  q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
    k0 = MatMul(h, wk)  k1 = Reshape(k0, heads)  k2 = Transpose<perm = [0, 2, 1, 3]>(k1)
    v0 = MatMul(h, wv)  v1 = Reshape(v0, heads)  v2 = Transpose<perm = [0, 2, 1, 3]>(v1)
    k = Concat<axis = 2>(past_k, k2)
    v = Concat<axis = 2>(past_v, v2)
    kt = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, kt)
    mask = Unsqueeze(sees, one)
    visible = Where(mask, scores, masked)
    shares = Softmax(visible)
    mixed = MatMul(shares, v)
    m1 = Transpose<perm = [0, 2, 1, 3]>(mixed)  m2 = Reshape(m1, joined)
    y = Add(x, m2)
    z = Gelu(y)
    out = MatMul(z, wo)
    logits = LogSoftmax(out)
}"""
SHAPES = {"embedding": (50, 16), "gain": (16,), "wq": (16, 16), "wk": (16, 16), "wv": (16, 16), "wo": (16, 50)}
TEXT = RNG(0).integers(0, 50, (2, 300))  # longer than one chain of a matrix product


@pytest.fixture
def transformer(load):
    rng = RNG(1)
    model = load(TRANSFORMER, {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()})

    def run(ids, sees, *cache):
        sees = np.broadcast_to(sees, (*ids.shape, sees.shape[-1]))
        return list(model(ids, sees, *cache or [np.zeros((len(ids), 2, 0, 8))] * 2).values())

    return run


def test_a_right_padded_sentence_has_the_bits_that_it_has_alone(transformer):
    for length in 9, 70, 260:
        alone = transformer(TEXT[:1, :length], np.ones(length, bool))[0]
        assert_same_bits(transformer(TEXT, np.arange(300) < [[[length]], [[300]]])[0][:1, :length], alone)


def test_decoding_with_a_cache_gives_the_bits_of_one_pass(transformer):
    causal, cache, start = np.tri(300, dtype=bool), [], 0
    expected = transformer(TEXT, causal)[0]
    for end in 1, 2, 15, 16, 17, 64, 65, 255, 256, 257, 300:
        logits, *cache = transformer(TEXT[:, start:end], causal[start:end, :end], *cache)
        assert_same_bits(logits, expected[:, start:end])
        start = end
