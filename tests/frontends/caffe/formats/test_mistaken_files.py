import gzip

import numpy as np
import pytest

from isobrew.errors import ModelError
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.state import SolverState, read_solver_state, write_solver_state
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.formats.weights import read_weights, write_hdf5_weights

NET = 'name: "n"\nlayer {\n  name: "r"\n  type: "ReLU"\n}\n'
BLOB = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [0, 1]}

# What the error must call a file: its content, and the one reader that takes it.
FILES = {
    "an empty file": (b"", None),
    "a Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab12\nsize 5\n", None),
    "a saved web page": (b"\n\n<!DOCTYPE html>\n<html><body>layer { }</body></html>", None),
    "a compressed archive": (gzip.compress(NET.encode()), None),
    "UTF-16 text": (NET.encode("utf-16"), None),
    "a net definition": (NET.encode(), read_net),
    "a solver definition": (b'# Train.\nnet: "n.prototxt"\nbase_lr: 0.1\n', read_solver),
    "a binary weights file": (pb.NetParameter(name="n", layer=[{"blobs": [BLOB]}]).SerializeToString(), read_weights),
    "a solver state": (
        pb.SolverState(iter=300, learned_net="xy", history=[BLOB]).SerializeToString(),
        read_solver_state,
    ),
    "a single array": (pb.BlobProto(**BLOB).SerializeToString(), read_blob),
}
READERS = [read_net, read_solver, read_weights, read_solver_state, read_blob]


@pytest.mark.parametrize(
    ("kind", "read"), [(kind, read) for kind in FILES for read in READERS if read is not FILES[kind][1]]
)
def test_a_file_is_named_for_what_it_is(tmp_path, kind, read):
    (tmp_path / "given").write_bytes(FILES[kind][0])
    with pytest.raises(ModelError, match=f"given: expected .*, but this is {kind}"):
        read(tmp_path / "given")


@pytest.mark.parametrize("read", READERS)
def test_missing_file_and_folder(tmp_path, read):
    with pytest.raises(ModelError, match="absent: no such file"):
        read(tmp_path / "absent")
    with pytest.raises(ModelError, match="this is a folder"):
        read(tmp_path)


def test_swapped_arguments_are_suggested(tmp_path):
    (tmp_path / "given").write_bytes(FILES["a binary weights file"][0])
    with pytest.raises(ModelError, match="swapped"):
        read_net(tmp_path / "given")


def test_hdf5_weights_and_state_are_told_apart(tmp_path):
    write_hdf5_weights(tmp_path / "weights", [("a", [np.ones(2)], None)])
    write_solver_state(tmp_path / "state", SolverState(1, "weights", 0, []), hdf5=True)
    with pytest.raises(ModelError, match="this is an HDF5 weights file"):
        read_solver_state(tmp_path / "weights")
    with pytest.raises(ModelError, match="this is a solver state"):
        read_weights(tmp_path / "state")
