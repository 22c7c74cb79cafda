import gc
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from data_support import noise, source_net, take, write_database, write_hdf5, write_image, write_images, write_windows
from numpy.testing import assert_array_equal

from isobrew.errors import Error, InputError, ModelError, ModelWarning
from isobrew.frontends.caffe.data.databases import open_database
from isobrew.frontends.caffe.formats.schema import pb

IMAGES = noise(11, 3, 6, 7)
BACKENDS = "LMDB", "LEVELDB"
WINDOWS = "1 0.9 0 0 3 3", "2 0.8 2 1 6 5", "3 0.1 1 1 4 4", "4 0.2 3 0 6 2"
ORDERED = {
    "lmdb": lambda: ("Data", write_database(IMAGES)),
    "leveldb": lambda: ("Data", write_database(IMAGES, "LEVELDB")),
    "images": lambda: ("ImageData", write_images(IMAGES)),
    "hdf5": lambda: ("HDF5Data", write_hdf5(IMAGES, [2, 2, 7])),
}
JITTER = "crop_size: 4 mirror: true"
RANDOM = {
    "lmdb": lambda: ("Data", write_database(IMAGES) + " rand_skip: 9 batch_size: 4", JITTER),
    "leveldb": lambda: ("Data", write_database(IMAGES, "LEVELDB") + " batch_size: 4", JITTER),
    "images": lambda: ("ImageData", write_images(IMAGES) + " shuffle: true rand_skip: 5 batch_size: 4", JITTER),
    "hdf5": lambda: ("HDF5Data", write_hdf5(IMAGES, [2, 7]) + " shuffle: true batch_size: 4"),
    "windows": lambda: ("WindowData", write_windows(IMAGES[0], *WINDOWS) + " batch_size: 4", JITTER),
}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("batch_size", [1, 4, 25])
@pytest.mark.parametrize("source", ORDERED)
def test_records_come_in_order_and_start_again(source, batch_size, monkeypatch):
    kind, settings = ORDERED[source]()
    net = source_net(kind, f"{settings} batch_size: {batch_size}")
    assert net.blobs["x"].shape == (batch_size, 3, 6, 7)
    monkeypatch.chdir("..")
    x, labels = take(net, 12)
    rows = np.arange(12 * batch_size) % 11
    assert_array_equal(x, IMAGES[rows].astype(np.float32), strict=True)
    assert_array_equal(labels, rows)


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["threads", "inline"])
@pytest.mark.parametrize("source", RANDOM)
def test_a_batch_depends_on_the_seed_and_its_index_alone(source, threshold, monkeypatch):
    arguments = RANDOM[source]()
    x, labels = take(source_net(*arguments), 12)
    monkeypatch.setattr("isobrew.frontends.caffe.data.prefetch.WORTH_A_THREAD", threshold)
    net = source_net(*arguments)
    for index in 9, 2, 2, 5, 0:
        net.seek(index)
        for got, expected in zip(take(net, 3), (x, labels), strict=True):
            assert_array_equal(got, expected[4 * index : 4 * index + 12])
    assert not np.array_equal(take(source_net(*arguments, seed=2), 12)[0], x)


@pytest.mark.parametrize("source", RANDOM)
def test_a_snapshots_seed_replaces_the_nets_own(source, monkeypatch):
    monkeypatch.setattr("isobrew.frontends.caffe.data.prefetch.WORTH_A_THREAD", 0)
    arguments = RANDOM[source]()
    expected, net = take(source_net(*arguments, seed=2), 6)[0], source_net(*arguments, seed=1)
    take(net, 2)
    net.reseed(2)
    net.seek(2)
    assert_array_equal(take(net, 4)[0], expected[8:])


@pytest.mark.parametrize("source", ["images", "hdf5"])
def test_each_epoch_is_a_new_uniform_shuffle(source):
    kind, write = {"images": ("ImageData", write_images), "hdf5": ("HDF5Data", write_hdf5)}[source]
    x, labels = take(source_net(kind, write(IMAGES[:3]) + " shuffle: true batch_size: 50"), 36)
    assert_array_equal(x, IMAGES[labels.astype(int)])
    orders, counts = np.unique(labels.reshape(-1, 3), axis=0, return_counts=True)
    assert_array_equal(np.sort(orders), [[0, 1, 2]] * 6)
    assert np.abs(counts - 100).max() < 35


def test_hdf5_shuffles_files_and_rows_within_them():
    labels = take(source_net("HDF5Data", write_hdf5(IMAGES, [4]) + " shuffle: true batch_size: 11"), 20)[1]
    epochs = labels.reshape(20, 11)
    assert_array_equal(np.sort(epochs), [range(11)] * 20)
    assert {tuple(epoch < 4) for epoch in epochs} == {(True,) * 4 + (False,) * 7, (False,) * 7 + (True,) * 4}


@pytest.mark.parametrize("source", ["lmdb", "images"])
def test_rand_skip_starts_anywhere_below_it(source):
    kind, settings = ORDERED[source]()
    runs = {tuple(take(source_net(kind, f"{settings} batch_size: 2 rand_skip: 3", seed=s))[1]) for s in range(20)}
    assert runs == {(0, 1), (1, 2), (2, 3)}


@pytest.mark.parametrize("length", [1, 32, 33, 64, 200])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_database_finds_any_position(backend, length):
    write_database([b"%d" % i for i in range(length)], backend)
    for starts in [0, 31, 32, 63, 64, 199, 200, 5], [10**12 + 7, 100]:
        database = open_database("db", backend)
        for start in starts:
            assert [int(value) for _, value in database.read(start, 3)] == [(start + i) % length for i in range(3)]
        del database


def test_a_jump_reads_no_values_on_the_way(monkeypatch):
    net = source_net("Data", write_database(noise(5000, 1, 1, 1)) + " batch_size: 2 prefetch: 0")
    database, read = open_database("db", "LMDB"), []
    scan = database.scan
    monkeypatch.setattr(database, "scan", lambda *arguments: (read.append(item) or item for item in scan(*arguments)))
    net.seek(2400)
    assert_array_equal(take(net)[1], [4800, 4801])
    assert sum(isinstance(item, tuple) for item in read) == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_nets_share_a_database_and_see_one_made_anew(backend):
    settings = write_database(IMAGES, backend) + " batch_size: 2"
    first, second = source_net("Data", settings), source_net("Data", settings)
    assert [take(net)[1][0] for net in (first, second, first)] == [0, 0, 2]
    if backend == "LEVELDB" or sys.platform == "win32":  # where an open file cannot be removed
        del first, second
        gc.collect()
    shutil.rmtree("db")
    write_database(IMAGES[::-1], backend)
    assert_array_equal(take(source_net("Data", settings))[0], IMAGES[[10, 9]])


def test_an_lmdb_is_read_without_writing_to_its_folder():
    settings = write_database(IMAGES)
    Path("db/lock.mdb").unlink()
    take(source_net("Data", settings + " batch_size: 2"))
    assert [path.name for path in Path("db").iterdir()] == ["data.mdb"]


def test_float_and_encoded_datums():
    floats = IMAGES[0] / np.float32(7)
    write_image("one.png", IMAGES[1])
    png = pb.Datum(encoded=True, data=Path("one.png").read_bytes())
    x, _ = take(source_net("Data", write_database([floats, png.SerializeToString()]) + " batch_size: 2"))
    assert_array_equal(x, [floats, IMAGES[1]])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"\xff\xff", "not a Datum"),
        (pb.Datum(channels=3, height=6, width=7, data=b"abc").SerializeToString(), "holds 3 values"),
        (pb.Datum(encoded=True, data=b"abc").SerializeToString(), "not an image"),
        (pb.Datum(encoded=True).SerializeToString(), "not an image"),
        (noise(3, 2, 2), "in the same batch"),
    ],
)
def test_a_bad_record_is_named_by_the_pass_that_needs_it(record, cause, monkeypatch):
    monkeypatch.setattr("isobrew.frontends.caffe.data.prefetch.WORTH_A_THREAD", 0)
    net = source_net("Data", write_database([*IMAGES[:5], record, *IMAGES[6:]]) + " batch_size: 2")
    take(net, 2)
    with pytest.raises(InputError, match=f'"in".*record "00000005" of db: .*{cause}'):
        net.forward()
    assert_array_equal(take(net)[1], [6, 7])


def test_a_missing_image_is_named_and_can_be_tried_again():
    net = source_net("ImageData", write_images(IMAGES) + " batch_size: 2 ")
    Path("image 1.png").rename("away")
    with pytest.raises(InputError, match=re.escape('"image 1.png", line 2 of list.txt: cannot read')):
        net.forward()
    Path("away").rename("image 1.png")
    net.seek(0)
    assert_array_equal(take(net)[0], IMAGES[:2])


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("lmdb", 'record "00000007" of db'),
        ("images", '"image 7.png", line 8 of list.txt'),
        ("hdf5", "row 0 of part 3.h5"),
    ],
)
def test_rows_name_their_records(source, name):
    kind, settings = ORDERED[source]()
    net = source_net(kind, settings + " batch_size: 4")
    take(net, 2)
    assert net.steps[0].layer.describe_row(3) == name


MESSES = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blanks": lambda text: "\n" + text.replace("\n", " \t\n\n  "),
    "tabs": lambda text: re.sub(r" (?=[\d.]+\s)", "\t ", text),
    "unended": str.rstrip,
}


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("source", ["images", "hdf5", "windows"])
def test_messy_lists_read_like_clean_ones(source, mess):
    arguments = RANDOM[source]()
    clean = take(source_net(*arguments), 3)
    Path("list.txt").write_bytes(MESSES[mess](Path("list.txt").read_text()).encode())
    for got, expected in zip(take(source_net(*arguments), 3), clean, strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("ImageData", b" \n", "empty"),
        ("ImageData", "a.png 1\n".encode("utf-16"), "UTF-16"),
        ("ImageData", b"a.png 1\n\nb.png cat\n", "line 3: expected a file name, a space and a label"),
        ("HDF5Data", b"gone.h5\n", 'line 1: there is no file "gone.h5"'),
        ("HDF5Data", b"list.txt\n", "cannot read it as an HDF5 file"),
        ("WindowData", b"# 0\na.png\n3 4 4\n2\n1 1 0 0 1 1\n", "line 5: expected a window's label, not the end"),
        ("WindowData", b"# 0 a.png 3 4 4 1 1 1 0 0 1 1\n", "below bg_threshold"),
    ],
)
def test_bad_lists(kind, content, cause):
    Path("list.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        source_net(kind, 'source: "list.txt" batch_size: 4', None if kind == "HDF5Data" else "crop_size: 2")


def test_lists_with_no_labels_or_fractions():
    settings = write_images(IMAGES[:2]) + " batch_size: 2"
    Path("list.txt").write_text("image 0.png\nimage 1.png\n")
    assert_array_equal(take(source_net("ImageData", settings))[1], [0, 0])
    Path("list.txt").write_text("image 0.png -3.0\nimage 1.png 2.5\n")
    with pytest.warns(ModelWarning, match="line 2.*2.5 is read as 2"):
        assert_array_equal(take(source_net("ImageData", settings))[1], [-3, 2])


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"x": IMAGES}, 'no dataset "label"; it holds: x'),
        ({"x": IMAGES, "label": [1]}, '"label" has 1 rows'),
        ({"x": IMAGES[:1], "label": [b"cat"]}, "rows of numbers"),
        ({"x": IMAGES[:1, :2], "label": [1]}, "in the first file"),
    ],
)
def test_bad_hdf5_files(datasets, cause):
    settings = write_hdf5(IMAGES, [4])
    with h5py.File("part 1.h5", "w") as file:
        file.update(datasets)
    with pytest.raises(InputError, match=f"part 1.h5: .*{cause}"):
        source_net("HDF5Data", settings + " batch_size: 2")


def test_bad_databases():
    settings = write_database([]) + " batch_size: 1"
    with pytest.raises(InputError, match="db: the database is empty"):
        source_net("Data", settings)
    gc.collect()
    with pytest.raises(InputError, match="set backend: LMDB"):
        source_net("Data", 'source: "db" batch_size: 1')
    with pytest.raises(ModelError, match="batch_size"):
        source_net("Data", write_database(noise(9, 3, 40, 40)))
    with open("db/data.mdb", "r+b") as file:
        file.truncate(2**15)  # less than the records alone
    with pytest.raises(InputError, match="truncated"):
        source_net("Data", settings)


def test_leveldb_without_plyvel_says_what_to_install(monkeypatch):
    Path("db").mkdir()
    Path("db/CURRENT").touch()
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(Error, match=r"LevelDB needs .*(pip install plyvel|do not exist)"):
        source_net("Data", 'source: "db" batch_size: 1')


def test_old_transform_fields_are_ignored_with_a_warning():
    with pytest.warns(ModelWarning, match="scale in data_param is ignored.*transform_param"):
        net = source_net("Data", write_database(IMAGES) + " batch_size: 1 scale: 0.5")
    assert_array_equal(take(net)[0], IMAGES[:1])
