"""Kernels on different branches of a CUDA graph may run in any order that their waits allow."""

import random
from pathlib import Path

import numpy as np
import pytest
from random_nets import RandomNet
from random_programs import RandomProgram
from support import assert_same_bits, open_or_skip

from isobrew.devices import open_device
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.devices.gpu import branches
from isobrew.devices.gpu.branches import Place, Task, in_branches, task_of
from isobrew.devices.gpu.device import GpuDevice
from isobrew.devices.memory import Buffer
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.train.solver import Solver
from isobrew.ir import primitives
from isobrew.ir.tensor import Value
from isobrew.plan import memory
from isobrew.plan.kernels import Footprint, Span
from isobrew.plan.program import Program
from isobrew.plan.stages import Arena

SEEDS = {"program": (3, 500), "net": (1, 100)}
DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "solver.prototxt"


def latest_first(places):
    """An order that the waits allow, and that is as far as it can be from the one given."""
    queues = [[k for k, place in enumerate(places) if place.branch == b] for b in range(branches.BRANCHES)]
    order = {}
    while any(queues):
        ready = [queue for queue in queues if queue and all(k in order for k in places[queue[0]].awaits)]
        order[max(ready).pop(0)] = None
    return list(order)


class OutOfOrder(CpuDevice):
    overlaps_kernels, moved = True, 0

    def __init__(self):
        super().__init__(choose("native"), 1)
        self.cores = None

    def bind(self, kernels, resolve):
        order = latest_first(in_branches([kernel.footprint and task_of(kernel, False) for kernel in kernels]))
        self.moved += order != sorted(order)
        return super().bind([kernels[k] for k in order], resolve)


@pytest.fixture(autouse=True)
def eager_to_branch(monkeypatch):
    monkeypatch.setattr(branches, "CROSSING", 0)
    monkeypatch.setattr(branches, "MIN_GAIN", 0)
    monkeypatch.setattr(memory, "LAGS", (2,))  # so that small programs reuse memory too


def check(case):
    for pair in zip(case.results(OutOfOrder()), case.results(open_device("reference")), strict=True):
        assert_same_bits(*pair)


def test_a_random_program(program_seed):
    check(RandomProgram(program_seed))


def test_a_random_net(net_seed, tmp_path):
    check(RandomNet(net_seed, tmp_path))


@pytest.mark.parametrize("name", ["reordered", "cuda"])
def test_training_reaches_the_same_weights(name):
    def weights(device):
        solver = Solver(read_solver(DIGITS), str(DIGITS), lambda: device)
        solver.step(20)
        return np.concatenate([each.blob.data.ravel() for each in solver.net.learnables])

    device = OutOfOrder() if name == "reordered" else open_or_skip(name)
    assert_same_bits(weights(device), weights(open_device("cpu")))
    assert name == "cuda" or device.moved


def test_every_two_tasks_that_conflict_are_ordered():
    rng = random.Random(0)

    def spans(count):
        starts = [rng.randrange(60) for _ in range(count)]
        return tuple(Span(rng.choice("ab"), start, start + rng.randint(1, 4)) for start in starts)

    def overlap(ours, theirs):
        return any(a.buffer == b.buffer and a.start < b.end and b.start < a.end for a in ours for b in theirs)

    tasks = [Task(Footprint(spans(2), spans(1)), rng.uniform(1, 100)) for _ in range(150)]
    places, before, last = in_branches(tasks), [], {}
    for k, (branch, awaits) in enumerate(places):
        direct = [*awaits, *last.get(branch, ())]
        before.append(set(direct).union(*(before[j] for j in direct)))
        last[branch], (reads, writes) = [k], tasks[k].footprint
        for j, ((read, written), _) in enumerate(tasks[:k]):
            assert j in before[k] or not (overlap(reads + writes, written) or overlap(writes, read))
    assert len(last) == branches.BRANCHES


def test_a_chain_stays_on_one_branch_as_do_dispatches_of_unknown_footprint(monkeypatch):
    monkeypatch.setattr(branches, "CROSSING", 1)
    chain = [Task(Footprint((Span(k, 0, 1),), (Span(k + 1, 0, 1),)), 10) for k in range(5)]
    assert in_branches(chain) == [Place(0)] * 5
    assert in_branches([chain[0], None, chain[3]]) == [Place(0)] * 3


def test_stacked_and_split_products_state_all_that_they_touch():
    class Planning(GpuDevice):
        processors, overlaps_kernels = 132, True

    Planning.__abstractmethods__ = frozenset()
    device, values = Planning(), [Value(shape) for shape in [(8, 6000), (6000, 8), (6000, 8)]]
    x, *weights = (value.whole() for value in values)
    inputs = {value: Buffer(None, 4 * value.size).row_major(value.shape) for value in values}
    program = Program(inputs, [primitives.matmul(x, primitives.copy(w)) for w in weights], {}, set(values[1:]), True)
    chains, adding = device._dispatches_of(device.plan(program).main.kernels)
    assert chains.task == adding.task
    assert [span.buffer for span in adding.task.footprint.writes] == [Arena.MAIN, Arena.MAIN, "scratch"]
