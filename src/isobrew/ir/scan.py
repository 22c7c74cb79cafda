"""A few nodes that repeat over the steps of a sequence, carrying states. They are traced once, whatever its length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import primitives
from .nodes import nodes_behind, values_read, values_written
from .tensor import INTEGERS, Node, Tensor, Value

StepFunction = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]


@dataclass(eq=False, kw_only=True)
class Scan(Node):
    """Runs `body` once for each position t along the sequences' first axis, in order.

    Each target is a state's history, whose entry 0 is `initial`. At step t the body reads the histories' entries t as
    `states` and the sequences' as `elements`, and its `results` become the histories' entries t + 1.
    """

    initial: tuple[Tensor, ...]
    sequences: tuple[Tensor, ...]
    states: tuple[Value, ...]
    elements: tuple[Value, ...]
    body: tuple[Node, ...]  # only what changes from step to step
    results: tuple[Tensor, ...]
    targets: tuple[Tensor, ...] = ()

    @property
    def count(self) -> int:
        return self.sequences[0].shape[0]

    def reads(self) -> list[Tensor]:
        own = {*self.states, *self.elements, *(value for node in self.body for value in values_written(node))}
        read = (*(tensor for node in self.body for tensor in node.reads()), *self.results)
        return [*self.initial, *self.sequences, *(tensor for tensor in read if tensor.value not in own)]


def dependents(nodes: Sequence[Node], values: Sequence[Value]) -> list[Node]:
    """Those of the nodes that read the values, directly or through each other."""
    reached, found = set(values), []
    for node in nodes:
        if not reached.isdisjoint(values_read(node)):
            reached.update(values_written(node))
            found.append(node)
    return found


def scan(step: StepFunction, initial: Sequence[Tensor], sequences: Sequence[Tensor]) -> list[Tensor]:
    """states = step(states, elements) along the sequences' first axis. Gives each state after every step.

    The step may use any other tensor too, but no other scan. What it computes from those alone is computed once.
    """
    count = sequences[0].shape[0]
    if count == 0:
        return [primitives.full((0, *state.shape), 0, state.dtype) for state in initial]
    if count == 1:
        after = step(initial, [sequence.at(0, 0) for sequence in sequences])
        return [state.broadcast((1, *state.shape)) for state in after]
    states = tuple(Value(state.shape, dtype=state.dtype) for state in initial)
    elements = tuple(Value(sequence.shape[1:], dtype=sequence.dtype) for sequence in sequences)
    results = tuple(step([state.whole() for state in states], [element.whole() for element in elements]))
    body = tuple(dependents(nodes_behind(results), states + elements))
    if [(t.shape, t.dtype) for t in results] != [(t.shape, t.dtype) for t in initial]:
        raise ValueError("a scan's states must keep their shapes and types")
    if any(isinstance(node, Scan) for node in body) or any(sequence.shape[0] != count for sequence in sequences):
        raise ValueError("a scan takes sequences of one length, and no other scan in its step")
    stored = tuple(primitives.copy(t) if t.value is INTEGERS or t.out_of_bounds_axes() else t for t in sequences)
    node = Scan(initial=tuple(initial), sequences=stored, states=states, elements=elements, body=body, results=results)
    node.targets = tuple(Value((count + 1, *state.shape), node, state.dtype).whole() for state in states)
    return [history.part(0, 1, count) for history in node.targets]
