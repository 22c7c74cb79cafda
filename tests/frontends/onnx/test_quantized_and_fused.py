"""The quantized and the fused operators: their values against ONNX Runtime's, padding and caches, and bad input."""

import numpy as np
import pytest
from support import assert_same_bits

import isobrew

onnx = pytest.importorskip("onnx")

from quant_cases import ANGLES, CASES, I32, MATRIX, MS, U8, F, X, case, feeds, i7, real, saved, scales, u8, weights  # noqa: E402

BY_NAME = {each.name: each for each in CASES}


def load(subject, folder, **options):
    if subject.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {subject.opset}")
    return isobrew.load(saved(subject, folder), **options)


@pytest.mark.parametrize("subject", CASES, ids=lambda subject: subject.name)
def test_values_are_onnxruntimes(subject, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    found, options = load(subject, tmp_path, device="reference")(**feeds(subject)), onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    expected = onnxruntime.InferenceSession(tmp_path / "model.onnx", options).run(None, feeds(subject))
    for got, wanted in zip(found.values(), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5 * np.abs(wanted).max())
        elif subject.name.startswith(MS + "QLinear"):  # it rounds these in an order of its own
            assert np.abs(got.astype(int) - wanted).max() <= 1 and (got == wanted).mean() > 0.98
        else:
            np.testing.assert_array_equal(got, wanted)


def test_the_onnx_package_learns_no_schema():
    assert not onnx.defs.has("Attention", "com.microsoft") and not onnx.defs.has("SimplifiedLayerNormalization")


def test_dequantized_factors_are_summed_exactly(tmp_path):
    b = np.abs(i7(3000, 5))
    subject = case("DequantizeLinear+MatMul", u8(4, 3000), X[0], None, b, F(0.013), None, axes=(1, 1))
    a = feeds(subject)["x0"]
    assert_same_bits(load(subject, tmp_path)(a)["y"], (a.astype(int) @ b).astype(F) * (X[0] * F(0.013)))


def test_a_dequantized_sum_too_long_for_int32_does_not_wrap(tmp_path):
    full = np.full((40000, 1), 255, U8)
    subject = case("DequantizeLinear+MatMul", lambda _: full.T, F(1), None, full, F(1), None, axes=(1, 1))
    np.testing.assert_allclose(load(subject, tmp_path)(full.T)["y"], [[40000 * 255**2]], 1e-5)


def test_quantizing_saturates_and_takes_ties_to_even(tmp_path):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -np.inf, np.nan], F)
    y = load(case("QuantizeLinear", real(8), F(1), U8(3)), tmp_path)(x)["y"]
    assert y.tolist() == [3, 5, 5, 3, 1, 255, 0, 0]


def test_dynamic_quantization_finds_the_range_at_any_size(tmp_path):
    model = load(BY_NAME["DynamicQuantizeLinear"], tmp_path)
    for length in 3, 1025, 777, 2**20 + 5:
        x = np.zeros((2, length), F)
        x[0, 1], x[1, -1] = -51, 459
        assert [model(x)[name].item() for name in "sz"] == [2, 26]
    assert [model(np.zeros((2, 5), F))[name].item() for name in "sz"] == [1, 0]


def test_packed_attention_keeps_its_bits_under_padding(tmp_path):
    subject = case(
        MS + "Attention", real(1, 40, 32), weights(32, 96), weights(96), lambda _: np.ones((1, 1), I32), num_heads=2
    )
    model, x = load(subject, tmp_path), feeds(subject)["x0"]
    alone = model(x[:, :7], np.ones((1, 7), I32))["y"]
    for length in 18, 40:
        assert_same_bits(model(x[:, :length], (np.arange(length) < 7)[None].astype(I32))["y"][:, :7], alone)


@pytest.mark.parametrize("is_standard", [True, False])
def test_a_cache_changes_no_bit(is_standard, tmp_path):
    sources = real(1, 11, 64), real(1, 11, 32), real(1, 11, 32)
    past = [real(1, 2, 0, 16)] * 2
    if is_standard:
        subject = case("Attention", *sources, None, *past, q_num_heads=4, kv_num_heads=2, is_causal=1, opset=23)
    else:
        lengths = lambda _: np.zeros(1, I32), lambda _: np.array(0, I32)
        subject = case(
            MS + "GroupQueryAttention", *sources, *past, *lengths, *ANGLES, num_heads=4, kv_num_heads=2, do_rotary=1
        )
    model, (q, k, v, empty, *_) = (
        load(subject._replace(outputs="ykv"), tmp_path, device="reference"),
        feeds(subject).values(),
    )

    def run(start, stop, *cache):
        lengths = [] if is_standard else [np.array([stop - 1], I32), np.array(stop, I32)]
        return model(*(x[:, start:stop] for x in (q, k, v)), *cache, *lengths).values()

    (whole, *_), cache = run(0, 11, empty, empty), [empty, empty]
    for start, stop in (0, 6), (6, 7), (7, 11):
        y, *cache = run(start, stop, *cache)
        assert_same_bits(y, whole[:, start:stop])


def changed(name, position=None, source=None, **attributes):
    subject = BY_NAME[name]
    inputs = [source if k == position else old for k, old in enumerate([*subject.inputs, None])]
    return subject._replace(
        inputs=inputs[: -1 if inputs[-1] is None else None], attributes=subject.attributes | attributes
    )


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (changed(MS + "Attention", do_rotary=1), "do_rotary = 1"),
        (changed(MS + "Attention", num_heads=3), "3 heads"),
        (changed(MS + "Attention", 3, lambda _: np.ones((2, 4), I32)), r"mask of shape \(2, 4\)"),
        (changed(MS + "GroupQueryAttention", smooth_softmax=1), "smooth_softmax = 1"),
        (changed(MS + "GroupQueryAttention", 5, lambda _: np.array([6, 7], I32)), "range"),
        (changed(MS + "EmbedLayerNormalization", 0, lambda _: np.full((2, 5), -1, I32)), "range"),
        (changed(MS + "RotaryEmbedding", 1, lambda _: np.full((2, 5), 12)), "range"),
        (changed(MS + "MatMulNBits", 4, np.zeros(70, I32)), "g_idx"),
        (changed(MS + "FusedGemm", activation="ScaledTanh"), "ScaledTanh"),
        (changed(MS + "BiasGelu", 1, np.zeros(32, I32)), "B is int32, but must be float"),
        (changed(MS + "QLinearAdd", 1, None), "lacks its input A_scale"),
        (case(MS + "QLinearConcat", *X, u8(3), *X), 'lacks the attribute "axis"'),
        (case(MS + "Unheard", real(3)), "operator Unheard of the domain com.microsoft"),
        (changed("QuantizeLinear/axis", 1, scales(5)), "does not fit axis 1"),
        (changed("QuantizeLinear/blocks", block_size=2), "blocks of 2"),
        (changed("MatMulInteger", 3, MATRIX), "varies along the sum"),
        (changed("MatMulInteger", 0, u8(2, 69)), "cannot multiply"),
    ],
)
def test_refusals(subject, message, tmp_path):
    with pytest.raises(isobrew.Error, match=message):
        load(subject, tmp_path, device="reference")(**feeds(subject))
