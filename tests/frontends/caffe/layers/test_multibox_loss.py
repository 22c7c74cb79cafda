"""MultiBoxLoss against a plain NumPy statement of its rules."""

import numpy as np
import pytest
from layer_support import Case, apply, build, check_bits, input_layer, run_pass
from support import open_or_skip

import caffe
from isobrew import InputError, ModelError

IMAGES, PRIORS, CLASSES = 3, 90, 4
VARIANCES = np.float32([0.1, 0.1, 0.2, 0.2])


def boxes(rng, count):
    low = rng.random((count, 2)) * 0.7 - 0.03
    return np.hstack([low, low + 0.15 + 0.25 * rng.random((count, 2))])


def bottoms(rows=7, seed=0):
    """The last image has no objects."""
    rng = np.random.default_rng(seed)
    objects = np.column_stack(
        [
            rng.integers(2, size=rows),
            rng.integers(1, CLASSES, rows),
            [0] * rows,
            boxes(rng, rows),
            rng.random(rows) < 0.3,
        ]
    )
    arrays = [
        rng.standard_normal((IMAGES, PRIORS * 4)),
        rng.standard_normal((IMAGES, PRIORS * CLASSES)),
        np.stack([boxes(rng, PRIORS), np.tile(VARIANCES, (PRIORS, 1))]).reshape(1, 2, -1),
        objects[None, None],
    ]
    return [array.astype(np.float32) for array in arrays]


def loss_case(settings, arrays):
    return Case("MultiBoxLoss", f"multibox_loss_param {{ num_classes: {CLASSES} {settings} }}", tuple(arrays))


def iou(a, b):
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(0).prod(2)
    return shared / ((a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - shared)


def expected(arrays, bipartite=False, skips_difficult=False, sample_size=None, inside=False):
    """The loss and both gradients, for CENTER_SIZE."""
    locations, scores, priors, objects = (array.astype(np.float64) for array in arrays)
    locations, scores = locations.reshape(IMAGES, PRIORS, 4), scores.reshape(IMAGES, PRIORS, CLASSES)
    priors, objects = priors[0, 0].reshape(PRIORS, 4), objects[0, 0]
    total, positives, moves, slopes = 0, 0, np.zeros_like(locations), np.zeros_like(scores)
    allowed = ((priors >= 0) & (priors <= 1)).all(1) | (not inside)
    for n in range(IMAGES):
        own = objects[(objects[:, 0] == n) & ~((objects[:, 7] > 0) & skips_difficult)]
        if not len(own):
            continue
        overlaps = iou(priors, own[:, 3:7]) * allowed[:, None]
        which, free = np.where((overlaps.max(1) >= 0.5) & (not bipartite), overlaps.argmax(1), -1), overlaps.copy()
        while free.any():
            prior, best = np.unravel_index(free.argmax(), free.shape)
            which[prior], free[prior], free[:, best] = best, 0, 0
        is_positive, truth, sizes = which >= 0, own[which, 3:7], priors[:, 2:] - priors[:, :2]
        shifts = (truth[:, :2] + truth[:, 2:] - priors[:, :2] - priors[:, 2:]) / 2 / sizes
        errors = locations[n] - np.hstack([shifts, np.log((truth[:, 2:] - truth[:, :2]) / sizes)]) / VARIANCES
        far = np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5).sum(1) * is_positive
        hot = np.eye(CLASSES)[np.where(is_positive, own[which, 1], 0).astype(int)]
        p = np.exp(scores[n]) / np.exp(scores[n]).sum(1, keepdims=True)
        wrong = -np.log((p * hot).sum(1))
        if sample_size:
            taken = np.isin(np.arange(PRIORS), np.argsort(-wrong - far)[:sample_size]) & allowed
        else:
            (eligible,), taken = np.nonzero(~is_positive & allowed & (overlaps.max(1) < 0.5)), is_positive.copy()
            taken[eligible[np.argsort(-wrong[eligible])[: 3 * is_positive.sum()]]] = True
        total, positives = total + (far + wrong)[taken].sum(), positives + (taken & is_positive).sum()
        moves[n], slopes[n] = errors.clip(-1, 1) * (taken & is_positive)[:, None], (p - hot) * taken[:, None]
    return [each / max(positives, 1) for each in (total, moves.reshape(IMAGES, -1), slopes.reshape(IMAGES, -1))]


def assert_close(found, wanted):
    for got, right in zip([found.tops[0], *found.bottom_diffs[:2]], wanted, strict=True):
        np.testing.assert_allclose(got, right, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "rules"),
    [
        ("", {}),
        ("match_type: BIPARTITE use_difficult_gt: false", {"bipartite": True, "skips_difficult": True}),
        ("ignore_cross_boundary_bbox: true", {"inside": True}),
        (
            "mining_type: HARD_EXAMPLE sample_size: 9 ignore_cross_boundary_bbox: true",
            {"sample_size": 9, "inside": True},
        ),
    ],
)
def test_values_and_gradients(settings, rules):
    arrays = bottoms()
    assert_close(apply(loss_case(f"code_type: CENTER_SIZE {settings}", arrays)), expected(arrays, **rules))


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_each_batch_has_its_own_objects_and_their_number_is_not_traced_again(name):
    net = build(loss_case("code_type: CENTER_SIZE", bottoms()), open_or_skip(name))
    nothing = [*bottoms()[:3], np.full((1, 1, 1, 8), -1, np.float32)]
    variants = []
    for arrays in nothing, *(bottoms(rows, seed=rows) for rows in (200, 7, 1, 5, 6, 9, 11)):
        assert_close(run_pass(net, arrays, top_diffs=lambda tops: [np.ones(())]), expected(arrays))
        variants.append(net.forward_function(0, None, None).latest_variants())
    assert variants[-1] == variants[-2] == variants[-3]


@pytest.mark.parametrize("settings", ["", "use_prior_for_matching: false nms_param { top_k: 30 } bp_inside: true"])
def test_the_same_bits_even_with_nan(device, settings):
    arrays = bottoms()
    check_bits(loss_case(settings, [arrays[0].shape, arrays[1].shape, *arrays[2:]]), device)


def test_a_solver_has_one_program_for_any_number_of_objects_and_leaves_their_blob_as_it_was(tmp_path):
    names, start = ["locations", "scores", "priors", "objects"], bottoms()
    net = "".join(input_layer(name, array.shape) for name, array in zip(names, start, strict=True))
    net += 'layer { name: "bias" type: "Bias" bottom: "scores" top: "biased" }'
    for name in "first", "second":  # as in RefineDet, so that a Split reads the objects
        net += f"""layer {{ name: "{name}" type: "MultiBoxLoss" bottom: ["locations", "biased", "priors", "objects"]
            top: "{name}" multibox_loss_param {{ num_classes: {CLASSES} code_type: CENTER_SIZE }} }}"""
    (tmp_path / "solver").write_text(f'lr_policy: "fixed" base_lr: 0 net_param {{ {net} }}', "utf-8")
    solver, programs = caffe.get_solver(str(tmp_path / "solver")), set()
    for arrays in (bottoms(rows, seed=rows) for rows in (7, 1, 20, 5)):
        for name, array in zip(names, arrays, strict=True):
            solver.net.blobs[name].reshape(*array.shape)
            solver.net.blobs[name].data[...] = array
        solver.step(1)
        loss, _, slopes = expected(arrays)
        np.testing.assert_allclose(solver.net.blobs["second"].data, loss, rtol=1e-5)
        np.testing.assert_allclose(solver.net.blobs["biased"].diff, 2 * slopes, rtol=1e-4, atol=1e-6)
        for name in "objects", "objects_objects_0_split_1":
            np.testing.assert_array_equal(solver.net.blobs[name].data, arrays[3], strict=True)
        programs.update(solver._isobrew_solver.gradients.function.latest_variants())
    assert len(programs) == 1


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [(1, 0, "class 0 .* is the background's"), (1, 4, "class 4 .* range 0 to 3"), (0, 3, "image 3 .* range 0 to 2")],
)
def test_a_wrong_object_is_named(column, value, message):
    arrays = bottoms()
    arrays[3][0, 0, 2, column] = value
    with pytest.raises(InputError, match=message):
        apply(loss_case("", arrays))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("do_neg_mining: false", "contradicts mining_type"),
        ("share_location: false", "mining needs share_location"),
        ("share_location: false mining_type: NONE", r"locations have shape \(3, 360\), but each image needs 16"),
        ("map_object_to_agnostic: true", "needs classes 0 and 1"),
        ("background_label_id: 4", "less than num_classes"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ModelError, match=message):
        build(loss_case(settings, bottoms()))
