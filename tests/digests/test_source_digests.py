"""The bits of the data layers: their order, random choices and transforms.

No image is resized or lossy, since that is outside the arithmetic.
"""

from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from digest_inputs import floats, whole
from digest_pins import Digests, check_names, check_pin
from PIL import Image

import caffe

PIXELS, NUMBERS = whole(256, 7, 3, 9, 10, dtype=np.uint8)("pixels"), floats("numbers", (7, 3, 9, 10))
MEAN_FILE = 'transform_param { mean_file: "mean.binaryproto" scale: 0.017 crop_size: 6 mirror: true }'
MEAN_VALUES = "transform_param { mean_value: [104.1, 116.7, 122.9] scale: 0.017 crop_size: 6 mirror: true }"
CASES = {
    "Data": f'data_param {{ source: "pixels" backend: LMDB batch_size: 3 }} {MEAN_FILE}',
    "Data/floats": f'data_param {{ source: "numbers" backend: LMDB batch_size: 3 }} {MEAN_VALUES}',
    "Data/test": f'phase: TEST data_param {{ source: "pixels" backend: LMDB batch_size: 3 }} {MEAN_FILE}',
    "DummyData": 'dummy_data_param { shape { dim: [3, 70] } data_filler { type: "gaussian" std: 0.7 } }',
    "DummyData/constant": "dummy_data_param { shape { dim: [3, 70] } data_filler { value: 0.7 } }",
    "HDF5Data": 'hdf5_data_param { source: "files.txt" batch_size: 3 shuffle: true }',
    "ImageData": f'image_data_param {{ source: "images.txt" batch_size: 3 shuffle: true rand_skip: 5 }} {MEAN_VALUES}',
    "MemoryData": "memory_data_param { batch_size: 3 channels: 3 height: 9 width: 10 }",
    "WindowData": f'window_data_param {{ source: "windows.txt" batch_size: 5 scale: 0.017 }} {MEAN_FILE}',
}


def write_database(name, arrays):
    with lmdb.open(name, map_size=2**20) as database, database.begin(write=True) as transaction:
        for label, array in enumerate(arrays):
            transaction.put(b"%d" % label, caffe.io.array_to_datum(array, label).SerializeToString())


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_database("pixels", PIXELS)
    write_database("numbers", NUMBERS)
    mean = caffe.io.array_to_blobproto(np.abs(floats("mean", (1, 3, 9, 10), 2, 8)))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    for name, rows in ("a.h5", slice(0, 4)), ("b.h5", slice(4, 7)):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = NUMBERS[rows], np.arange(7.0)[rows]
    Path("files.txt").write_text("a.h5\nb.h5\n", "utf-8")
    for k, pixels in enumerate(PIXELS):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(f"{k}.png")
    Path("images.txt").write_text("".join(f"{k}.png {k}\n" for k in range(7)), "utf-8")
    windows = (f"# {k}\n{k}.png\n3 9 10\n2\n{k + 1} 0.9 1 2 6 7\n0 0.1 4 0 9 5\n" for k in range(7))
    Path("windows.txt").write_text("".join(windows), "utf-8")


@pytest.mark.parametrize("name", CASES)
def test_source(name, device, sources):
    text = f'layer {{ name: "subject" type: "{name.partition("/")[0]}" top: "data" top: "label" {CASES[name]} }}'
    Path("net.prototxt").write_text(text, "utf-8")
    caffe.set_random_seed(7)
    net, digests = caffe.Net("net.prototxt", caffe.TRAIN), Digests()
    if name == "MemoryData":
        net.set_input_arrays(NUMBERS[:6], np.arange(6, dtype=np.float32))
    for _ in range(8):  # several epochs
        net.forward()
        for top in "data", "label":
            digests.add(top, net.blobs[top].data)
    check_pin("sources", name, digests)


def test_every_source_case_has_a_pin():
    check_names("sources", CASES)
