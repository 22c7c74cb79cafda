"""The face recognition forks' layers, against their formulas in NumPy."""

import pickle

import numpy as np
import pytest
from layer_support import Case, apply, build, check_bits, check_gradients, input_layer, net_from, run_pass
from support import assert_same_bits

import isobrew
from isobrew.errors import InputError, ModelError

RNG = np.random.default_rng(0)
LABELS = np.array([2, 0, 2, 3, 1, 2])
X, W, DY = (RNG.standard_normal(shape, np.float32) for shape in ((6, 3), (5, 3), (6, 5)))
ROWS, MAPS, ONE_HOT = np.arange(6), (2, 3, 2, 4), np.eye(5, dtype=bool)[LABELS]
MARGINS = {1: "SINGLE", 2: "DOUBLE", 3: "TRIPLE", 4: "QUADRUPLE"}


def margin(settings, x=X):
    return Case("MarginInnerProduct", f"margin_inner_product_param {{ num_output: 5 {settings} }}", (x, LABELS), 2)


def unit(rows, axis=1):
    return rows / np.linalg.norm(rows.astype(np.float64), axis=axis, keepdims=True)


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-6, equal_nan=False)


def backward(case, params, *diffs):
    return run_pass(build(case), case.bottoms, params, lambda tops: [*diffs, *map(np.zeros_like, tops[len(diffs) :])])


TRUE_GRADIENTS = [
    Case("Normalize", "normalize_param { bp_norm: true }", (MAPS,), 2),
    Case("Normalize", 'normalize_param { normalize_type: "L1" bp_norm: true }', ((3, 4),), 2),
    Case("InnerProduct", "", ((3, 2, 2), (5, 4, 1, 1))),
    Case("InnerProduct", "", ((3, 4), (5, 4), (5,))),
    Case("InnerDistance", "inner_distance_param { num_output: 4 }", (MAPS,)),
    Case("InnerDistance", 'inner_distance_param { distance_type: "L1" axis: 3 }', (MAPS, (5, 4))),
    Case("Flip", "flip_param { flip_height: true }", (MAPS,)),
    Case("ChannelScale", "", (MAPS, (2, 1, 2, 4))),
    Case("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }", ((6, 5), LABELS)),
    Case("GeneralContrastiveLoss", "general_contrastive_loss_param { exp_negative_weight: true }", ((6, 5), LABELS)),
]
OWN_GRADIENTS = [
    Case("CenterLoss", "center_loss_param { num_output: 5 }", ((6, 3), LABELS)),
    margin("type: QUADRUPLE gamma: 0.5 power: 1.5", (6, 3)),
    Case("InnerProduct", "inner_product_param { num_output: 4 normalize: true }", (MAPS,)),
    Case("ChannelScale", "channel_scale_param { global_scale: true }", ((6, 5), (6,)), 2),
    Case("GeneralTripletLoss", "general_triplet_loss_param { hardest_only: true }", ((6, 5), LABELS), 2),
]


@pytest.mark.parametrize("case", TRUE_GRADIENTS, ids=str)
def test_gradients(case):
    check_gradients(case)


@pytest.mark.parametrize("case", TRUE_GRADIENTS[:2] + OWN_GRADIENTS, ids=str)
def test_bits(case):
    check_bits(case, "cpu")


def test_centres_move_by_the_papers_rule_whatever_the_loss_weighs():
    found = backward(Case("CenterLoss", "center_loss_param { num_output: 5 }", (X, LABELS)), [W], 0.25)
    offsets = X - W[LABELS]
    close(found.tops[0], (offsets**2).sum() / 12)
    close(found.bottom_diffs[0], 0.25 * offsets / 6)
    close(found.param_diffs[0], -(ONE_HOT.T @ offsets) / (1 + ONE_HOT.sum(0))[:, None])


@pytest.mark.parametrize("m", MARGINS)
def test_the_angular_margin_at_every_angle(m):
    angles, lengths = np.array([0.2, 0.9, 1.3, 1.8, 2.2, 2.9]), np.linspace(0.5, 3, 6)
    w = unit(W)
    across = unit(np.cross(w[LABELS], X))
    x = lengths[:, None] * (np.cos(angles)[:, None] * w[LABELS] + np.sin(angles)[:, None] * across)
    found = backward(margin(f"type: {MARGINS[m]} base: 1.5", x), [W], DY)

    k = np.floor(m * angles / np.pi)
    psi, a = (-1) ** k * np.cos(m * angles) - 2 * k, (-1) ** k * m * np.sin(m * angles) / np.sin(angles)
    b, y = (psi - np.cos(angles) * a) / lengths, x @ w.T
    y[ONE_HOT] = (lengths * psi + 1.5 * y[ONE_HOT]) / 2.5
    own = ((a[:, None] * w[LABELS] + b[:, None] * x) / np.hypot(a, b)[:, None] + 1.5 * w[LABELS]) / 2.5
    close(found.tops[0], y)
    close(found.params[0], w)
    close(found.bottom_diffs[0], (DY * ~ONE_HOT) @ w + DY[ONE_HOT][:, None] * own)
    close(found.param_diffs[0], DY.T @ x)


def test_features_and_weights_of_zeros_give_no_nan():
    found = apply(margin("type: QUADRUPLE", np.zeros((6, 3))), params=[W * (np.arange(5) != 2)[:, None]])
    assert not found.tops[0].any()
    assert np.isfinite(found.bottom_diffs[0]).all()


def second_tops(net, passes, start=0):
    top = net.steps[-1].tops[1]
    return [net.forward(start) or top.data.item() for _ in range(passes)]


@pytest.mark.parametrize("start", [0, 2], ids=["whole passes", "passes that skip the inputs"])
def test_schedules_count_the_passes(start):
    net = build(margin("base: 20 gamma: 0.5 power: 2 iteration: 1 lambda_min: 2.5"))
    close(second_tops(net, 3, start), [20 / 4, 20 / 6.25, 2.5])
    annealed = "bias_base: -0.5 bias_gamma: 0.1 bias_power: 2 bias_min: -0.4 bias_max: -0.05"
    net = build(Case("LabelSpecificAdd", f"label_specific_add_param {{ {annealed} }}", (DY, LABELS), 2))
    close(second_tops(net, 4, start), [-0.4, -0.29, -0.06, -0.05])


def test_the_additive_margin_spares_low_scores_and_the_test_phase():
    case = Case("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }", (DY, LABELS))
    assert 0 < (DY[ONE_HOT] > 0.35).sum() < 6
    close(apply(case).tops[0], DY - 0.35 * (ONE_HOT & (DY > 0.35)))
    assert_same_bits(apply(case._replace(phase="TEST")).tops[0], DY)


def test_normalize_has_four_axes_and_may_leave_the_norm_out_of_its_gradient():
    case = Case("Normalize", "normalize_param { fix_gradient: true }", (X,), 2)
    found = backward(case, [], W[[0, 1, 2, 3, 4, 0]], np.ones(6))
    y, dy = unit(X), W[[0, 1, 2, 3, 4, 0]]
    assert [top.shape for top in found.tops] == [(6, 3, 1, 1), (6, 1, 1, 1)]
    close(found.tops[0][..., 0, 0], y)
    close(found.tops[1].ravel(), np.linalg.norm(X, axis=1))
    close(found.bottom_diffs[0], dy - y * (dy * y).sum(1, keepdims=True))


def test_a_bare_normalize_is_happynears_only_in_its_fork():
    text = input_layer("x", (2, 3)) + 'layer { name: "n" type: "Normalize" bottom: "x" top: "y" }'
    assert not net_from(f"# fork: happynear\n{text}").learnables
    assert net_from(f"# fork: ssd\n{text}").learnables


@pytest.mark.parametrize("transpose", [False, True])
def test_inner_product_stores_unit_weights_and_has_the_plain_gradients(transpose):
    settings = f"inner_product_param {{ num_output: 5 normalize: true bias_term: false transpose: {transpose} }}"
    turned = np.transpose if transpose else np.asarray
    found = backward(Case("InnerProduct", settings, (X,)), [turned(W)], DY)
    close(found.tops[0], X @ unit(W).T)
    close(found.params[0], turned(unit(W)))
    close(found.bottom_diffs[0], DY @ unit(W))
    close(found.param_diffs[0], turned(DY.T @ X))


@pytest.mark.parametrize("width", [3, 512, 25088])
def test_normalizing_again_changes_no_bit(width):
    rows = RNG.standard_normal((40, width), np.float32) * np.logspace(-30, 20, 40, dtype=np.float32)[:, None]
    rows[10:30:2] = RNG.random((10, 1))  # equal terms round the same way, so their errors add up
    case = Case("InnerProduct", "inner_product_param { num_output: 40 normalize: true }", (np.ones((1, width)),))
    net = build(case)
    once = run_pass(net, case.bottoms, [rows])
    twice = run_pass(net, case.bottoms)
    close(once.params[0][16:36], unit(rows[16:36]))
    assert_same_bits(twice.params[0], once.params[0])
    assert_same_bits(twice.tops[0], once.tops[0])


def test_a_loaded_model_changes_neither_its_weights_nor_its_schedule(tmp_path):
    settings = 'num_output: 5 type: DOUBLE gamma: 1 weight_filler { type: "gaussian" }'
    (tmp_path / "net.prototxt").write_text(
        f"""{input_layer("x", X.shape)} {input_layer("label", (6,))}
        layer {{ name: "m" type: "MarginInnerProduct" bottom: ["x", "label"] top: ["y", "lambda"]
                 margin_inner_product_param {{ {settings} }} }}"""
    )
    model = isobrew.load(tmp_path / "net.prototxt")
    (weights,) = model._net.parameters
    before, first = weights.storage.copy(weights.shape), model(X, LABELS)
    for each in model, pickle.loads(pickle.dumps(model)):
        for _ in range(2):
            assert_same_bits(each(X, LABELS)["y"], first["y"])
    assert first["lambda"] == 0.5
    assert_same_bits(weights.storage.copy(weights.shape), before)


def test_the_global_scale_starts_at_the_mean_and_then_follows_it_within_its_limits():
    case = Case("ChannelScale", "channel_scale_param { global_scale: true max_global_scale: 3 }", (X, (6,)), 2)
    net = build(case)
    for scale, expected in (-2, 2), (12, 2.1), (1000, 3):
        found = run_pass(net, [X, np.full(6, scale)], top_diffs=lambda tops: map(np.ones_like, tops))
        close(found.tops[0], X * expected)
        close([found.tops[1], found.params[0]], expected)
        close(found.bottom_diffs[0], scale)
    close(apply(case._replace(bottoms=(X, np.ones(6)), phase="TEST"), params=[[1.5]]).tops[0], X * 1.5)


def test_channel_scales_switches():
    settings = "channel_scale_param { do_forward: false do_backward_feature: false do_backward_scale: false }"
    found = backward(Case("ChannelScale", settings, (DY, X[:, 0])), [], 2 * DY)
    close([found.tops[0], found.bottom_diffs[0]], [DY, 2 * DY])
    assert not found.bottom_diffs[1].any()


def test_inner_distance_and_the_nearest_class():
    case = Case("InnerDistance", "inner_distance_param { num_output: 5 normalize: true }", (X,))
    (distances,) = apply(case, params=[W]).tops
    close(distances, ((X[:, None] - unit(W)) ** 2).sum(2))
    labels = np.where(ROWS < 4, distances.argmin(1), distances.argmax(1))
    close(apply(Case("Accuracy", "accuracy_param { min_is_better: true }", (distances, labels))).tops[0], 4 / 6)


DISTANCES = np.array([[0.5, 0.25, 2, 0.6], [3, 0.1, 0.9, 5]], np.float32), np.array([0, 1])


@pytest.mark.parametrize(
    ("kind", "settings", "loss", "means", "slopes"),
    [
        (
            "Contrastive",
            "positive_margin: 0.2 negative_weight: 2",
            2.8,
            [0.15, 1.25 / 6],
            [[1, -2, 0, -2], [0, 0, -2, 0]],
        ),
        ("Triplet", "", 0.55, [0.3, 11.75 / 6], [[1, -1, 0, -1], [0, 1, 0, 0]]),
        ("Triplet", "hardest_only: true add_center_loss: false", 0.45, [0.3, 11.75 / 6], [[1, -1, 0, 0], [0] * 4]),
    ],
)
def test_losses_over_distances(kind, settings, loss, means, slopes):
    found = apply(Case(f"General{kind}Loss", f"general_{kind.lower()}_loss_param {{ {settings} }}", DISTANCES, 2))
    close(found.tops[0], loss / 2)
    close(found.tops[1], means)
    close(found.bottom_diffs[0], np.divide(slopes, 2))


def test_scale_clamps_and_stores_its_factors():
    found = apply(Case("Scale", "scale_param { min_value: 0.5 max_value: 2 }", (X,)), params=[[-1, 1, 3]])
    close(found.params[0], [0.5, 1, 2])
    close(found.tops[0], X * [0.5, 1, 2])
    close(found.bottom_diffs[0][0], [0.5, 1, 2])


def test_a_parameter_filled_with_unit_rows():
    settings = 'parameter_param { shape { dim: [300, 4] } blob_filler { type: "gaussian_unitball" } }'
    (rows,) = apply(Case("Parameter", settings, ())).tops
    close(np.linalg.norm(rows, axis=1), 1)
    assert np.abs(rows.mean(0)).max() < 0.1


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("CenterLoss", "", (X, LABELS)), "num_output"),
        (margin("", X[:4]), "needs 4 labels"),
        (Case("Normalize", 'normalize_param { normalize_type: "L3" }'), '"L3"'),
        (Case("Normalize", "normalize_param { } norm_param { }"), "SSD's"),
        (Case("Normalize", "normalize_param { }", ((1, 2, 2, 2, 2),)), "at most 4 axes"),
        (Case("InnerProduct", "", (X, DY)), r"shape \(outputs, 3\)"),
        (Case("InnerProduct", "inner_product_param { transpose: true }", (X, W)), "transpose"),
        (Case("InnerProduct", "", (X, W, (4,))), "bias of shape"),
        (Case("ChannelScale", "", (X, (5,))), "a scale for each sample"),
        (Case("ChannelScale", "", (X, (6,)), 2), "global_scale"),
        (Case("Scale", "scale_param { min_value: 0 }", (X, (3,))), "learned scale"),
        (Case("SoftmaxWithLoss", 'softmax_param { normalize_type: "L2" }', (DY, LABELS)), "normalize_type"),
    ],
    ids=str,
)
def test_refusals(case, words):
    with pytest.raises(ModelError, match=words):
        build(case)


@pytest.mark.parametrize("case", [*OWN_GRADIENTS[:2], TRUE_GRADIENTS[-2]], ids=str)
def test_a_label_out_of_range(case):
    with pytest.raises(InputError, match=r"label 5 .* outside the range 0 to 4"):
        run_pass(build(case), [np.ones(case.bottoms[0]), LABELS + 2])
