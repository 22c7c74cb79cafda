import importlib
import os
import tomllib
from pathlib import Path

import lmdb
import numpy as np
import pytest
from click.testing import CliRunner
from pycaffe_support import in_own_folder, write_picture  # noqa: F401

import caffe
from caffe.proto import caffe_pb2
from isobrew.cli import main
from isobrew.frontends.caffe.data import writing
from isobrew.frontends.caffe.formats.blobs import read_blob

TRAIN_NET = """layer { name: "d" type: "Data" top: "data" top: "label"
  data_param { source: "db" backend: LMDB batch_size: 2 } transform_param { mean_file: "mean" scale: 0.01 } }
layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 4 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "right" type: "Accuracy" bottom: "fc" bottom: "label" top: "right" }"""


def call(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def records(folder):
    with lmdb.open(folder, readonly=True) as database, database.begin() as transaction:
        return {key.decode(): caffe_pb2.Datum.FromString(value) for key, value in transaction.cursor()}


def images(folder):
    return np.array([caffe.io.datum_to_array(datum) for datum in records(folder).values()])


@pytest.fixture
def pixels():
    """Four pictures, in a list saved with a byte order mark, CRLF, tabs and blank lines."""
    os.mkdir("pics")
    Path("list").write_text("".join(f"é {k}.png\t{k} \n\n" for k in range(4)), "utf-8-sig", newline="\r\n")
    return np.array([write_picture(f"pics/é {k}.png", 4, 5, 3, seed=k).transpose(2, 0, 1) for k in range(4)])


def test_from_pictures_to_features(pixels):
    call("convert_imageset -shuffle=false --nogray pics list db")
    assert {key: datum.label for key, datum in records("db").items()} == {f"{k:08}_é {k}.png": k for k in range(4)}
    np.testing.assert_array_equal(images("db"), pixels)
    assert f"mean_value channel [2]: {pixels[:, 2].mean():g}" in call("compute_image_mean db mean")
    np.testing.assert_array_equal(read_blob("mean"), pixels.mean(0, keepdims=True))
    Path("net").write_text(TRAIN_NET)
    Path("solver").write_text(
        'net: "net" base_lr: 0.1 lr_policy: "fixed" max_iter: 10 snapshot_prefix: "s" solver_mode: CPU'
    )
    call("train -solver solver")
    assert "] right = 1\n" in call("test -model net -weights s_iter_10.caffemodel -iterations 2")
    call("extract_features s_iter_10.caffemodel net data,fc inputs,scores 2 lmdb")
    np.testing.assert_allclose(images("inputs"), (pixels - pixels.mean(0)) / 100, rtol=1e-6)
    assert list(records("scores")) == [f"{k:010}" for k in range(4)]
    assert images("scores").argmax(1).ravel().tolist() == [0, 1, 2, 3]
    assert 'did you mean "fc"' in call("extract_features s_iter_10.caffemodel net fc7 out 1 lmdb", 1)


def test_a_shuffle_is_the_same_each_time(pixels):
    call("convert_imageset --shuffle pics/ list first")
    call("convert_imageset -shuffle=true pics/ list second")
    labels = [datum.label for datum in records("first").values()]
    assert labels != sorted(labels)
    np.testing.assert_array_equal([images("first"), images("second")], [pixels[labels]] * 2)


def test_encoded_grey_and_resized(pixels):
    call("convert_imageset -encoded pics/ list files")
    assert records("files")["00000001_é 1.png"].data == Path("pics/é 1.png").read_bytes()
    call("convert_imageset -encode_type jpg -gray -resize_width 3 --resize_height=2 pics/ list small")
    assert images("small").shape == (4, 1, 2, 3)
    assert all(datum.data.startswith(b"\xff\xd8") for datum in records("small").values())


@pytest.mark.parametrize(("flags", "channels"), [("", 3), ("-gray", 1)])
def test_an_encode_type_gives_all_records_the_same_channels(pixels, flags, channels):
    write_picture("pics/é 1.png", 4, 5, 1)
    write_picture("pics/é 2.png", 4, 5, 4)
    call(f"convert_imageset {flags} -encode_type png pics/ list files")
    call(f"convert_imageset {flags} pics/ list raw")
    assert images("files").shape == (4, channels, 4, 5)
    np.testing.assert_array_equal(images("files"), images("raw"))


def test_an_encode_type_does_not_trust_a_files_name(pixels):
    write_picture("other.bmp", 4, 5, 3)
    os.replace("other.bmp", "pics/é 1.png")
    call("convert_imageset -encode_type PNG pics/ list files")
    assert all(datum.data.startswith(b"\x89PNG") for datum in records("files").values())


def test_leveldb(pixels):
    pytest.importorskip("plyvel")
    call("convert_imageset -backend leveldb pics/ list db")
    call("compute_image_mean -backend=leveldb db mean")
    np.testing.assert_array_equal(read_blob("mean")[0], pixels.mean(0))


def test_a_database_outgrows_its_map(monkeypatch):
    monkeypatch.setattr(writing, "BATCH_BYTES", 1 << 20)
    with writing.new_database("db", "LMDB") as put:
        for k in range(30):
            put(b"%02d" % k, caffe_pb2.Datum(data=bytes(1 << 19), label=k).SerializeToString())
    assert [datum.label for datum in records("db").values()] == list(range(30))


def test_a_bad_picture_is_named_and_left_out(pixels):
    Path("pics/é 1.png").write_text("no picture")
    write_picture("pics/é 2.png", 2, 2, 3)
    assert 'left out "pics/é 1.png", line 3 of list' in call("convert_imageset pics/ list db")
    assert len(records("db")) == 3
    assert 'record "00000002_é 2.png" has shape (3, 2, 2)' in call("compute_image_mean db mean", 1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-check_size pics/ list db", 1, "line 5 of list: its shape is (2, 2, 3)"),
        ("elsewhere/ list db", 1, "the right folder?"),
        ("pics/ list pics", 1, "already exists"),
        ("pics/ list no/db", 1, "cannot make the folder"),
        ("-encode_type doc pics/ list db", 1, 'type "doc"'),
        ("-encode_type pgm pics/ list db", 1, "3 channel(s) cannot be written as pgm"),
        ("-encode_type webp -resize_width 20000 -resize_height 1 pics/ list db", 1, "line 1 of list: an image of"),
        ("-encode_type jpg -resize_width 70000 -resize_height 1 pics/ list db", 1, "cannot be written as jpg"),
        ("-resize_width 4 pics/ list db", 2, "or neither"),
    ],
)
def test_a_failed_conversion_leaves_nothing(pixels, arguments, status, message):
    write_picture("pics/é 2.png", 2, 2, 3)
    assert message in call(f"convert_imageset {arguments}", status)
    assert sorted(os.listdir()) == ["list", "pics"]


def test_upgrades():
    Path("net").write_text('layers { name: "é" type: INNER_PRODUCT blobs_lr: 2 }', "utf-8")
    Path("solver").write_text("solver_type: ADAM")
    blobs = [caffe.io.array_to_blobproto([1, 2])]
    Path("old").write_bytes(caffe_pb2.NetParameter(layers=[{"type": "RELU", "blobs": blobs}]).SerializeToString())
    call("upgrade_net_proto_text net net")
    call("upgrade_solver_proto_text solver solver")
    call("upgrade_net_proto_binary old new")
    assert Path("net").read_text("utf-8").split()[:7] == [
        "layer",
        "{",
        "name:",
        '"é"',
        "type:",
        '"InnerProduct"',
        "param",
    ]
    assert Path("solver").read_text() == 'type: "Adam"\n'
    expected = caffe_pb2.NetParameter(layer=[{"type": "ReLU", "blobs": blobs}])
    assert caffe_pb2.NetParameter.FromString(Path("new").read_bytes()) == expected
    assert "this is a net definition" in call("upgrade_net_proto_binary net new", 1)


SCRIPTS = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["scripts"]


@pytest.mark.parametrize("name", sorted(SCRIPTS.keys() - {"isobrew", "caffe"}))
def test_each_program_is_installed_under_its_own_name(name, monkeypatch, capsys):
    module, function = SCRIPTS[name].split(":")
    monkeypatch.setattr("sys.argv", [name, "--help"])
    monkeypatch.setattr("__main__.__package__", None)  # or click names the program after pytest
    with pytest.raises(SystemExit, match="0"):
        getattr(importlib.import_module(module), function)()
    assert f" {name.removesuffix('.py') if 'tools' in module else name} [OPTIONS]" in capsys.readouterr().out
