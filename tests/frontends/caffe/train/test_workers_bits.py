"""N workers with iter_size k give the bits of one with iter_size N x k, in real processes."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from support import open_or_skip
from train_support import ACCURACY, CLASSIFIER, LOSS, dense, job_folder, layer  # noqa: F401
from workers_support import (
    ISOBREW,
    ITERATIONS,
    MPIEXEC,
    alone,
    digest_in,
    finished,
    losses_in,
    needs_mpi,
    snapshot_alone,
    write,
)

from isobrew.devices import core_count
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.train.tree import subtrees


@needs_mpi
@pytest.mark.parametrize(
    ("workers", "overlaps"),
    [
        (3, True),
        (2, False),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(2, True), (6, True), (3, False), (6, False)]),
    ],
)
def test_mpi_workers_give_one_workers_weights_and_losses(workers, overlaps, capsys):
    expected = alone(6)
    job = write(6 // workers, f"max_iter: {ITERATIONS} layer_wise_reduce: {overlaps}")
    log = finished(MPIEXEC, "-n", str(workers), *ISOBREW, *job)
    assert f"{workers} workers with iter_size {6 // workers} exchange over MPI" in log
    assert digest_in(log) == expected
    assert losses_in(log)[:2] == losses_in(capsys.readouterr().err)


@needs_mpi
@pytest.mark.slow
def test_a_cpu_worker_beside_an_opencl_one():
    open_or_skip("opencl")
    expected, job = alone(2), write(1)
    log = finished(MPIEXEC, "-n", "1", *ISOBREW, *job, ":", "-n", "1", *ISOBREW, *job, "-device", "opencl")
    assert re.search(r"Worker 0: .*, cpu .*\n.*Worker 1: .*, opencl:0", log)
    assert digest_in(log) == expected


def test_local_workers_resume_each_others_snapshots_and_write_the_same_files():
    expected, start = alone(6, iterations=6), snapshot_alone(6, 2)
    tested = "test_iter: 2 test_interval: 2"
    log = finished(*ISOBREW, *write(2, f"max_iter: 4 {tested}"), "-workers", "3", "-snapshot", start)
    assert log.count("Snapshotting solver state") == 1
    assert log.count("Testing net") == 2
    threads = max(core_count() // 3, 1)
    assert len(re.findall(rf"Worker \d: .* {threads} threads?\)", log)) == 3

    log = finished(*ISOBREW, *write(3, "max_iter: 6"), "-gpu", "0,0", "-snapshot", "solver_iter_4.solverstate")
    assert "2 workers with iter_size 3" in log
    assert "carries on" not in log
    assert digest_in(log) == expected
    theirs = Path("solver_iter_6.solverstate").read_bytes()
    assert Path(snapshot_alone(6, 6)).read_bytes() == theirs


def test_a_long_temporary_folder_serves_and_is_left_empty():
    (folder := Path(os.path.abspath("t").ljust(200, "t"))).mkdir()
    log = finished(*ISOBREW, *write(1, net=CLASSIFIER), "-gpu", "0,0", "-device", "cpu", TMPDIR=str(folder))
    assert digest_in(log) == alone(2, CLASSIFIER)
    assert not any(folder.iterdir())


def test_a_snapshot_of_another_product_says_so_and_a_drawn_seed_is_shared():
    start = snapshot_alone(6, 2, CLASSIFIER)
    log = finished(*ISOBREW, *write(2, net=CLASSIFIER), "-snapshot", start)
    assert re.search("trained with 6 micro-batch.* is now 2. Training carries on", log)
    assert "Optimization Done" in log

    job = write(1)
    unseeded = Path(job[-1]).read_text().replace("random_seed: 1", "")
    Path(job[-1]).write_text(unseeded)
    log = finished(*ISOBREW, *job, "-workers", "2")
    Path(job[-1]).write_text(
        f"{unseeded} random_seed: {re.search(r'Random seed: (.+)', log)[1]}".replace("size: 1", "size: 2")
    )
    assert digest_in(log) == digest_in(finished(*ISOBREW, *job))


def test_workers_share_a_leveldb_and_leave_it_alone(tmp_path):
    rng = np.random.default_rng(0)
    with pytest.importorskip("plyvel").DB("db", create_if_missing=True) as database:
        for i in range(30):
            datum = pb.Datum(channels=1, height=2, width=3, float_data=rng.random(6), label=i % 3)
            database.put(b"%02d" % i, datum.SerializeToString())
            if i == 20:
                database.compact_range()  # so that some records are in a table, and the rest in the log
    net = layer("Data", "", "data label", 'data_param { source: "db" batch_size: 4 }') + dense("data", "scores", 3)
    before = {path: path.read_bytes() for path in Path("db").iterdir()}
    log = finished(*ISOBREW, *write(1, net=net + LOSS + ACCURACY), "-workers", "2")
    assert {path: path.read_bytes() for path in Path("db").iterdir()} == before
    assert digest_in(log) == alone(2, net + LOSS)


def test_recurrent_state_stays_with_its_worker_through_a_snapshot():
    shapes = "shape { dim: [2, 1, 3] } shape { dim: [2, 1] } shape { dim: [2, 1, 2] }"
    fillers = 'data_filler { type: "gaussian" } data_filler { value: 1 } data_filler { type: "gaussian" }'
    net = (
        layer("DummyData", "", "x cont y", f"dummy_data_param {{ {shapes} {fillers} }}")
        + layer("LSTM", "x cont", "h", 'recurrent_param { num_output: 2 weight_filler { type: "xavier" } }')
        + layer("EuclideanLoss", "h y", "loss")
    )
    command = *ISOBREW, *write(1, "max_iter: 4 snapshot: 2", net), "-workers", "2"
    assert digest_in(finished(*command)) == digest_in(finished(*command, "-snapshot", "solver_iter_2.solverstate"))


@pytest.mark.parametrize("workers", [2, 3, 5, 8, 64])
def test_a_power_of_two_of_micro_batches_travels_as_one_sum(workers):
    for iter_size in range(1, 18):
        runs = [range(rank * iter_size, (rank + 1) * iter_size) for rank in range(workers)]
        parts = [subtrees(range(workers * iter_size), run) for run in runs]
        assert [[term for part in own for term in part] for own in parts] == [list(run) for run in runs]
        assert max(map(len, parts)) <= (1 if iter_size.bit_count() == 1 else 2 * iter_size.bit_length())
