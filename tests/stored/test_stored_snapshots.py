"""Snapshots that released versions wrote. The files never change: a new format gets a folder of its own."""

import shutil
from pathlib import Path

import pytest

import caffe
from isobrew.frontends.caffe.formats.state import read_solver_state
from isobrew.frontends.caffe.net.weights import weights_digest

# Of the weights after 3 and 7 iterations, in the run that wrote the files. Its seed is in the snapshots alone.
AT_SNAPSHOT = "230a2e5d2a78c436b0c9c143e792a997623de31a9ef066e565e5a141b1ee2ae1"
LATER = "3696018e7944609cb31785917d326b814289510d27f550682305ddd638132292"


@pytest.mark.parametrize("name", ["run_iter_3.solverstate", "run_iter_3.solverstate.h5"])
def test_format_1_opens_whole_and_resumes_to_the_same_bits(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "job"))
    state = read_solver_state(name)
    assert (state.iteration, state.current_step, state.seed, len(state.history)) == (3, 1, 7, 16)
    assert [int(state.extra[key]) for key in ("batches", "train/batch", "test0/batch")] == [2, 6, 2]
    assert state.extra["losses"].shape == (3,) and state.extra["losses"].all()
    assert sum("/carried/" in key for key in state.extra) == 2

    solver = caffe.get_solver("solver.prototxt")
    solver.restore(name)
    assert weights_digest(solver.net._isobrew_net) == AT_SNAPSHOT
    solver.step(4)
    assert weights_digest(solver.net._isobrew_net) == LATER
