"""Pins YOLO's layers, OHEM's, and those that converters write."""

import numpy as np
import pytest
from digest_inputs import positive, signed, sweep, whole
from digest_layer_cases import case
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests


def objects(label):
    """Crowded into few cells. The second image's end early."""
    places = positive(2, 1, 12, 4, low=-3, high=0)(label)
    rows = np.concatenate([whole(3, 2, 1, 12, 1)(f"{label} class"), places], axis=3)
    rows[1, 0, 5:] = 0
    return rows


HEAD, FINE_HEAD = signed(2, 16, 3, 4, high=1), signed(2, 16, 6, 8, high=1)
V2 = "biases: [0.7, 0.9, 1.9, 1.3]"
V3 = "biases: [5, 6, 9, 7, 14, 11] mask: [1, 2]"
REGION, YOLOV3 = f"region_loss: num_class: 3 num: 2 {V2}", f"yolov3: num_class: 3 num: 2 anchors_scale: 8 {V3}"
OUTPUT = f"yolov3_detection_output: num_classes: 3 num_box: 2 {V3} mask: [0, 1] anchors_scale: [8, 4]"
SMALL, REGIONS = (2, 3, 4, 5), (70, 4, 1, 1)

CASES = [
    case(
        "BoxAnnotatorOHEM",
        "box_annotator_ohem: roi_per_img: 9",
        *(whole(2, 70, 5), whole(20, 70, 1), whole(5, 70), signed(70, 4)),
        tops=2,
    ),
    case("HSigmoid", "", sweep),
    case("HSwish", "", sweep),
    case("Interp/second_bottom", "", SMALL, (1, 1, 6, 11)),
    case("RegionLoss", REGION, HEAD, objects),
    case("RegionLoss/unscored", f"{REGION} rescore: 0 bias_match: 0", HEAD, objects),
    case("SmoothL1LossOHEM", "", REGIONS, REGIONS, REGIONS, tops=2),
    case("SoftmaxWithLossOHEM", "loss: ignore_label: 1", REGIONS, whole(4, 70), tops=3),
    case("Upsample/ascend", "upsample: scale: 0.3 stride_h: 3", SMALL),
    case("Upsample/caffe_plus", "upsample: height_scale: 2 width_scale: 3", SMALL),
    case("Upsample/pytorchtocaffe", "upsample: scale: 2 upsample_h: 7 upsample_w: 10", SMALL),
    case("YoloDetectionOutput", f"yolo_detection_output: num_classes: 3 num_box: 2 {V2}", HEAD, backward=False),
    case("Yolov3", YOLOV3, HEAD, objects),
    case("Yolov3/ciou", f"{YOLOV3} iou_loss: CIOU use_focal_loss: true", HEAD, objects),
    case("Yolov3/diou", f"{YOLOV3} iou_loss: DIOU accumulate: false", HEAD, objects),
    case("Yolov3/giou", f"{YOLOV3} iou_loss: GIOU use_logic_gradient: true", HEAD, objects),
    case("Yolov3DetectionOutput", OUTPUT, HEAD, FINE_HEAD, backward=False),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path):
    check_pin("fork_yolo", case.name, layer_digests(case, tmp_path))


def test_every_pin_has_a_case():
    check_names("fork_yolo", [case.name for case in CASES])
