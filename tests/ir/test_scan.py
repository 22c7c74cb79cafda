"""A scan has the bits of its steps written out, however its body is planned."""

import numpy as np
import pytest
from support import assert_same_bits, run

from isobrew.devices import open_device
from isobrew.ir import primitives
from isobrew.ir.primitives import add, concatenate, matmul, reshape
from isobrew.ir.scan import scan
from isobrew.ir.tensor import Value
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Program

STEPS = {
    "a sum": lambda w, a, b, x: [add(a, x), b],
    "states that swap": lambda w, a, b, x: [b, a],
    "one result twice": lambda w, a, b, x: [add(a, b, x)] * 2,
    "an element, and what never changes": lambda w, a, b, x: [x, add(w, w)],
    "states as both factors": lambda w, a, b, x: [matmul(a, b), matmul(w, x)],
    "a transposed result": lambda w, a, b, x: [add(a, x).transpose(1, 0), matmul(b, w)],
    "reshapes": lambda w, a, b, x: [reshape(add(reshape(a, (2, 8)), reshape(x, (2, 8))), (4, 4)), add(a, b)],
    "an assembly": lambda w, a, b, x: [concatenate([add(w, w).part(0, 0, 1), add(a, x).part(0, 0, 3)], 0), a],
    "a piece that never changes": lambda w, a, b, x: [
        concatenate([add(w.part(1, 0, 2), w.part(1, 2, 2)), add(a.part(1, 0, 2), x.part(1, 0, 2))], 1),
        add(a, b),
    ],
}


def written_out(step, states, sequences):
    after = []
    for t in range(sequences[0].shape[0]):
        after.append(states := step(states, [sequence.at(0, t) for sequence in sequences]))
    return [concatenate([reshape(s, (1, *s.shape)) for s in state], 0) for state in zip(*after, strict=True)]


def recorded(repeat, step):
    def record(w, a, x):
        return repeat(lambda states, elements: step(w, *states, *elements), [a, add(a, w)], [x.transpose(2, 1, 0)])

    return record


def arrays(count):
    rng = np.random.default_rng(0)
    return [0.5 * rng.standard_normal(shape, np.float32) for shape in ((4, 4), (4, 4), (4, 4, count))]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("device_name, fuse", [("reference", True), ("cpu", True), ("cpu", False)])
def test_a_scan_has_the_bits_of_its_steps(name, device_name, fuse):
    expected = run("reference", recorded(written_out, STEPS[name]), *arrays(5))
    assert_same_bits(run(device_name, recorded(scan, STEPS[name]), *arrays(5), fuse=fuse), expected)


def program(count, are_constant=()):
    device = open_device("cpu")
    inputs = {Value(array.shape): device.upload(array) for array in arrays(count)}
    outputs = recorded(scan, lambda w, a, b, x: [add(matmul(a, w), x), add(b, x)])(*(v.whole() for v in inputs))
    parameters = {value for k, value in enumerate(inputs) if k in are_constant}
    return Program(inputs, outputs, parameters=parameters, parameters_are_constant=True)


def results(executable):
    return [open_device("cpu").download(placed) for placed in executable.outputs]


def test_the_length_changes_no_kernel_and_weights_are_packed_once():
    short, long = (make_plan(program(count, [0]), open_device("cpu").panel_width) for count in (10, 10_000))
    assert [kernel.spec for kernel in short.main.kernels] == [kernel.spec for kernel in long.main.kernels]
    assert [(k.slices.number, k.slices.strand) for k in long.main.kernels if k.slices] == [(10_000, 0), (10_000, 1)]
    assert len(long.setup.kernels) == 1


@pytest.mark.parametrize("are_constant", [(), (0,), (1, 2), (0, 1, 2)])
def test_constants_and_a_profile_change_no_result(are_constant):
    plain, executable = (
        open_device("reference").compile(program(6)),
        open_device("cpu").compile(program(6, are_constant)),
    )
    plain.run()
    executable.run()
    assert_same_bits(results(executable), results(plain))
    assert sum(timing.kind.endswith("6 steps") for timing in executable.profile(1)) == 2
    assert_same_bits(results(executable), results(plain))


def test_a_scan_is_printed_after_every_pass(monkeypatch, capsys):
    monkeypatch.setenv("ISOBREW_DUMP", "all")
    open_device("cpu").compile(program(6))
    printed = capsys.readouterr().err
    assert "= scan for t<6" in printed and "end of scan" in printed and "the first of 6 steps" in printed


def test_a_sequence_may_take_no_memory():
    def counted(start):
        step = lambda states, elements: [primitives.map(lambda a, t: a * 2 + t, *states, *elements, dtype=start.dtype)]  # noqa: E731
        return scan(step, [start], [primitives.positions((4,))])

    assert run("cpu", counted, np.array(1, np.int32), typed=True)[0].tolist() == [2, 5, 12, 27]
