"""What people forget when they give a published detector their own classes."""

import contextlib
import warnings
from pathlib import Path

import numpy as np
import pytest
from annotated_records import annotated_layer, record, write_records

import caffe
import isobrew

PRIORS = (
    'layer { name: "priors" type: "PriorBox" bottom: "x" bottom: "x" top: "priors" prior_box_param { min_size: 2 } }'
)


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def head(name, size):
    return f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "x" top: "{name}"
                        inner_product_param {{ num_output: {4 * size} weight_filler {{ type: "xavier" }} }} }}\n"""


def loss(name, scores, settings, *first_stage):
    bottoms = " ".join(f'bottom: "{each}"' for each in ("moves", scores, "priors", "label", *first_stage))
    return f"""layer {{ name: "{name}" type: "MultiBoxLoss" {bottoms} top: "{name}"
                        multibox_loss_param {{ {settings} }} }}\n"""


def first_loss(text, first_line=""):
    """On three pictures of 2x2 pixels, of which the last alone has an object of class 2."""
    picture, box = np.arange(12, dtype=np.uint8).reshape(3, 2, 2), (0, 0, 0.75, 0.75)
    write_records([record(picture, objects) for objects in ([(1, *box)] * 2, [], [(1, *box), (2, *box)])])
    start = annotated_layer("scale: 0.1", data="batch_size: 3") + PRIORS + head("moves", 4) + head("two", 2)
    Path("net.prototxt").write_text(first_line + start + text)
    caffe.set_random_seed(1)
    return float(caffe.Net("net.prototxt", caffe.TRAIN).forward()["loss"].item())


@pytest.mark.parametrize("first_line", ["", "# fork: ssd\n", "# fork: nvcaffe\n"])
def test_two_classes_do_not_swallow_a_third_in_silence(first_line):
    with pytest.raises(isobrew.InputError, match=r"class 2 \(.*00000002.*\) is outside the range 0 to 1; num_classes"):
        first_loss(loss("loss", "two", "num_classes: 2"), first_line)


def test_they_do_where_the_net_says_so_or_has_a_second_stage():
    asked = first_loss(loss("loss", "two", "num_classes: 2 map_object_to_agnostic: true"))
    alone, second = loss("loss", "two", "num_classes: 2"), loss("second", "three", "num_classes: 3", "two")
    assert asked > 0
    assert first_loss(alone, "# fork: refinedet\n") == first_loss(alone + head("three", 3) + second) == asked


def write_deploy(softmax_classes):
    Path("deploy.prototxt").write_text(f"""
        input: "x" input_shape {{ dim: [1, 3, 2, 2] }} {PRIORS} {head("moves", 4)} {head("scores", 4)}
        layer {{ name: "rows" type: "Reshape" bottom: "scores" top: "rows"
                 reshape_param {{ shape {{ dim: [0, -1, {softmax_classes}] }} }} }}
        layer {{ name: "shares" type: "Softmax" bottom: "rows" top: "shares" softmax_param {{ axis: 2 }} }}
        layer {{ name: "flat" type: "Flatten" bottom: "shares" top: "flat" }}
        layer {{ name: "out" type: "DetectionOutput" bottom: "moves" bottom: "flat" bottom: "priors" top: "out"
                 detection_output_param {{ num_classes: 4 }} }}""")
    return "deploy.prototxt"


def test_a_softmax_over_the_old_number_of_classes_is_warned_of():
    with warnings.catch_warnings(action="error"):
        isobrew.load(write_deploy(4))
    with pytest.warns(isobrew.ModelWarning, match='num_classes is 4, but layer "shares" takes its softmax over 2'):
        isobrew.load(write_deploy(2))


@pytest.mark.parametrize("read", [isobrew.load, lambda *files: caffe.Net(*files, caffe.TEST)])
def test_the_warning_of_a_renamed_layer_names_the_users_line(read):
    caffe.Net(path := write_deploy(4), caffe.TEST).save("old.caffemodel")
    Path(path).write_text(Path(path).read_text().replace('name: "scores"', 'name: "new"'))
    with pytest.warns(isobrew.ModelWarning, match='no weights for "new"') as caught:
        read(path, "old.caffemodel")
    assert [warning.filename for warning in caught] == [__file__]
