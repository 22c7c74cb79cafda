"""Jobs of several processes."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from train_support import CONVNET, LOSS, SGD, dense, layer, make_solver, trained, write_job

PATIENCE = 240  # seconds, for a job that takes a few on an idle machine
ISOBREW = sys.executable, "-m", "isobrew"
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
needs_mpi = pytest.mark.skipif(sys.platform != "linux" or not MPIEXEC.exists(), reason="needs the mpi extra on Linux")

SHARED_WEIGHTS = 'param { name: "w" } param { name: "b" }'
SHARED_STATISTICS = " ".join(f'param {{ name: "statistic{k}" lr_mult: 0 }}' for k in range(3))
# Shuffling, crops, Dropout, BatchNorm, shared weights and shared statistics, with enough weights for three buckets.
NET = (
    CONVNET.replace(dense("pool", "scores", 3) + LOSS, "")
    + dense("pool", "wide", 256)
    + dense("wide", "first", 256, SHARED_WEIGHTS)
    + layer("BatchNorm", "first", "first", SHARED_STATISTICS, name="norm1")
    + dense("first", "second", 256, SHARED_WEIGHTS)
    + layer("BatchNorm", "second", "second", SHARED_STATISTICS, name="norm2")
    + dense("second", "third", 256)
    + dense("third", "scores", 3)
    + LOSS
)
SOLVER = f"{SGD.replace('0.05', '0.005')} display: 2 average_loss: 3"
ITERATIONS = 4


def alone(batches, net=NET, iterations=ITERATIONS):
    return trained(net, f"{SOLVER} iter_size: {batches}", iterations=iterations)


def write(iter_size, more=f"max_iter: {ITERATIONS}", net=NET):
    return "train", "-solver", write_job(net, f"{SOLVER} iter_size: {iter_size} {more}")


def snapshot_alone(batches, iterations, net=NET):
    solver = make_solver(net, f"{SOLVER} iter_size: {batches}")
    solver.step(iterations)
    solver.snapshot()
    return f"solver_iter_{iterations}.solverstate"


def is_running(pid):
    with contextlib.suppress(OSError):
        if sys.platform == "linux":  # where an orphan may stay a zombie
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        if sys.platform == "win32":
            import _winapi

            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
        os.kill(pid, 0)
        return True
    return False


def kill(pid):
    os.kill(pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)  # no process can catch either


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


class Job:
    """A command and all that it starts. Its output goes to a file, which pytest shows if the test fails."""

    def __init__(self, *command, name="job", **environment):
        self._path = Path(f"{name}.log")
        folders = os.getcwd(), *sys.path
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, folders))} | environment
        with self._path.open("w") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        print(f"--- {self._path}\n{self.log}")

    @property
    def log(self):
        return self._path.read_text(errors="replace")

    @property
    def pids(self):
        return [int(pid) for pid in re.findall(r"Worker \d+: process (\d+)", self.log)]

    def wait_for(self, words, seconds=PATIENCE):
        wait_until(lambda: words in self.log or self.process.poll() is not None, seconds)
        assert words in self.log

    def end(self, fails=False, seconds=PATIENCE):
        assert bool(self.process.wait(seconds)) == fails
        return self.log


def finished(*command, fails=False, **environment):
    with Job(*command, **environment) as job:
        return job.end(fails)


def digest_in(log):
    (found,) = re.findall(r"weights digest: ([0-9a-f]{64})\n", log)
    return found


def losses_in(log):
    return re.findall(r"Iteration (\d+).*, loss = (.*)", log)
