"""What goes wrong in training is named, and loses nothing."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from train_support import (
    CLASSIFIER,
    CONVNET,
    SGD,
    dense,
    digest_of,
    job_folder,  # noqa: F401
    layer,
    make_solver,
    trained,
    use_card,
    write_rows,
)

from isobrew import Error, InputError, ModelError


@pytest.fixture(params=["asked after each pass", "asked at displays"])
def any_memory(request, monkeypatch):
    if request.param == "asked at displays":
        use_card(monkeypatch)


def snapshots():
    return {path.name: path.read_bytes() for path in Path().iterdir() if "_iter_" in path.name or "tmp" in path.name}


@pytest.mark.parametrize(("iter_size", "iteration"), [(1, 6), (2, 3)])
def test_a_nan_names_its_first_layer_and_changes_no_weight(any_memory, iter_size, iteration):
    write_rows(data={25: -200})
    shifted = layer("Log", "data", "logs", "log_param { shift: 100 }", "logarithm") + dense("logs", "hidden", 5)
    job = CLASSIFIER.replace(dense("data", "hidden", 5), shifted), f"{SGD} iter_size: {iter_size} display: 100"
    solver = make_solver(job[0], f"{job[1]} snapshot: 2")
    with pytest.raises(Error, match=f'net.prototxt:2: layer "logarithm".* is NaN; .* iteration {iteration}$'):
        solver.step(50)
    assert (solver.iter, digest_of(solver)) == (iteration, trained(*job, iterations=iteration))
    assert max(snapshots()) == f"solver_iter_{iteration // 2 * 2}.solverstate"


def test_a_nan_in_the_data_names_its_record(any_memory):
    write_rows(data={13: np.nan})
    with pytest.raises(Error, match=r'"data" is the first that is NaN \(.*13.*rows.h5.*\).*iteration 3$'):
        make_solver(CLASSIFIER).step(9)


def test_divergence_writes_no_bad_snapshot(any_memory):
    solver = make_solver(CLASSIFIER, 'base_lr: 1e20 weight_decay: 1 lr_policy: "fixed" snapshot: 1')
    with pytest.raises(Error, match=r'layer "\w+"'):
        solver.step(50)
    solver.restore(max(snapshots()))
    assert all(np.isfinite(blob.data).all() for blobs in solver.net.params.values() for blob in blobs)


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_names_its_record(any_memory, label):
    write_rows(label={22: label})
    solver = make_solver(CLASSIFIER)
    with pytest.raises(InputError, match=rf'layer "loss": label {label} \(.*22.*rows.h5.*\) is outside .* 0 to 2'):
        solver.step(9)
    assert (solver.iter, digest_of(solver)) == (5, trained(CLASSIFIER, iterations=5))


def test_an_unreadable_record_is_named():
    Path("7.png").write_bytes(b"no picture")
    with pytest.raises(InputError, match=r"7\.png"):
        make_solver(CONVNET).step(9)


@pytest.mark.parametrize("settings", ["snapshot: 5", ""])
def test_the_folder_is_checked_before_training(settings, capsys):
    with pytest.raises(Error, match='folder "absent"'):
        make_solver(CLASSIFIER, f'{SGD} {settings} max_iter: 9 display: 1 snapshot_prefix: "absent/net"').solve()
    assert "Iteration" not in capsys.readouterr().err


@pytest.mark.parametrize("style", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("files_that_fit", [0, 1])
def test_a_full_disk_harms_no_earlier_snapshot(style, files_that_fit, monkeypatch):
    settings = f"{SGD} snapshot: 2 snapshot_format: {style}"
    trained(CLASSIFIER, settings)
    before, room = snapshots(), [None] * files_that_fit

    def fsync(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(Error, match=r"snapshot solver_iter_2\.solverstate.*No space left"):
        trained(CLASSIFIER, settings, seed=2)
    assert snapshots() == before


@pytest.mark.parametrize(
    ("net", "settings", "cause"),
    [
        (CLASSIFIER, f'{SGD} type: "Adam"', "another net or type of solver"),
        (CLASSIFIER.replace("num_output: 5", "num_output: 4"), SGD, r'layer "hidden" has shape \(5, 6\)'),
    ],
    ids=["solver", "net"],
)
def test_a_snapshot_that_does_not_fit_changes_nothing(net, settings, cause):
    trained(CLASSIFIER, f"{SGD} snapshot: 8")
    solver = make_solver(net, settings)
    with pytest.raises(ModelError, match=f"solver_iter_8.solverstate: .*{cause}"):
        solver.restore("solver_iter_8.solverstate")
    solver.step(8)
    assert digest_of(solver) == trained(net, settings)
