"""Gradients over NCCL: two ranks on one GPU, and the same calls against a stand-in on any machine."""

import contextlib
import json
import re
import sys
from pathlib import Path

import pytest
from support import open_or_skip
from train_support import job_folder  # noqa: F401
from workers_support import ISOBREW, Job, alone, digest_in, finished, write

from isobrew.frontends.caffe.train.workers.launch import WORKER_ENV
from isobrew.frontends.caffe.train.workers.local import LocalLink
from isobrew.frontends.caffe.train.workers.rendezvous import new_uid

needs_nccl = pytest.mark.skipif(sys.platform != "linux", reason="NCCL exists only for Linux")
SECONDS = 100
ON_THIS_MACHINE = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "WARN"}


@contextlib.contextmanager
def two_ranks(*arguments):
    """NCCL takes one rank for each GPU of a host, so each rank poses as a host of its own."""
    uid = new_uid()
    command = sys.executable, "-X", "faulthandler", *ISOBREW[1:], *arguments, "-device", "cuda:0"
    with contextlib.ExitStack() as stack:
        own = [{WORKER_ENV: json.dumps([uid, rank, 2]), "NCCL_HOSTID": f"host{rank}"} for rank in range(2)]
        yield [
            stack.enter_context(Job(*command, name=f"worker{rank}", **ON_THIS_MACHINE, **own[rank]))
            for rank in range(2)
        ]


@pytest.mark.parametrize(("iter_size", "overlaps"), [(3, True), (1, False)])
@needs_nccl
def test_two_nccl_ranks_on_one_gpu_give_the_weights_of_one_cpu(iter_size, overlaps):
    open_or_skip("cuda")
    expected = alone(2 * iter_size, iterations=6)
    with two_ranks(*write(iter_size, f"max_iter: 6 snapshot: 3 layer_wise_reduce: {overlaps}")) as (first, second):
        log = first.end(seconds=SECONDS)
        second.end(seconds=30)
    assert "exchange over NCCL" in log
    assert digest_in(log) == expected


@needs_nccl
def test_an_nccl_rank_does_not_wait_for_one_that_was_killed():
    open_or_skip("cuda")
    with two_ranks(*write(1, "max_iter: 100000000")) as (first, second):
        first.wait_for("Iteration 4", SECONDS)
        second.process.kill()
        log = first.end(fails=True, seconds=30)
    assert "exchange over NCCL" in log
    assert "worker 1 has ended" in log


def test_workers_on_one_gpu_do_without_nccl():
    open_or_skip("cuda")
    expected = alone(2)
    with Job(*ISOBREW, *write(1), "-gpu", "0,0") as job:
        log = job.end(seconds=SECONDS)
    assert log.count("cuda:0") == 3
    assert f"exchange over {LocalLink.name}" in log
    assert digest_in(log) == expected


def test_the_calls_to_a_stand_in_for_nccl():
    expected = alone(6)
    write(3)
    log = finished(sys.executable, Path(__file__).with_name("mock_nccl_job.py"), ISOBREW_DEVICE="cuda")
    assert "exchange over NCCL" in log
    assert re.findall(r"worker \d of 2: (\w+)", log) == [expected] * 2
