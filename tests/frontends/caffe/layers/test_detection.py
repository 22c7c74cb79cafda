"""SSD's PriorBox and DetectionOutput, on cases small enough to work out by hand."""

import numpy as np
import pytest
from layer_support import Case, build, run_pass

PRIORS = np.array([[0, 0, 4, 4], [0, 0, 4, 3], [0, 0, 4, 2], [8, 8, 9, 9]])  # the first overlaps by 0.75, 0.5 and 0


def top_of(kind, settings, *bottoms):
    return run_pass(build(Case(kind, settings, bottoms)), bottoms).tops[0]


def prior_boxes(settings):
    top = top_of("PriorBox", f"prior_box_param {{ {settings} }}", np.zeros((3, 1, 1, 2)), np.zeros((3, 1, 20, 40)))
    assert top.shape[:2] == (1, 2)
    return top.reshape(2, -1, 4)


def test_priors_go_by_cell_then_square_large_square_and_ratios():
    boxes, variances = prior_boxes("min_size: 4.9 max_size: 16 aspect_ratio: [4, 1, 0.25] variance: [1, 2, 3, 4]")
    cell = np.array([[8, 8, 12, 12], [6, 6, 14, 14], [6, 9, 14, 11], [9, 6, 11, 14]])
    np.testing.assert_allclose(boxes * [40, 20, 40, 20], np.vstack([cell, cell + np.array([20, 0, 20, 0])]), rtol=1e-6)
    assert variances.tolist() == [[1, 2, 3, 4]] * 8


def test_priors_follow_a_given_step_offset_and_image_size_and_can_be_clipped():
    boxes, variances = prior_boxes("min_size: 4 step_w: 7 step_h: 1 offset: 0 img_size: 8 clip: true")
    assert (boxes * 8).tolist() == [[0, 0, 2, 2], [5, 0, 8, 2]]
    assert np.all(variances == np.float32(0.1))


def detect(settings, confidences, locations=None, priors=PRIORS):
    confidences = np.array(confidences)
    images, boxes, classes = confidences.shape
    locations = np.zeros((images, boxes * 4)) if locations is None else np.reshape(locations, (images, -1))
    given = np.stack([priors.ravel(), np.full(priors.size, 0.5)])[None]
    settings = f"detection_output_param {{ num_classes: {classes} {settings} }}"
    top = top_of("DetectionOutput", settings, locations, confidences.reshape(images, -1), given)
    assert top.shape[:2] == (1, 1)
    return top[0, 0]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ("nms_param { nms_threshold: 0.3 }", [3, 0]),
        ("nms_param { nms_threshold: 0.5 }", [3, 0, 2]),
        ("nms_param { nms_threshold: 0.8 }", [3, 0, 1, 2]),
        ("nms_param { nms_threshold: 0.8 eta: 0.9 }", [3, 0, 2]),
        ("nms_param { nms_threshold: 0.5 top_k: 3 }", [3, 0]),
        ("nms_param { nms_threshold: 1 } confidence_threshold: 0.25", [3, 0, 1]),
        ("nms_param { nms_threshold: 1 } keep_top_k: 2", [3, 0]),
    ],
)
def test_suppression_keeps_the_confident_boxes_that_no_better_one_overlaps(settings, kept):
    scores = [0.5, 0.5, 0.25, 0.75]
    rows = detect(settings, [[[1, score] for score in scores]])
    assert rows.tolist() == [[0, 1, scores[k], *PRIORS[k]] for k in kept]


def test_rows_go_by_image_and_class_and_keep_top_k_spans_the_classes():
    confidences = [[[1, 0, 3], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]], [[2, 1, 0], [4, 0, 3]]]
    rows = detect("background_label_id: -1 confidence_threshold: 0 keep_top_k: 3", confidences, priors=PRIORS[::3])
    assert rows[:, :3].tolist() == [[0, 0, 1], [0, 2, 3], [2, 0, 4], [2, 0, 2], [2, 2, 3]]


def test_a_batch_without_detections_gives_a_row_of_minus_ones_for_each_image():
    assert detect("confidence_threshold: 0.5", np.zeros((2, 4, 2))).tolist() == [[0] + [-1] * 6, [1] + [-1] * 6]


@pytest.mark.parametrize(
    ("settings", "box"),
    [
        ("code_type: CORNER", [1, -1, 4, 3]),
        ("code_type: CORNER variance_encoded_in_target: true", [2, -2, 4, 4]),
        ("code_type: CORNER_SIZE", [4, -2, 4, 4]),
        ("code_type: CENTER_SIZE", [4, -1 - np.e, 8, -1 + np.e]),
    ],
)
def test_locations_are_decoded(settings, box):
    np.testing.assert_allclose(detect(settings, [[[0, 1]]], [2, -2, 0, 2], PRIORS[2:3])[0, 3:], box, rtol=1e-6)


def test_clip_clamps_boxes_before_they_are_compared():
    priors, confidences = np.array([[-3, 0, 0.5, 1], [0, 0, 0.5, 4]]), [[[0, 2], [0, 1]]]
    assert len(detect("", confidences, priors=priors)) == 2
    assert detect("clip: 1", confidences, priors=priors).tolist() == [[0, 1, 2, 0, 0, 0.5, 1]]


def test_each_class_may_have_its_own_locations():
    rows = detect("share_location: false", [[[0, 1, 1]]], np.repeat([0, 2, 4], 4), PRIORS[:1])
    assert rows[:, 3:].tolist() == [[1, 1, 5, 5], [2, 2, 6, 6]]
