"""Functions, with no model format above them."""

import numpy as np
import pytest

from isobrew.errors import InputError
from isobrew.ir import primitives
from isobrew.ir.tensor import Value
from isobrew.runtime.function import Function, Operation
from isobrew.runtime.lazy import Lazy
from isobrew.runtime.storage import ChangeCount, Storage
from isobrew.runtime.tracer import Check
from isobrew.runtime.variable import Variable


def holding(values, changes=None):
    variable = Variable(np.shape(values), changes=changes)
    variable.storage.write(values)
    return variable


def contents(variable):
    return variable.storage.copy(variable.shape).tolist()


class Product(Operation):
    def __init__(self, *inputs):
        self.inputs, self.output, self.traces = inputs, Variable(), 0

    def trace(self, tracer):
        self.traces += 1
        tracer.set(self.output, primitives.map(lambda a, b: a * b, *map(tracer.get, self.inputs)))


class Positives(Operation):
    """Its output's shape depends on the data."""

    on_host = True

    def __init__(self, source):
        self.inputs, self.output = [source], Variable()

    def call(self, keeps_all):
        kept = [x for x in contents(self.inputs[0]) if x > 0]
        self.output.reshape(len(kept))
        self.output.storage.write(kept)


def test_a_host_call_is_a_node_and_each_shape_is_traced_once(device):
    x, factor = holding([0, 0, 0]), holding(2, ChangeCount())
    first = Product(x, factor)
    middle = Positives(first.output)
    last = Product(middle.output, factor)
    function = Function([first, middle, last], [last.output], parameters_are_constant=True)
    for values, expected in ([1, -2, 3], [4, 12]), ([5, -1, -1], [20]), ([-1, 2, 1], [8, 4]):
        x.storage.write(values)
        function(device)
        assert contents(last.output) == expected
    assert first.traces == 1
    traces = last.traces
    factor.storage.view(())[...] = 3
    function(device)
    assert contents(last.output) == [18, 9] and last.traces == traces


def test_one_models_weights_do_not_concern_another():
    own, other = ChangeCount(), ChangeCount()
    holding(1, own)
    before = own.total
    holding(2, other).storage.view(())
    assert own.total == before and other.total > 0


def test_arguments_are_constants_of_the_program(device):
    total, traced = Storage(), []

    def trace(tracer, amount):
        traced.append(amount)
        tracer.update(total, primitives.map(lambda x: x + amount, tracer.read(total, ())))

    function = Function.of(trace)
    for amount in 1, 10, 1:
        function(device, amount)
    assert total.peek(()) == 12 and traced == [1, 10]


def test_a_failed_check_raises_its_error(device):
    x = holding([-1])

    def trace(tracer):
        tracer.checks.append(Check(tracer.get(x), x.storage, lambda position: InputError(f"at {position}")))

    (function := Function.of(trace))(device)
    x.storage.write([7])
    with pytest.raises(InputError, match="at 7"):
        function(device)


def test_lazy_contents_follow_from_the_sources_when_they_are_read(device):
    value, source, target = Value((2,)), holding([1, 2]), Variable((2,))
    Lazy([primitives.map(lambda x: -x, value.whole())], {value: source.storage}, lambda: device).promise(
        [target.storage]
    )
    source.storage.write([3, 4])
    assert contents(target) == [-3, -4]
