"""`Model` and its kin."""

import numpy as np
import pytest
from dnn_support import (
    BRANCHING,
    BRANCHING_WEIGHTS,
    CLASSIFIER,
    CLASSIFIER_WEIGHTS,
    DETECTOR_WEIGHTS,
    INPUT,
    assert_alike,
    cv2,
    detector,
    layer,
    needs_oracle,
    read,
    save,
    seeded,
)

import isobrew
from isobrew import dnn

FRAME = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)
MAPS = INPUT + layer("maps", "Convolution", "data", "maps", "convolution_param { num_output: 5 kernel_size: 2 }")
MAPS_WEIGHTS = {"maps": seeded((5, 3, 2, 2))}
REGIONS = "".join(
    [
        INPUT + layer("head", "Convolution", "data", "head", "convolution_param { num_output: 14 kernel_size: 3 }"),
        layer("last", "Permute", "head", "last", "permute_param { order: 0 order: 2 order: 3 order: 1 }"),
        layer("boxes", "Region", "last", "boxes", "region_param { classes: 2 anchors: 2 softmax: 1 nms_threshold: 0 }"),
    ]
)
REGIONS_WEIGHTS = {"head": [0.2 * w for w in seeded((14, 3, 3, 3))], "boxes": [np.array([[2, 2, 3, 1.5]])]}

USES = {
    "predict": ("Model", BRANCHING, BRANCHING_WEIGHTS, lambda m: m.setInputCrop(True).predict(FRAME)),
    "chosen": ("Model", MAPS, MAPS_WEIGHTS, lambda m: m.setInputSize(9, 4).setOutputNames(["maps"]).predict(FRAME)),
    "scales": ("Model", MAPS, MAPS_WEIGHTS, lambda m: m.setInputScale((0.01, 0.02, 0.03)).predict(FRAME)),
    "classify": ("ClassificationModel", CLASSIFIER, CLASSIFIER_WEIGHTS, lambda m: m.classify(FRAME)),
    "softmax": (
        "ClassificationModel",
        CLASSIFIER,
        CLASSIFIER_WEIGHTS,
        lambda m: m.setEnableSoftmaxPostProcessing(True).classify(FRAME),
    ),
    "keypoints": ("KeypointsModel", MAPS, MAPS_WEIGHTS, lambda m: m.estimate(FRAME, 6.5)),
    "segment": ("SegmentationModel", MAPS, MAPS_WEIGHTS, lambda m: m.segment(FRAME)),
    "detect": ("DetectionModel", detector(), DETECTOR_WEIGHTS, lambda m: m.detect(FRAME, confThreshold=0.65)),
    "padding": ("DetectionModel", detector(), DETECTOR_WEIGHTS, lambda m: m.detect(FRAME, 0)),
    "nothing": ("DetectionModel", detector(), DETECTOR_WEIGHTS, lambda m: m.detect(FRAME, 2)),
    "regions": ("DetectionModel", REGIONS, REGIONS_WEIGHTS, lambda m: m.detect(FRAME, 0.3)),
    "by class": ("DetectionModel", REGIONS, REGIONS_WEIGHTS, lambda m: m.detect(FRAME, 0.3, 0.2)),
    "across": (
        "DetectionModel",
        REGIONS,
        REGIONS_WEIGHTS,
        lambda m: m.setNmsAcrossClasses(True).detect(FRAME, 0.3, 0.2),
    ),
}


@needs_oracle
@pytest.mark.parametrize("use", USES)
def test_a_model_gives_what_opencvs_gives(use, tmp_path):
    name, text, weights, call = USES[use]
    models = [getattr(module, name)(*save(tmp_path, text, weights)) for module in (dnn, cv2.dnn)]
    for model in models:
        model.setInputMean((110, 120, 130)).setInputScale(1 / 50).setInputSwapRB(True)
    assert_alike(*map(call, models))


def test_a_detection_is_a_box_in_the_frames_pixels():
    net = read(detector(), DETECTOR_WEIGHTS)
    model = dnn.DetectionModel(net)
    model.setInputParams(1 / 50, (8, 6), (120, 120, 120))
    classes, scores, boxes = model.detect(FRAME)
    _, label, score, left, top, right, _ = net.forward()[0, 0, 0]
    assert (classes[0], scores[0]) == (label, score)
    assert boxes[0, :3].tolist() == [int(70 * left), int(45 * top), min(int(70 * right), 69) - int(70 * left) + 1]


def test_a_model_may_be_subclassed():
    class Named(dnn.ClassificationModel):
        def __init__(self, names):
            super().__init__(read(CLASSIFIER, CLASSIFIER_WEIGHTS))
            self.names = names

    best, score = Named("abcde").classify(FRAME)
    (scores,) = dnn.Model(read(CLASSIFIER, CLASSIFIER_WEIGHTS)).predict(FRAME)
    assert (best, score) == (scores.argmax(), scores.max())


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("size is not known", lambda: dnn.Model(read('input: "x"' + layer("y", "ReLU", "x", "y"))).predict(FRAME)),
        ("is None", lambda: dnn.Model(read(CLASSIFIER, CLASSIFIER_WEIGHTS)).predict(None)),
        ("choose one", lambda: dnn.ClassificationModel(read(BRANCHING, BRANCHING_WEIGHTS)).classify(FRAME)),
        ("not in InnerProduct", lambda: dnn.DetectionModel(read(CLASSIFIER, CLASSIFIER_WEIGHTS)).detect(FRAME)),
        (r"has shape \(0, 70, 3\)", lambda: dnn.blobFromImage(FRAME[:0], size=(2, 2))),
        ("cannot be resized to -1x2", lambda: dnn.blobFromImage(FRAME, size=(-1, 2))),
    ],
)
def test_a_mistake_is_named(message, mistake):
    with pytest.raises(isobrew.Error, match=message):
        mistake()
