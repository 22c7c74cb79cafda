"""The bits of AnnotatedData's pictures `x` and objects `label`."""

from pathlib import Path

import pytest
from annotated_records import EVERYTHING, annotated_layer, mixed_records, sampler, write_records
from digest_pins import Digests, check_names, check_pin

import caffe

SIZES = "resize_param {{ prob: 0.5 resize_mode: FIT_LARGE_SIZE_AND_PAD height: {0} width: {0} pad_value: 127 }} "
NOISE = """noise_param { gauss_blur: true hist_eq: true clahe: true erode: true convert_to_hsv: true saltpepper: true
  saltpepper_param { fraction: 0.1 value: 255 } } resize_param { height: 20 width: 17 }"""
CASES = {
    "AnnotatedData": (
        EVERYTHING,
        sampler() + sampler("min_jaccard_overlap: 0.3") + sampler("min_sample_coverage: 0.5"),
    ),
    "AnnotatedData/noise": (NOISE, ""),
    "AnnotatedData/yolo": (SIZES.format(16) + SIZES.format(24) + "mirror: true", "yolo_data_type: 1"),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_records(mixed_records())
    Path("net.prototxt").write_text(annotated_layer(*CASES[name], "batch_size: 3"))
    caffe.set_random_seed(7)
    net, digests = caffe.Net("net.prototxt", caffe.TRAIN), Digests()
    for _ in range(32):
        for top, array in sorted(net.forward().items()):
            digests.add(top, array)
    check_pin("fork_annotated", name, digests)


def test_every_pin_has_a_case():
    check_names("fork_annotated", CASES)
