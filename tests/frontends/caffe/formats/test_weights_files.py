import struct
import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats import wire
from isobrew.frontends.caffe.formats.blobs import StoredBlob, array_to_blob, blob_to_array, read_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import read_weights, write_caffemodel, write_hdf5_weights

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
BLOB = {"shape": {"dim": [2, 3]}, "data": range(6)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.caffemodel"


def contents(path):
    return [(name, [blob and blob.data.tolist() for blob in blobs]) for name, blobs in read_weights(path)]


def net_of(layer):
    return b"".join(wire.field(pb.NetParameter, "layer", [layer]))


@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, np.array(2.5), np.zeros((0, 3)), np.arange(3)])
def test_blob_round_trip(array):
    blob = array_to_blob(array, diff=-array)
    assert (blob.shape.dim, blob.diff) == (list(array.shape), (-array).ravel().tolist())
    result = blob_to_array(blob)
    assert_array_equal(result, array.astype(np.float32), strict=True)
    assert result.flags.writeable


def test_blob_with_legacy_shape_and_doubles(path):
    path.write_bytes(pb.BlobProto(num=1, channels=1, height=2, width=3, double_data=range(6)).SerializeToString())
    assert_array_equal(read_blob(path), MATRIX[None, None], strict=True)


@pytest.mark.parametrize(("dims", "count"), [([2, 3], 5), ([-2, -3], 6), ([], 0), ([1] * 100, 1), ([0, 2**62], 0)])
def test_blob_whose_shape_and_values_disagree(dims, count):
    with pytest.raises(ModelError, match="its shape"):
        blob_to_array(pb.BlobProto(shape={"dim": dims}, data=range(count)))


@pytest.mark.parametrize(
    ("legacy", "shape", "fits"),
    [
        (True, (2, 3), True),
        (True, (1, 1, 2, 3), True),
        (True, (6,), False),
        (True, (2, 3, 1, 1), False),
        (True, (1, 1, 1, 2, 3), False),
        (False, (2, 3), False),
        (False, (1, 1, 2, 3), True),
    ],
)
def test_fits(legacy, shape, fits):
    assert StoredBlob(MATRIX[None, None], legacy).fits(shape) is fits


@pytest.mark.parametrize(
    "net",
    [
        {"layer": [{"name": "z", "blobs": [BLOB]}, {"name": "a"}]},
        {"layers": [{"name": "z", "blobs": [BLOB], "blobs_lr": [1]}, {"name": "a"}]},
        {"layers": [{"layer": {"name": "z", "blobs": [BLOB]}}, {"layer": {"name": "a"}}]},
    ],
)
def test_every_version_is_read_in_file_order(path, net):
    path.write_bytes(pb.NetParameter(**net).SerializeToString())
    assert contents(path) == [("z", [MATRIX.tolist()]), ("a", [])]


def test_fields_that_a_fork_uses_differently_are_skipped(path):
    layer = pb.LayerParameter(name="a", blobs=[BLOB]).SerializeToString()
    path.write_bytes(net_of(layer + b"".join(wire.field(pb.LayerParameter, "clip_param", [b"\xff\xff"]))))
    assert contents(path) == [("a", [MATRIX.tolist()])]


def test_packed_and_unpacked_values_keep_their_order(path):
    blob = pb.BlobProto(shape={"dim": [3]}, data=[1]).SerializeToString()
    blob += b"\x2d" + struct.pack("<f", 2) + pb.BlobProto(data=[3]).SerializeToString()
    path.write_bytes(net_of(b"".join(wire.field(pb.LayerParameter, "blobs", [blob]))))
    assert contents(path) == [("", [[1, 2, 3]])]


def test_protobuf_reads_a_written_caffemodel(path):
    layer = pb.LayerParameter(name="a", type="Scale", blobs=[{"data": [9]}])
    write_caffemodel(path, "n", [(layer, [MATRIX], [MATRIX + 1]), (pb.LayerParameter(name="b"), [], None)])
    saved = {"name": "a", "type": "Scale", "blobs": [BLOB | {"diff": range(1, 7)}]}
    assert pb.NetParameter.FromString(path.read_bytes()) == pb.NetParameter(name="n", layer=[saved, {"name": "b"}])
    assert layer.blobs[0].data == [9]


def test_arrays_are_not_copied(path):
    array = np.ones(1 << 20, np.float32)
    tracemalloc.start()
    try:
        write_caffemodel(path, "n", [(pb.LayerParameter(name="a"), [array], None)])
        writing = tracemalloc.get_traced_memory()[1]
        read_weights(path)
        reading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert writing < 0.2 * array.nbytes
    assert reading < 1.2 * array.nbytes


def test_a_net_too_big_for_protobuf_is_refused(path):
    with pytest.raises(ModelError, match="HDF5"):
        write_caffemodel(path, "n", [(pb.LayerParameter(), [np.zeros(1 << 20, np.float32)] * 512, None)])
    assert not path.exists()


def test_hdf5_has_the_layout_of_caffe(path):
    write_hdf5_weights(
        path, [("a", [None, MATRIX], [MATRIX, -MATRIX]), ("b/c", [np.array(2.0)], None), ("r", [], None)]
    )
    with h5py.File(path) as file:
        assert list(file["data/a"]) == ["1"]
        assert_array_equal(file["diff/a/1"][()], -MATRIX, strict=True)
        assert file["data/b/c/0"].shape == ()
    assert contents(path) == [("a", [None, MATRIX.tolist()]), ("b/c", [2.0]), ("r", [])]


def test_hdf5_keeps_any_layer_name(path):
    names = ["a", "a/b", "a/0", "/a", "a/", "a//b", ".", "", "459", "é"]
    write_hdf5_weights(path, [(name, [np.array(index)], None) for index, name in enumerate(names)])
    assert dict(contents(path)) == {name: [index] for index, name in enumerate(names)}


def test_hdf5_refuses_two_sets_of_weights_under_one_name(path):
    with pytest.raises(ModelError, match='both named "a"'):
        write_hdf5_weights(path, [("a", [MATRIX], None)] * 2)


def test_hdf5_data_set_is_not_weights(path):
    with h5py.File(path, "w") as file:
        file["data"] = MATRIX
    with pytest.raises(ModelError, match="holds no Caffe weights"):
        read_weights(path)


def test_a_caffemodel_cut_anywhere_is_refused(path):
    write_caffemodel(path, "n", [(pb.LayerParameter(name="a"), [MATRIX], None)])
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match=r"w\.caffemodel: "):
            read_weights(path)


def test_truncated_hdf5(path):
    write_hdf5_weights(path, [("a", [MATRIX], None)])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="truncated or corrupt"):
        read_weights(path)
