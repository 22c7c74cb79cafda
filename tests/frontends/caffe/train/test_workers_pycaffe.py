"""pycaffe's calls for several workers, and the overlap of the exchange with the backward pass."""

import re
import sys
from pathlib import Path

import pytest
from support import open_or_skip
from train_support import CLASSIFIER, digest_of, job_folder, make_solver  # noqa: F401
from workers_support import ITERATIONS, NET, SOLVER, alone, finished, write

import caffe
from isobrew import Error
from isobrew.devices.cpu.device import CpuDevice
from isobrew.frontends.caffe.train.workers.link import Link
from isobrew.frontends.caffe.train.workers.local import LocalLink
from isobrew.frontends.caffe.train.workers.transport import HostTransport

SCRIPT = sys.executable, Path(__file__).with_name("pycaffe_job.py")


@pytest.mark.parametrize("twist", ["", "timed", "sockets"])
def test_a_multi_gpu_script_gives_one_workers_weights(twist):
    expected = alone(6)
    write(3)
    log = finished(*SCRIPT, twist, ISOBREW_DEVICE="cpu")
    first, second = re.findall(r"worker \d of 2: (\w+), (\S+)", log)
    assert first == second
    assert first[0] == expected
    assert ("memory that the workers share" in log) == (sys.platform == "linux" and twist != "sockets")
    assert log.count("Iteration 2, lr") == log.count("Snapshotting solver state") == 1
    assert log.count("gradients of iteration") == (ITERATIONS if twist == "timed" else 0)


def test_a_worker_may_move_to_a_gpu_after_it_has_shared_memory(request):
    if not request.config.getoption("thorough"):
        pytest.skip("compiling for OpenCL is slow; --thorough runs it")
    open_or_skip("opencl")
    expected = alone(2, CLASSIFIER)
    write(1, net=CLASSIFIER)
    assert re.findall(r"worker \d of 2: (\w+)", finished(*SCRIPT, "moves", ISOBREW_DEVICE="cpu")) == [expected] * 2


@pytest.mark.parametrize(
    ("twist", "cause"),
    [
        ("dies", "worker 1 has ended"),
        ("no bcast", "differ in their weights at the start"),
        ("arithmetic", "differ in their arithmetic: float32.2 against direct"),
    ],
)
def test_a_script_that_goes_wrong_ends_with_the_cause(twist, cause):
    write(1, net=CLASSIFIER)
    assert cause in finished(*SCRIPT, twist, fails=True, ISOBREW_DEVICE="cpu")


def test_ranks_and_counts_are_checked():
    solver = make_solver(CLASSIFIER)
    with pytest.raises(Error, match="at least 1"):
        caffe.set_solver_count(0)
    with pytest.raises(Error, match="at least 0"):
        caffe.set_solver_rank(-1)
    with pytest.raises(Error, match="Each job needs a new uid"):
        caffe.NCCL(solver, "absent")
    caffe.set_solver_rank(1)
    with pytest.raises(Error, match="must be below the solver count"):
        caffe.NCCL(solver, "absent")


@pytest.mark.parametrize("carry", [bytes, bytes.decode, str])
def test_a_uid_is_bytes_and_may_travel_as_a_string(carry):
    expected, solver = alone(1, CLASSIFIER), make_solver(CLASSIFIER, SOLVER)
    uid = caffe.NCCL.new_uid()
    assert isinstance(uid, bytes)
    caffe.NCCL(solver, carry(uid)).bcast()
    solver.step(ITERATIONS)
    assert digest_of(solver) == expected


@pytest.mark.parametrize("overlaps", [True, False])
def test_layer_wise_reduce_sends_gradients_before_the_backward_pass_ends(overlaps, monkeypatch):
    expected, events = alone(1), []
    bind, start = CpuDevice.bind, HostTransport.start

    def noting_bind(device, kernels, resolve):
        launch = bind(device, kernels, resolve)
        return lambda: (events.extend("p" for kernel in kernels if kernel.matmul), launch())

    monkeypatch.setattr(LocalLink, "shared_memory", Link.shared_memory)  # in which nothing is sent
    monkeypatch.setattr(CpuDevice, "bind", noting_bind)
    monkeypatch.setattr(HostTransport, "start", lambda *arguments: events.append("S") or start(*arguments))
    solver = make_solver(NET, f"{SOLVER} layer_wise_reduce: {overlaps}")
    caffe.NCCL(solver, caffe.NCCL.new_uid())
    solver.step(ITERATIONS - 1)
    events.clear()
    solver.step(1)
    # Matrix products, and the starts of transfers.
    assert re.fullmatch("p+Sp+S+p+S+" if overlaps else "p+S+", "".join(events))
    assert digest_of(solver) == expected
