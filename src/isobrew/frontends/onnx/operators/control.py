"""If, Loop and Scan. The host decides, and calls their bodies as functions."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from isobrew.errors import error_context, require
from isobrew.frontends.onnx.host_operator import HostNodeCall, HostValue, host_operator, one_number
from isobrew.ir.types import Array
from isobrew.limits import require_memory
from isobrew.nn.shapes import axis_of, checked_shape


@host_operator("If", "then_branch else_branch", outputs=sys.maxsize)
def choose(call: HostNodeCall) -> list[HostValue]:
    return call.bodies["then_branch" if call.number(0, "cond") else "else_branch"]()


def _stacked(parts: Sequence[Array], position: int) -> Array:
    shapes = list(dict.fromkeys(part.shape for part in parts))
    require(len(shapes) == 1, f"scan output {position} must keep its shape, but has the shapes {shapes[:2]}")
    checked_shape((len(parts), *shapes[0]))
    require_memory(len(parts) * parts[0].nbytes)
    return np.stack(parts)


def _add_row(rows: list[list[Any]], row: list[Any]) -> None:
    rows.append(row)
    if len(rows).bit_count() == 1:  # stacking will need as much again, and so would the rows until the next check
        require_memory(len(rows) * sum(part.nbytes for part in row))


def _shapes(values: Sequence[HostValue]) -> list[tuple[int, ...] | None]:
    return [value.shape if isinstance(value, np.ndarray) else None for value in values]


@host_operator("Loop", "body", outputs=sys.maxsize)
def loop(call: HostNodeCall) -> list[HostValue]:
    """The body takes the iteration, the condition and the states. It gives the last two anew, and the scan outputs."""
    body, most, states = call.bodies["body"], call.number(0, "the trip count", sys.maxsize), list(call.values[2:])
    condition: Any = np.array(True) if call.optional(1) is None else call.values[1]
    rows: list[list[Any]] = []
    while len(rows) < most and one_number(condition, "the condition"):
        if len(rows) == 1 and body.sources(0) <= {1}:  # the condition has held once, and nothing can change it
            require(
                call.optional(0) is not None, "it never ends: it has no trip count, and its condition cannot change"
            )
            body.iterations.expect(most - 1)
        body.iterations.begin_one()
        with error_context(f"iteration {len(rows)}"):
            condition, *results = body(np.array(len(rows), np.int64), condition, *states)
        states = results[: len(states)]
        _add_row(rows, results[len(states) :])
    scans = range(len(call.node.outputs) - len(states))
    if not rows:
        return [*states, *(body.empty_output(1 + len(states) + k, [(), (), *_shapes(states)]) for k in scans)]
    return [*states, *(_stacked([row[k] for row in rows], k) for k in scans)]


def _listed(call: HostNodeCall, name: str, count: int) -> Sequence[int]:
    given: Sequence[int] = call[name] or [0] * count
    require(len(given) >= count, f"{name} has {len(given)} values, but needs {count}")
    require(name.endswith("axes") or set(given) <= {0, 1}, f"{name} must be 0 or 1")
    return given[:count]


def _scanned(call: HostNodeCall, states: Sequence[Any], inputs: Sequence[Array]) -> tuple[list[Any], list[Array]]:
    """The last states, and the scan outputs. These and the inputs run along their first axes."""
    body, lengths, first = call.bodies["body"], sorted({len(x) for x in inputs}), len(states)
    require(len(lengths) == 1, f"its scan inputs have the lengths {lengths}")
    rows: list[list[Any]] = []
    body.iterations.expect(lengths[0])
    for step in range(lengths[0]):
        body.iterations.begin_one()
        with error_context(f"iteration {step}"):
            results = body(*states, *(x[step, ...] for x in inputs))
        states = results[:first]
        _add_row(rows, results[first:])
    scans = range(len(call.node.outputs) - first)
    if not rows:
        shapes = [*_shapes(states), *(x.shape[1:] for x in inputs)]
        return list(states), [body.empty_output(first + k, shapes) for k in scans]
    return list(states), [_stacked([row[k] for row in rows], k) for k in scans]


@host_operator(
    "Scan",
    "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
    outputs=sys.maxsize,
)
def scan(call: HostNodeCall) -> list[Array]:
    if call.node.version == 8:
        return _batched_scan(call)
    count = call["num_scan_inputs"]
    axes, directions = (_listed(call, f"scan_input_{name}", count) for name in ("axes", "directions"))
    given = zip(call.values[-count:], axes, directions, strict=True)
    inputs = [np.moveaxis(x, axis_of(x.shape, axis), 0)[:: 1 - 2 * backward] for x, axis, backward in given]
    states, outputs = _scanned(call, call.values[:-count], inputs)
    axes, directions = (_listed(call, f"scan_output_{name}", len(outputs)) for name in ("axes", "directions"))
    found = zip(outputs, axes, directions, strict=True)
    return [*states, *(np.moveaxis(y[:: 1 - 2 * backward], 0, axis_of(y.shape, axis)) for y, axis, backward in found)]


def _batched_scan(call: HostNodeCall) -> list[Array]:
    """In opset 8 everything has a batch axis first. Scan outputs are zero beyond a sample's length."""
    count, (lengths, *given) = call["num_scan_inputs"], call.values
    inputs, directions = given[-count:], _listed(call, "directions", count)
    require(
        all(x.ndim > 1 and x.shape[:2] == inputs[0].shape[:2] for x in inputs)
        and all(x.shape[:1] == inputs[0].shape[:1] != (0,) for x in given),
        f"shapes {[x.shape for x in given]} must share a batch that is not empty, and the scan inputs a length",
    )
    batch, longest = inputs[0].shape[:2]
    call.bodies["body"].iterations.expect(batch)
    lengths = np.full(batch, longest) if lengths is None else lengths
    is_valid = lengths.shape == (batch,) and ((lengths >= 0) & (lengths <= longest)).all()
    require(is_valid, f"sequence_lens must be {batch} lengths from 0 to {longest}")
    samples = []
    for k, length in enumerate(lengths):
        rows = [x[k, :length][:: 1 - 2 * backward] for x, backward in zip(inputs, directions, strict=True)]
        states, outputs = _scanned(call, [x[k, ...] for x in given[:-count]], rows)
        samples.append([*states, *(np.pad(y, [(0, longest - length), *[(0, 0)] * (y.ndim - 1)]) for y in outputs)])
    return [_stacked(parts, k) for k, parts in enumerate(zip(*samples, strict=True))]
