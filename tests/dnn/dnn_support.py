"""Small nets for the door's tests, and OpenCV 4 as their oracle."""

import numpy as np
import pytest

from isobrew import dnn
from isobrew.dnn.opencv import installed_opencv
from isobrew.frontends.caffe.formats.blobs import array_to_blob
from isobrew.frontends.caffe.formats.schema import pb

cv2 = installed_opencv()
needs_opencv = pytest.mark.skipif(not cv2, reason="OpenCV is not installed")
needs_oracle = pytest.mark.skipif(not hasattr(cv2 and cv2.dnn, "readNetFromCaffe"), reason="it needs OpenCV 4")


def layer(name, kind, bottoms, tops, settings=""):
    wires = [*(f'bottom: "{blob}"' for blob in bottoms.split()), *(f'top: "{blob}"' for blob in tops.split())]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {settings} }}\n'


def seeded(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def caffemodel(weights):
    layers = [pb.LayerParameter(name=name, blobs=map(array_to_blob, blobs)) for name, blobs in weights.items()]
    return pb.NetParameter(layer=layers).SerializeToString()


def read(text, weights=None, module=dnn):
    contents = [text.encode(), caffemodel(weights)] if weights else [text.encode()]
    return module.readNetFromCaffe(*(np.frombuffer(content, np.uint8) for content in contents))


def both(text, weights=None):
    """The net as isobrew reads it, and as OpenCV does."""
    return read(text, weights), read(text, weights, cv2.dnn)


def save(folder, text, weights):
    (folder / "net.prototxt").write_text(text, "utf-8")
    (folder / "net.caffemodel").write_bytes(caffemodel(weights))
    return str(folder / "net.prototxt"), str(folder / "net.caffemodel")


def assert_alike(ours, theirs):
    """The same types and shapes at every depth, and the same numbers to rounding."""
    assert type(ours) is type(theirs)
    if isinstance(ours, tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(ours, np.ndarray | float):
        assert (np.shape(ours), np.asarray(ours).dtype) == (np.shape(theirs), np.asarray(theirs).dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)
    else:
        assert ours == theirs


INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 6 dim: 8 }\n'
(X,) = seeded((1, 3, 6, 8), seed=1)

# It has layers in place, namesakes, two tops, a convolution named unlike its top, and a Silence at its end.
BRANCHING = INPUT + "".join(
    [
        layer("conv", "Convolution", "data", "features", "convolution_param { num_output: 4 kernel_size: 3 }"),
        layer("act", "ReLU", "features", "features"),
        layer("drop", "Dropout", "features", "features"),
        layer("halves", "Slice", "features", "left right"),
        layer("act", "TanH", "left", "squashed"),
        layer("fc", "InnerProduct", "right", "scores", "inner_product_param { num_output: 5 }"),
        layer("softmax", "Softmax", "scores", "prob"),
        layer("hush", "Silence", "squashed", ""),
    ]
)
BRANCHING_WEIGHTS = {"conv": seeded((4, 3, 3, 3), (4,)), "fc": [0.1 * w for w in seeded((5, 48), (5,))]}

CLASSIFIER = INPUT + layer("fc", "InnerProduct", "data", "scores", "inner_product_param { num_output: 5 }")
CLASSIFIER_WEIGHTS = {"fc": [0.1 * w for w in seeded((5, 144), (5,))]}


def _head(name, outputs):
    return (
        layer(
            name, "Convolution", "data", name, f"convolution_param {{ num_output: {outputs} kernel_size: 2 stride: 2 }}"
        )
        + layer(f"{name}_p", "Permute", name, f"{name}_p", "permute_param { order: 0 order: 2 order: 3 order: 1 }")
        + layer(f"{name}_f", "Flatten", f"{name}_p", f"{name}_f")
    )


def detector(threshold=0.6):
    variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    settings = f"""detection_output_param {{ num_classes: 3 share_location: true background_label_id: 0 keep_top_k: 30
        code_type: CENTER_SIZE confidence_threshold: {threshold} clip: 1
        nms_param {{ nms_threshold: 0.45 top_k: 40 }} }}"""
    return "".join(
        [
            INPUT,
            _head("loc", 4),
            _head("conf", 3),
            layer("sure", "Sigmoid", "conf_f", "sure"),
            layer("priors", "PriorBox", "loc data", "priors", f"prior_box_param {{ min_size: 3.5 {variances} }}"),
            layer("found", "DetectionOutput", "loc_f sure priors", "boxes", settings),
        ]
    )


DETECTOR_WEIGHTS = {
    "loc": [0.3 * w for w in seeded((4, 3, 2, 2), (4,))],
    "conf": [0.3 * w for w in seeded((3, 3, 2, 2))],
}
