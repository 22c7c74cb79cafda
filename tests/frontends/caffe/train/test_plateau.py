"""SSD's lr_policy "plateau"."""

import re
from pathlib import Path

import pytest
from train_support import CLASSIFIER, digest_of, inputs, job_folder, layer, make_solver, trained, write_job  # noqa: F401
from workers_support import ISOBREW, digest_in, finished

from isobrew import ModelError
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.state import read_solver_state

PLATEAU = 'base_lr: 0.5 lr_policy: "plateau" gamma: 0.5 plateau_winsize: [2, 3]'
TRAINING = 'base_lr: 0.1 momentum: 0.9 lr_policy: "plateau" gamma: 0.5 plateau_winsize: [1, 2, 2, 2] average_loss: 2'
GIVEN_LOSS = inputs(x=(1,)) + layer("Power", "x", "loss", "loss_weight: 1")


def test_the_rate_is_cut_when_a_window_passes_without_a_new_minimum(capsys):
    solver = make_solver(GIVEN_LOSS, f"{PLATEAU} display: 1")
    for loss in 5, 4, 4, 6, 6, 3, 9, 9, 9, 9, 9, 9, 9:
        solver.net.blobs["x"].data[...] = loss
        solver.step(1)
    log = capsys.readouterr().err
    assert re.findall(r"lr = (.*)", log) == ["0.5"] * 3 + ["0.25"] * 5 + ["0.125"] * 5
    assert re.findall(r"Plateau Status: Iteration (\d+), step = (\d)", log) == [("3", "1"), ("8", "2")]
    assert "Plateau Status: Iteration 5, current minimum_loss = 3\n" in log
    solver.snapshot()
    state = pb.SolverState.FromString(Path("solver_iter_13.solverstate").read_bytes())
    assert (state.current_step, state.minimum_loss, state.iter_last_event) == (2, 3, 8)


@pytest.mark.parametrize(("kind", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_resuming_at_any_iteration_gives_the_same_bits(kind, ending):
    whole, resumed = (make_solver(CLASSIFIER, f"{TRAINING} snapshot: {k} snapshot_format: {kind}") for k in (1, 0))
    whole.step(16)
    assert whole.lr < 0.03
    for start in range(1, 16):
        resumed.restore(f"solver_iter_{start}.solverstate{ending}")
        resumed.step(16 - start)
        assert digest_of(resumed) == digest_of(whole)


def test_workers_cut_the_rate_together():
    log = finished(*ISOBREW, "train", "-solver", write_job(CLASSIFIER, f"{TRAINING} max_iter: 16"), "--workers=2")
    assert "step = 1" in log
    assert digest_in(log) == trained(CLASSIFIER, f"{TRAINING} iter_size: 2", iterations=16)


def test_other_policies_snapshots_hold_no_such_state_and_resume_under_it():
    solver = make_solver(CLASSIFIER)
    solver.step(9)
    solver.snapshot()
    assert read_solver_state("solver_iter_9.solverstate").plateau is None
    solver = make_solver(CLASSIFIER, PLATEAU)
    solver.restore("solver_iter_9.solverstate")
    solver.step(2)
    assert solver.lr == 0.5


def test_a_negative_window_is_refused():
    with pytest.raises(ModelError, match="plateau_winsize must be at least 0"):
        make_solver(CLASSIFIER, f"{PLATEAU} plateau_winsize: -1")
