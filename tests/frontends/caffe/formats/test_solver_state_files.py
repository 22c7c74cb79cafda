import io

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.blobs import StoredBlob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.state import SolverState, read_solver_state, write_solver_state

EXTRA = {"losses": np.array([0.1, 0.2]), "cursor/data": np.array(7, np.uint64)}
both_formats = pytest.mark.parametrize("hdf5", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.solverstate"


def example(seed=1, extra=EXTRA):
    history = [StoredBlob(np.full((2, 1), index, np.float32)) for index in range(12)]
    return SolverState(40, "snapshots/é.caffemodel", 2, history, seed, extra)


@both_formats
@pytest.mark.parametrize("seed", [None, 0, 2**64 - 1])
def test_round_trip(path, hdf5, seed):
    write_solver_state(path, example(seed), hdf5)
    state = read_solver_state(path)
    assert (state.iteration, state.learned_net, state.current_step) == (40, "snapshots/é.caffemodel", 2)
    assert state.seed == seed
    assert [blob.data.tolist() for blob in state.history] == [[[index], [index]] for index in range(12)]
    assert state.extra.keys() == EXTRA.keys()
    for name, array in EXTRA.items():
        assert_array_equal(state.extra[name], array, strict=True)


@both_formats
def test_equal_states_give_equal_bytes(path, hdf5):
    write_solver_state(path, example(), hdf5)
    first = path.read_bytes()
    write_solver_state(path, example(extra=dict(reversed(EXTRA.items()))), hdf5)
    assert path.read_bytes() == first


def test_binary_snapshot_from_caffe(path):
    blob = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [1, 2]}
    path.write_bytes(pb.SolverState(iter=5, learned_net="w", history=[blob]).SerializeToString())
    state = read_solver_state(path)
    assert (state.iteration, state.learned_net, state.current_step, state.seed, state.extra) == (5, "w", 0, None, {})
    assert state.history[0].fits((2,))


def test_hdf5_snapshot_from_caffe(path):
    with h5py.File(path, "w") as file:
        file.update({"iter": [5], "learned_net": np.bytes_(b"w\0"), "current_step": [1], "history/0": [1.0, 2.0]})
    state = read_solver_state(path)
    assert (state.iteration, state.learned_net, state.current_step, state.seed, state.extra) == (5, "w", 1, None, {})
    assert state.history[0].data.tolist() == [1, 2]


def test_newer_format_is_refused(path):
    path.write_bytes(pb.SolverState(iter=1, isobrew={"format": 2}).SerializeToString())
    with pytest.raises(ModelError, match=r"newer isobrew .* format 2"):
        read_solver_state(path)


def test_pickled_array_is_refused(path):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    resume = {"format": 1, "array": [{"name": "a", "npy": pickled.getvalue()}]}
    path.write_bytes(pb.SolverState(iter=1, isobrew=resume).SerializeToString())
    with pytest.raises(ModelError, match='the array "a"'):
        read_solver_state(path)


def test_damaged_array_header_is_refused(path):
    write_solver_state(path, example(), hdf5=False)
    path.write_bytes(path.read_bytes().replace(b"), }", b"), ("))
    with pytest.raises(ModelError, match="is corrupt"):
        read_solver_state(path)
