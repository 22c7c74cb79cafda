"""Jobs whose workers fail, are killed, get signals or disagree."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from support import open_or_skip
from train_support import CLASSIFIER, job_folder, layer, write_rows  # noqa: F401
from workers_support import (
    ISOBREW,
    MPIEXEC,
    Job,
    alone,
    digest_in,
    finished,
    is_running,
    kill,
    needs_mpi,
    wait_until,
    write,
)

LOCAL, UNDER_MPI = ((), ("-workers", "2")), ((MPIEXEC, "-n", "2"), ())
each_launcher = pytest.mark.parametrize(
    ("launcher", "flags"), [pytest.param(*LOCAL, id="local"), pytest.param(*UNDER_MPI, id="mpi", marks=needs_mpi)]
)
ENDLESS = "max_iter: 100000000"
LAYERS = """
import signal
import caffe

class Raises(caffe.Layer):
    def setup(self, bottom, top):
        self.passes = 0

    def reshape(self, bottom, top):
        pass

    def forward(self, bottom, top):
        self.passes += 1
        if caffe.solver_rank() == 1 and self.passes == 3:
            self.misbehave()

    def misbehave(self):
        raise KeyError("no such picture")

class Interrupts(Raises):
    def misbehave(self):
        signal.raise_signal(signal.SIGINT)

class Drifts(Raises):
    def setup(self, bottom, top):
        self.passes = 0
        self.blobs.add_blob(1)

    def misbehave(self):
        self.blobs[0].data[0] = 1
"""


def with_python_layer(name):
    Path("misbehaving.py").write_text(LAYERS)
    return CLASSIFIER + layer("Python", "label", "", f'python_param {{ module: "misbehaving" layer: "{name}" }}')


def assert_all_end(pids):
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)), seconds=30)


def last_snapshot():
    return max(int(path.stem.rpartition("_")[2]) for path in Path().glob("*.solverstate"))


@each_launcher
def test_a_killed_worker_ends_the_job_and_the_last_snapshot_resumes(launcher, flags):
    with Job(*launcher, *ISOBREW, *write(1, f"{ENDLESS} snapshot: 5", CLASSIFIER), *flags) as job:
        job.wait_for("Iteration 6")
        kill(victim := job.pids[1])
        log = job.end(fails=True, seconds=30)
        if sys.platform == "win32":  # where that is only an exit status, which a venv's own python.exe passes on
            assert re.search(r"worker 1 \(process \d+\) failed", log)
        elif not launcher:  # which has its own words for it
            assert f"worker 1 (process {victim}) was killed" in log
        assert_all_end(job.pids)
    reached = last_snapshot()
    resumed = *write(2, f"max_iter: {reached + 2}", CLASSIFIER), "-snapshot", f"solver_iter_{reached}.solverstate"
    assert digest_in(finished(*ISOBREW, *resumed)) == alone(2, CLASSIFIER, reached + 2)


@each_launcher
def test_a_worker_that_raises_is_named(launcher, flags):
    with Job(*launcher, *ISOBREW, *write(1, ENDLESS, with_python_layer("Raises")), *flags) as job:
        job.wait_for("Solving")
        assert re.search("Error: worker 1: .*no such picture", job.end(fails=True, seconds=30), re.DOTALL)
        assert "Error: worker 0" not in job.log
        assert_all_end(job.pids)


def test_workers_end_with_the_command_that_started_them():
    with Job(*ISOBREW, *write(1, ENDLESS, CLASSIFIER), "-workers", "2", TMPDIR=".") as job:
        job.wait_for("Solving")
        job.process.kill()
        assert_all_end(job.pids)


@pytest.mark.skipif(sys.platform == "win32", reason="no process can catch SIGTERM on Windows")
@pytest.mark.parametrize("target", ["command", "worker 1"])
def test_a_signal_to_one_process_stops_all_at_a_snapshot(target):
    with Job(*ISOBREW, *write(1, ENDLESS, CLASSIFIER), "-workers", "2") as job:
        job.wait_for("Iteration 2")
        os.kill(job.process.pid if target == "command" else job.pids[1], signal.SIGTERM)
        assert digest_in(job.end()) == alone(2, CLASSIFIER, last_snapshot())


def test_ctrl_c_stops_all_at_a_snapshot():
    log = finished(*ISOBREW, *write(1, ENDLESS, with_python_layer("Interrupts")), "-workers", "2")
    assert last_snapshot() == 3
    assert digest_in(log) == alone(2, CLASSIFIER, 3)


@pytest.mark.parametrize("name", ["cpu", "opencl"])  # a GPU's host learns of it only after the exchange
def test_a_bad_label_is_reported_by_the_worker_that_read_it(name, monkeypatch, pytestconfig):
    if name == "opencl" and not pytestconfig.getoption("thorough"):
        pytest.skip("needs --thorough")
    open_or_skip(name)
    monkeypatch.setenv("ISOBREW_DEVICE", name)
    write_rows(label={22: 3})  # in micro-batch 5
    log = finished(*ISOBREW, *write(1, "max_iter: 9 snapshot: 1", CLASSIFIER), "-workers", "2", fails=True)
    assert re.search(r"worker 1: .*label 3 \(row 22 .*\nThe last good snapshot is solver_iter_2.solverstate", log)
    assert last_snapshot() == 2


def test_weights_that_have_drifted_apart_are_not_written():
    job = write(1, "max_iter: 9 snapshot: 2", with_python_layer("Drifts"))
    log = finished(*ISOBREW, *job, "-workers", "2", fails=True)
    assert log.count("workers 0 and 1 differ in their weights at iteration 4") == 1
    assert last_snapshot() == 2


@needs_mpi
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("random_seed: 1", "random_seed: 2", "seed: 1 against 2"),
        ("momentum: 0.9", "momentum: 0.5", "solver's momentum"),
        ("net.prototxt", "other.prototxt", 'net\'s layer 1, "hidden"'),
    ],
)
def test_workers_that_hold_different_jobs_do_not_start(old, new, cause):
    job = write(1, net=CLASSIFIER)
    Path("other.prototxt").write_text(CLASSIFIER.replace("num_output: 5", "num_output: 6"))
    Path("other.solver").write_text(Path(job[-1]).read_text().replace(old, new))
    log = finished(MPIEXEC, "-n", "1", *ISOBREW, *job, ":", "-n", "1", *ISOBREW, *job[:-1], "other.solver", fails=True)
    assert f"workers 0 and 1 differ in their {cause}" in log
    assert "Solving" not in log


@needs_mpi
def test_a_launcher_that_does_not_suit_the_mpi_library_is_refused():
    log = finished(*ISOBREW, *write(1, net=CLASSIFIER), fails=True, OMPI_COMM_WORLD_SIZE="4")
    assert "the launcher started at least 4 ranks, but MPICH sees only this one" in log
