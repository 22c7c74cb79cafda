"""The bits of the segmentation layers, and of NVCaffe's and Intel's recipes."""

from pathlib import Path

import numpy as np
import pytest
import test_layer_digests
from digest_inputs import signed, whole
from digest_layer_cases import case
from digest_pins import Digests, check_names, check_pin
from PIL import Image
from test_solver_digests import trained
from test_source_digests import sources  # noqa: F401

import caffe

SCORES, LABELS = signed(2, 5, 9, 10), whole(5, 2, 1, 9, 10)
LAYERS = [
    ("", case("BatchNorm/groups", "batch_norm: stats_batch_size: 2", (6, 3, 9, 10))),
    ("", case("SegAccuracy", "seg_accuracy: ignore_label: [1, 3]", SCORES, LABELS, backward=False)),
    ("", case("SegAccuracy/running", "seg_accuracy: reset: false", SCORES, LABELS, backward=False)),
    ("hed", case("SigmoidCrossEntropyLoss/hed", "", SCORES, whole(3, 2, 5, 9, 10))),
    ("", case("SoftmaxWithLoss/smoothed", "loss: label_smoothing: 0.1", SCORES, LABELS)),
    ("nvcaffe", case("SoftmaxWithLoss/smoothed_nvcaffe", "loss: label_smoothing: 0.1", SCORES, LABELS)),
]
PAIRS = 'source: "pairs.txt" batch_size: 3 shuffle: true rand_skip: 5'
RECORDS = 'data_param { source: "pixels" backend: LMDB batch_size: 3 shuffle: true }'
SOURCES = {  # a layer's settings, and its transform_param
    "Data/aspect": (
        RECORDS,
        "crop_size: 6 random_aspect_ratio_param { min_area_ratio: 0.1 aspect_ratio_change: 0.75 }",
    ),
    "Data/intel": (RECORDS, "crop_size: 6 random_resize_param { min_size: 6 max_size: 12 }"),
    "Data/nvcaffe": (
        RECORDS,
        "crop_size: 6 img_rand_resize_lower: 6 img_rand_resize_upper: 9 vertical_stretch_lower: 0.8",
    ),
    "Data/shuffled": (RECORDS, ""),
    "Data/var_sz": (
        RECORDS,
        "var_sz_img_rand_resize_lower: 6 var_sz_img_rand_resize_upper: 12 var_sz_img_rand_crop: 6",
    ),
    "DenseImageData": (f"dense_image_data_param {{ {PAIRS} mirror: true crop_height: 5 crop_width: 6 }}", ""),
    "ImageLabelmapData": (f"image_data_param {{ {PAIRS} }}", "crop_size: 6 mirror: true"),
    "ImageSegData": (
        f"image_data_param {{ {PAIRS} label_type: PIXEL }}",
        "crop_size: 8 mirror: true scale_factors: [0.75, 1, 1.5]",
    ),
}
RECIPES = {
    "larc": 'lr_policy: "poly" power: 2 min_lr: 0.001 rampup_interval: 5 rampup_lr: 0.002 larc: true larc_eta: 7',
    "larc_clipped": 'lr_policy: "fixed" larc: true larc_policy: "clip" larc_eta: 0.1 iter_size: 3 clip_gradients: 2',
    "lars": 'lr_policy: "fixed" warmup_iter: 7 warmup_start_lr: 0.001 local_lr_auto: true local_gw_ratio: 0.3',
    "multifixed": 'lr_policy: "multifixed" stagelr: [0.01, 0.003] stageiter: [4, 9] momentum_policy: "opt"',
    "policies": (
        'lr_policy: "fixed" momentum_policy: "poly" momentum_power: 1.3 weight_decay_policy: "poly"'
        ' weight_decay_power: 0.7 regularization_type: "WD"'
    ),
}


@pytest.mark.parametrize(("fork", "layer"), LAYERS, ids=[layer.name for _, layer in LAYERS])
def test_layer(fork, layer, device, tmp_path, monkeypatch):
    path = Path(test_layer_digests.write_net(layer, tmp_path))
    path.write_text(f"# fork: {fork}\n" * bool(fork) + path.read_text("utf-8"), "utf-8")
    monkeypatch.setattr(test_layer_digests, "write_net", lambda *_: str(path))
    check_pin("fork_segmentation", layer.name, test_layer_digests.layer_digests(layer, tmp_path))


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.usefixtures("sources")
def test_source(name):
    for k, labels in enumerate(whole(256, 7, 9, 10, dtype=np.uint8)("maps")):
        Image.fromarray(labels).save(f"map{k}.png")
    Path("pairs.txt").write_text("".join(f"{k}.png map{k}.png\n" for k in range(7)), "utf-8")
    settings, transform = SOURCES[name]
    Path("net.prototxt").write_text(
        f"""layer {{ name: "subject" type: "{name.partition("/")[0]}" top: "data" top: "label" {settings}
        transform_param {{ mean_value: [104.1, 116.7, 122.9] scale: 0.017 {transform} }} }}""",
        "utf-8",
    )
    caffe.set_random_seed(7)
    net, digests = caffe.Net("net.prototxt", caffe.TRAIN), Digests()
    for _ in range(8):
        for top, array in net.forward().items():
            digests.add(top, array)
    check_pin("fork_segmentation", name, digests)


@pytest.mark.parametrize("name", RECIPES)
def test_recipe(name, device, tmp_path):
    check_pin("recipes", name, trained(f"momentum: 0.9 weight_decay: 0.03 {RECIPES[name]}", tmp_path))


def test_every_case_has_a_pin():
    check_names("fork_segmentation", [*(layer.name for _, layer in LAYERS), *SOURCES])
    check_names("recipes", RECIPES)
