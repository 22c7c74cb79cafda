"""YOLO's losses and outputs against loops in NumPy. The grids are small and crowded, so objects share slots."""

import numpy as np
import pytest
import yolo_support
from layer_support import Case, apply, build, run_pass

import caffe
from isobrew import InputError, ModelError, ModelWarning

BIASES = "biases: [5, 6, 9, 7, 8, 12, 14, 11, 16, 20]"
V3 = f"num_class: 3 num: 3 mask: [1, 2, 4] anchors_scale: 8 thresh: 0.3 {BIASES}"
V2 = "num_class: 3 num: 3 biases: [0.6, 0.7, 1.2, 0.9, 1.5, 2] thresh: 0.3"
OUTPUT = f"num_classes: 3 confidence_threshold: 0.3 mask: [2, 3, 4, 0, 1, 2] anchors_scale: [8, 4] {BIASES}"


def head(height=2, width=3, images=3, channels=24):
    return np.random.default_rng(height).standard_normal((images, channels, height, width), np.float32)


def objects():
    """The second image has none, and the third has rubbish after its last."""
    rng = np.random.default_rng(5)
    rows = np.dstack([rng.integers(3, size=(3, 24)), rng.uniform(0, 1, (3, 24, 2)), rng.uniform(0.1, 0.9, (3, 24, 2))])
    rows[0, 3, 1:3], rows[1], rows[2, 9], rows[2, 10] = 1, 0, 0, -7
    return rows[:, None].astype(np.float32)


def yolov3(settings="", x=None, rows=None):
    bottoms = head() if x is None else x, objects() if rows is None else rows
    return Case("Yolov3", f"yolov3_param {{ {V3} {settings} }}", bottoms)


def region_loss(settings=""):
    return Case("RegionLoss", f"region_loss_param {{ {V2} {settings} }}", (head(), objects()))


def assert_loss(net, bottoms):
    spec, found = net.steps[-1].layer.spec, run_pass(net, bottoms, (), lambda tops: [np.float32(2)])
    if spec.type == "Yolov3":
        loss, dx = yolo_support.yolov3_loss(*bottoms, spec.yolov3_param)
    else:
        loss, dx = yolo_support.region_loss(*bottoms, spec.region_loss_param)
    np.testing.assert_allclose(found.tops[0], loss, rtol=1e-5)
    np.testing.assert_allclose(found.bottom_diffs[0], 2 * dx, rtol=1e-4, atol=1e-5)
    assert not found.bottom_diffs[1].any()


@pytest.mark.parametrize(
    "case",
    [
        region_loss(),
        region_loss("bias_match: 0 rescore: 0 object_scale: 3 noobject_scale: 2 class_scale: 0.5 coord_scale: 2"),
        yolov3(),
        yolov3("iou_thresh: 1 label_smooth_eps: 0 class_scale: 2 coord_scale: 1 object_scale: 3"),
        yolov3("use_focal_loss: true use_logic_gradient: true object_scale: 3 iou_thresh: 0.3"),
        yolov3("iou_loss: IOU use_logic_gradient: true"),
        yolov3("iou_loss: GIOU accumulate: false iou_normalizer: 0.5"),
        yolov3("iou_loss: DIOU max_delta: 0.1"),
        yolov3("iou_loss: CIOU iou_thresh: 0.2"),
        yolov3("iou_loss: CIOU", rows=np.zeros((3, 10), np.float32)),
    ],
    ids=str,
)
def test_losses(case):
    assert_loss(build(case, "reference"), case.bottoms)


def test_a_focal_loss_that_writes_zeros_leaves_the_slot_to_the_next_object():
    x = head()
    x[:, 5::8] = 40
    case = yolov3("use_focal_loss: true", x)
    assert_loss(build(case, "reference"), case.bottoms)


def test_the_grid_may_change_between_passes():
    net = build(yolov3("iou_loss: GIOU"))
    for size in (2, 3), (3, 4), (4, 2):
        assert_loss(net, (head(*size), objects()))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, 3, "class 3 .* 0 to 2"),
        (0, -1, "class -1"),
        (1, 1.5, "box coordinate 1.5 .* 0 to 1"),
        (2, np.nan, "box coordinate nan"),
        (4, -0.25, "box coordinate -0.25"),
    ],
)
def test_an_impossible_object_is_an_error(field, value, message):
    rows = objects()
    rows[2, 0, 4, field] = value
    with pytest.raises(InputError, match=message):
        apply(yolov3(rows=rows), "reference")


def test_training_is_one_program_and_lowers_the_loss(tmp_path):
    (tmp_path / "solver.prototxt").write_text(f"""base_lr: 0.1 lr_policy: "fixed" net_param {{
        layer {{ type: "Input" top: "rows" input_param {{ shape {{ dim: [3, 1, 24, 5] }} }} }}
        layer {{ name: "x" type: "Parameter" top: "x" parameter_param {{ shape {{ dim: [3, 24, 2, 3] }} }} }}
        layer {{ type: "Yolov3" bottom: ["x", "rows"] top: "loss" yolov3_param {{ {V3} iou_loss: GIOU }} }} }}""")
    solver = caffe.get_solver(str(tmp_path / "solver.prototxt"))
    solver.net.blobs["rows"].data[...] = objects()
    solver.step(1)
    first = float(solver.net.blobs["loss"].data)
    solver.step(200)
    assert solver.net.blobs["loss"].data < first / 3
    assert solver._isobrew_solver.gradients.is_one_program


def output(settings="", heads=None):
    return Case(
        "Yolov3DetectionOutput",
        f"yolov3_detection_output_param {{ {OUTPUT} {settings} }}",
        heads or (head(), head(4, 6)),
    )


@pytest.mark.parametrize("limit", [0, 0.3, 2])
def test_version_3_finds_each_images_boxes(limit):
    case = output(f"nms_threshold: {limit}")
    settings = build(case).steps[-1].layer.spec.yolov3_detection_output_param
    anchors = np.reshape(settings.biases, (-1, 2))
    expected = yolo_support.detections(case.bottoms, [anchors[2:], anchors[:3]], [8, 4], settings)
    assert set(expected[0, 0, :, 0]) == {0, 1, 2}
    np.testing.assert_allclose(apply(case).tops[0], expected, atol=1e-5)


def test_version_2_finds_each_images_boxes():
    text = "num_classes: 3 num_box: 3 biases: [0.6, 0.7, 1.2, 0.9, 1.5, 2] confidence_threshold: 0.2"
    case = Case("YoloDetectionOutput", f"yolo_detection_output_param {{ {text} }}", (head(), head(4, 4)))
    settings = build(case).steps[-1].layer.spec.yolo_detection_output_param
    expected = yolo_support.detections(case.bottoms, [np.reshape(settings.biases, (3, 2))] * 2, [1, 1], settings, True)
    np.testing.assert_allclose(apply(case).tops[0], expected, atol=1e-5)


def test_gaussian_boxes_lose_confidence_by_their_mean_deviation():
    x = np.array([0, 0, 0, 0, 0, -50, np.log(2), -50, 50, 0], np.float32).reshape(1, 10, 1, 1)
    text = "num_classes: 1 num_box: 1 mask_group_num: 1 mask: 0 anchors_scale: 8 biases: [4, 2] gaussian_box: true"
    (rows,) = apply(Case("Yolov3DetectionOutput", f"yolov3_detection_output_param {{ {text} }}", (x,))).tops
    np.testing.assert_allclose(rows.ravel(), [0, 1, 0.5 * 0.75, 0.25, 0.25, 0.75, 0.75], rtol=1e-6)


def test_a_batch_without_boxes_gives_a_row_for_each_image():
    (rows,) = apply(output(heads=(head() - 20, head(4, 6) - 20))).tops
    assert rows.tolist() == [[[[k] + [-1] * 6 for k in range(3)]]]


def test_a_softmax_tree_is_not_passed_over_in_silence():
    with pytest.warns(ModelWarning, match="softmax_tree has no effect"):
        build(region_loss('softmax_tree: "9k.tree"'), "reference")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (region_loss("coords: 5"), "coords must be 4"),
        (region_loss("biases: 1"), "pairs"),
        (Case("RegionLoss", "", (head(), objects())), "0 biases, but 5 anchors need 10"),
        (yolov3("biases: [0, 1]"), "biases must be positive"),
        (yolov3(x=head(channels=25)), r"need \(N, 24, H, W\)"),
        (yolov3(rows=np.zeros((3, 1, 5, 8))), "yolo_data_type: 1"),
        (yolov3(rows=np.zeros((1, 1, 5, 5))), "batch size"),
        (Case("Yolov3", f"yolov3_param {{ num: 1 mask: 5 {BIASES} }}", (head(), objects())), "names anchor 5"),
        (output("mask_group_num: 3"), "mask_group_num is 3 for 2 bottoms"),
        (output("num_box: 4"), "3 entries for a head of 4"),
        (output(heads=(head(), head(images=2))), "batch size"),
        (Case("YoloDetectionOutput", f"yolo_detection_output_param {{ {BIASES} }}", (head(),)), "num_classes"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(ModelError, match=message):
        build(case, "reference")


def test_reorgs_gradient_is_its_reverse():
    x = head(4, 6, channels=8)
    case = Case("Reorg", "reorg_param { stride: 2 }", (x,))
    found = run_pass(build(case, "reference"), [x], (), lambda tops: tops)
    expected = x.reshape(3, 2, 4, 2, 6, 2).transpose(0, 3, 5, 1, 2, 4).reshape(3, 32, 2, 3)
    np.testing.assert_array_equal(found.tops[0], expected)
    np.testing.assert_array_equal(found.bottom_diffs[0], x)
