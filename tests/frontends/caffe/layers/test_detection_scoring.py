"""DetectionEvaluate, average precision, and what RefineDet and keep_top_k ask of DetectionOutput."""

import numpy as np
import pytest
from layer_support import Case, apply, build, run_pass
from support import assert_same_bits

from isobrew import InputError, ModelError, ModelWarning
from isobrew.nn.precision import average_precision

A, B = (0.1, 0.1, 0.3, 0.3), (0.5, 0.5, 0.9, 0.9)


def blob(*rows):
    return np.array(rows, np.float32)[None, None]


def evaluation(settings, detections, objects):
    settings = f"detection_evaluate_param {{ {settings} }}"
    return Case("DetectionEvaluate", settings, (blob(*detections), blob(*objects)), phase="TEST")


def forward(case):
    return run_pass(build(case), case.bottoms).tops[0][0, 0]


@pytest.mark.parametrize(("difficult", "count", "mark"), [("true", 2, [1, 0]), ("false", 1, [0, 0])])
def test_each_detection_is_true_false_or_spared(difficult, count, mark):
    detections = [(1, 1, 0.5, *A), (0, 2, 1, *A), (0, 1, 0.25, *A), (0, 1, 0.75, *A), (0, 1, 0.5, *B), (2, *[-1] * 6)]
    objects = [(0, 1, 0, *A, 0), (0, 1, 1, *B, 1), (1, 2, 0, *A, 0)]
    assert forward(evaluation(f"num_classes: 3 evaluate_difficult_gt: {difficult}", detections, objects)).tolist() == [
        [-1, 1, count, -1, -1],
        [-1, 2, 1, -1, -1],
        [0, 1, 0.75, 1, 0],
        [0, 1, 0.5, *mark],
        [0, 1, 0.25, 0, 1],
        [0, 2, 1, 0, 1],
        [1, 1, 0.5, 0, 1],
    ]


def test_a_picture_without_rows_uses_up_its_line_and_a_seek_finds_the_place(tmp_path):
    """The boxes overlap by a third, but by half with a pixel added in a picture of 2 by 2."""
    (tmp_path / "sizes").write_bytes(b"\xef\xbb\xbfa 900 900\r\n\r\nb 2 2\r\nmy c 900 900")
    settings = f'num_classes: 3 name_size_file: "{(tmp_path / "sizes").as_posix()}"'
    case = evaluation(settings, [(1, 1, 1, 0, 0, 0.5, 1)], [(1, 1, 0, 0.25, 0, 0.75, 1, 0)])
    net = build(case)
    marks = [run_pass(net, case.bottoms).tops[0][0, 0, -1, 3]]
    for batch in None, None, None, 6, 4:
        if batch:
            net.seek(batch)
        net.forward()
        marks.append(net.blobs["y0"].storage.peek((1, 1, 3, 5))[0, 0, -1, 3])
    assert marks == [1, 0, 0, 1, 1, 0]


def test_two_classes_make_every_object_class_1_except_in_ssd_itself():
    case = evaluation("num_classes: 2", [(0, 1, 1, *A)], [(0, 7, 0, *A, 0)])
    assert forward(case).tolist() == [[-1, 1, 1, -1, -1], [0, 1, 1, 1, 0]]
    net = build(case)
    net.steps[-1].layer.net_fork = net.steps[-1].layer.fork
    with pytest.warns(ModelWarning, match="class 7, which is not scored"):
        assert run_pass(net, case.bottoms).tops[0][0, 0].tolist() == [[-1, 1, 0, -1, -1], [0, 1, 1, 0, 1]]


@pytest.mark.parametrize(
    ("settings", "found", "label", "message"),
    [
        ("", (0, 1, 1, *A), 1, "num_classes must be given"),
        ("num_classes: 3 overlap_threshold: 0", (0, 1, 1, *A), 1, "overlap_threshold must be above 0"),
        ("num_classes: 3", (0, 1, *A), 1, r"must have shape \(1, 1, rows, 7\)"),
        ("num_classes: 3", (0, 1, 1, *A), 0, "objects has class 0, which is the background"),
        ("num_classes: 3", (np.nan, 1, 1, *A), 1, "detections has image nan"),
        ('num_classes: 3 name_size_file: "nowhere"', (0, 1, 1, *A), 1, "nowhere: cannot read"),
    ],
)
def test_refusals(settings, found, label, message):
    with pytest.raises((ModelError, InputError), match=message):
        forward(evaluation(settings, [found], [(0, label, 0, *A, 0)]))


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("Integral", (1 + 2 / 3 + 3 / 4) / 4),
        ("MaxIntegral", (1 + 3 / 4 + 3 / 4) / 4),
        ("11point", (3 + 5 * 3 / 4) / 11),
    ],
)
def test_average_precision(version, expected):
    scores, is_true = np.float32([0.5, 0.9, 0.5, 0.1, 0.2]), np.array([0, 1, 1, 0, 1], bool)
    assert average_precision(scores, is_true, 4, version) == pytest.approx(expected)
    assert average_precision(scores, is_true, 0, version) == 0


def test_a_recall_of_seven_tenths_misses_its_level():
    assert average_precision(np.ones(7, np.float32), np.ones(7, bool), 10, "11point") == pytest.approx(7 / 11)


def detector(settings, *bottoms):
    return Case("DetectionOutput", f"detection_output_param {{ num_classes: 3 {settings} }}", bottoms, phase="TEST")


def ssd_bottoms(priors, spread=1.0):
    rng = np.random.default_rng(0)
    low = rng.random((priors, 2)) * spread
    boxes = np.stack([np.hstack([low, low + 0.1]), np.full((priors, 4), 0.25)]).reshape(1, 2, -1)
    scores = rng.integers(0, 200, (1, 3 * priors)) / 200  # with ties
    return [x.astype(np.float32) for x in (rng.normal(0, 0.02, (1, 4 * priors)), scores, boxes)]


@pytest.mark.parametrize("spread", [0.1, 0.3, 0.5, 2])
def test_keep_top_k_takes_the_best_of_all_that_suppression_leaves(spread):
    bottoms, nms = ssd_bottoms(2500, spread), "nms_param { nms_threshold: 0.6 top_k: 1500 eta: 0.9 }"
    every = forward(detector(nms, *bottoms))
    best = np.sort(np.argsort(-every[:, 2], kind="stable")[:250])
    assert_same_bits(forward(detector(f"{nms} keep_top_k: 250", *bottoms)), every[best])


def test_refinedets_first_stage_filters_and_moves_the_priors():
    (locations, scores, priors), rng = ssd_bottoms(12), np.random.default_rng(1)
    objectness, moves = rng.random((1, 24), np.float32), rng.random((1, 48), np.float32)
    settings = "confidence_threshold: 0 objectness_score: 0.5"
    filtered = scores * np.repeat(objectness[:, 1::2] >= 0.5, 3, axis=1)
    moved = np.stack([priors[:, 0] + moves * 0.25, priors[:, 1]], axis=1)
    expected = forward(detector(settings, locations, filtered, priors))
    assert_same_bits(forward(detector(settings, locations, scores, priors, objectness)), expected)
    expected = forward(detector(settings, locations, filtered, moved))
    assert_same_bits(forward(detector(settings, locations, scores, priors, objectness, moves)), expected)


def test_the_shape_tells_refinedets_fourth_bottom_from_ssds_picture():
    bottoms, settings = ssd_bottoms(24), "confidence_threshold: 0"
    plain = forward(detector(settings, *bottoms))
    for shape in (1, 3, 4, 4), (1, 3, 9, 9):
        assert_same_bits(forward(detector(settings, *bottoms, np.zeros(shape))), plain)
    for shape in (1, 48), (1, 24, 2), (1, 48, 1, 1):
        assert forward(detector(settings, *bottoms, np.zeros(shape))).tolist() == [[0, *[-1] * 6]]
    with pytest.raises(ModelError, match=r"first stage's probabilities have shape \(1, 47\)"):
        apply(detector(settings, *bottoms, np.zeros((1, 47))))
