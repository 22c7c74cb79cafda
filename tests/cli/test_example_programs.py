"""The programs of Caffe's examples, and the launchers through which its scripts call them."""

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import fails, layer, succeeds, write_net
from PIL import Image

import caffe
from isobrew.frontends.caffe.data.databases import open_database
from isobrew.frontends.caffe.formats.schema import pb

IMAGES = struct.pack(">4I", 2051, 40, 2, 3) + bytes(range(240))
LABELS = struct.pack(">2I", 2049, 40) + bytes([7, 200] * 20)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").write_bytes(IMAGES)
    Path("labels").write_bytes(LABELS)


def records(name, backend="LMDB"):
    return {key: pb.Datum.FromString(value) for key, value in open_database(name, backend).scan(b"", True)}


def test_mnist():
    succeeds("convert_mnist_data", "images", "labels", "db", "--backend=lmdb")
    assert records("db") == {
        b"%08d" % k: pb.Datum(channels=1, height=2, width=3, data=bytes(range(6 * k, 6 * k + 6)), label=LABELS[8 + k])
        for k in range(40)
    }


def test_siamese_pairs_are_labelled_by_likeness():
    succeeds("convert_mnist_siamese_data", "images", "labels", "db", "-backend", "lmdb")
    pairs = records("db")
    assert list(pairs) == [b"%08d" % k for k in range(40)]
    assert {datum.label for datum in pairs.values()} == {0, 1}
    for datum in pairs.values():
        first, second = caffe.io.datum_to_array(datum).astype(int)
        assert (first - first[0, 0]).tolist() == (second - second[0, 0]).tolist() == [[0, 1, 2], [3, 4, 5]]
        assert datum.label == (first[0, 0] % 12 == second[0, 0] % 12)
    pytest.importorskip("plyvel")
    succeeds("convert_mnist_siamese_data", "images", "labels", "again")
    assert records("again", "LEVELDB") == pairs


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (LABELS, "it holds labels"),
        (b"", "not an IDX file"),
        (gzip.compress(IMAGES), "gunzip"),
        (IMAGES[:10], "cut short"),
        (IMAGES[:-1], "cut short"),
        (struct.pack(">4I", 2051, 40, 0, 3), "holds no images"),
        (struct.pack(">4I", 2051, 1, 1, 1) + b"x", "has 1 images, but labels has 40"),
    ],
    ids=range(7),
)
def test_a_bad_idx_file_leaves_no_database(images, message):
    Path("images").write_bytes(images)
    assert message in fails("convert_mnist_data", "images", "labels", "db")
    assert sorted(os.listdir()) == ["images", "labels"]


def test_cifar():
    rows = np.random.default_rng(0).integers(256, size=(6, 2, 3073), dtype=np.uint8)
    for name, content in zip([*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"], rows, strict=True):
        content.tofile(f"{name}.bin")
    assert "has 2 images" in succeeds("convert_cifar_data", ".", ".", "lmdb").stderr
    for part, expected in ("train", rows[:5]), ("test", rows[5]):
        assert records(f"cifar10_{part}_lmdb") == {
            b"%05d" % k: pb.Datum(channels=3, height=32, width=32, data=row[1:].tobytes(), label=int(row[0]))
            for k, row in enumerate(expected.reshape(-1, 3073))
        }
    os.mkdir("out")
    os.truncate("test_batch.bin", 5000)
    assert "test_batch.bin is cut short" in fails("convert_cifar_data", ".", "out", "lmdb")
    assert not os.listdir("out")


@pytest.mark.parametrize(("mode", "mean"), [("RGB", [1, 2, 3]), ("RGBA", [1, 2, 3]), ("RGB", [2]), ("L", [1, 2, 3])])
def test_classification(mode, mean):
    """The net's scores are its input: two pixels of each channel."""
    channels = len(mean)
    net = write_net(Path(), layer("Flatten", "data", "y"), shape=(10, channels, 1, 2))
    Path("weights").write_bytes(pb.NetParameter(layer=[{"name": "y", "type": "Flatten"}]).SerializeToString())
    planes = np.add.outer(mean, [[-1.0, 0, 1]])[None]
    Path("mean").write_bytes(caffe.io.array_to_blobproto(planes).SerializeToString())
    Path("labels").write_text("".join(f"n{k}  é\n" for k in range(2 * channels)), "utf-8")
    Image.fromarray(np.array([[[10, 20, 30]] * 2 + [[200, 100, 50]] * 2], np.uint8)).convert(mode).save("a.png")
    pixels = [[30, 50], [20, 100], [10, 200]] if channels == 3 and mode != "L" else [[18, 124]] * channels
    scores = (np.array(pixels) - np.array(mean)[:, None]).ravel()
    expected = [f'{scores[k]}.0000 - "n{k}  é"' for k in np.argsort(-scores)[:5]]
    arguments = "classification", net, "weights", "mean", "labels", "a.png"
    assert succeeds(*arguments).stdout.splitlines() == ["---------- Prediction for a.png ----------", *expected]
    Path("labels").write_text("one\n")
    assert f"has {2 * channels} classes" in fails(*arguments)


@pytest.mark.skipif(sys.platform == "win32", reason="the launchers are for sh")
def test_a_script_finds_the_programs_where_caffe_builds_them():
    succeeds("link_tools")
    succeeds("link_tools")
    script = (
        "build/examples/mnist/convert_mnist_data.bin images labels 'a db'; build/tools/caffe compute_image_mean 'a db'"
    )
    assert b"[0]: 119.5" in subprocess.run(["sh", "-ec", script], capture_output=True, check=True).stderr


def test_a_real_build_is_left_alone():
    Path("build/tools").mkdir(parents=True)
    Path("build/tools/extract_features.bin").write_bytes(b"\x7fELF")
    assert "is not isobrew's" in fails("link_tools")
    assert [path.read_bytes() for path in Path("build").rglob("*") if path.is_file()] == [b"\x7fELF"]


def test_an_unbuilt_pycaffe_hands_over():
    Path("root/python/caffe").mkdir(parents=True)
    Path("root/python/caffe/__init__.py").write_text("from .pycaffe import Net\nfrom ._caffe import Layer\n")
    Path("root/python/caffe/pycaffe.py").write_text("from ._caffe import Net\n")
    Path("root/python/script.py").write_text("import caffe.pycaffe\nprint(ascii(caffe.pycaffe.__file__), caffe.TEST)")
    succeeds("link_tools", "root")
    printed = subprocess.run([sys.executable, "root/python/script.py"], capture_output=True, check=True, text=True)
    assert printed.stdout == f"{caffe.pycaffe.__file__!a} 1\n"
