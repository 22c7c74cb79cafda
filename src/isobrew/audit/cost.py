"""What block16 costs on one model: each layer's error against float32, and what becomes of the outputs."""

import numpy as np

from isobrew.frontends.graph import Step
from isobrew.ir.types import Array

from . import traits
from .findings import Comparison, Cost, Finding, Output, Row, number
from .flow import Activation, Arrays, Flow, Inputs
from .measure import gap, has_nan, same, same_classes, same_detections


def measure_cost(unrounded: Flow, rounded: Flow, inputs: Inputs, tolerance: float) -> Comparison:
    """A layer that is not rounded gives float32's bits from the same bottoms, so it has no error of its own."""
    unrounded.net.require_tensors(unrounded.net.variables, "a comparison")
    expected, got, cost = unrounded.run(inputs), Arrays(), Cost()
    comparison = Comparison(rounded.net.path, rounded.net.arithmetic.name, tolerance, {}, runs=1, cost=cost)
    for step, written in rounded.walk(inputs):
        got |= written
        for value, array in written.items():
            verdict = "same" if same(array, expected[value]) else "inherited"
            comparison.rows[value] = Row(step.name, step.type, value.blob, verdict, gap(step, array, expected[value]))
        flops, share = traits.flops(step), traits.rounded_share(step)
        cost.flops += flops
        cost.rounded_flops += round(flops * (share or 0))
        if share == 0:
            continue
        bottoms = [got[value] for value in rounded.reads[step.index]]
        tops = dict(zip(written, unrounded.apply(unrounded.net.steps[step.index], bottoms), strict=True))
        if share or not all(same(written[value], top) for value, top in tops.items()):  # which shows it for a body
            cost.layers.append(step.name)
            for value, top in tops.items():
                _add_own_error(comparison, step, value, got, top, is_judged=not any(map(has_nan, bottoms)))
    for value in rounded.outputs:
        pair = got[value], expected[value]
        detections = same_detections(rounded.maker(value), *pair)
        classes = None if detections else same_classes(*pair, is_alone=len(rounded.outputs) == 1)
        cost.outputs.append(Output(value.blob, gap(rounded.maker(value), *pair), classes, detections))
    return comparison


def _add_own_error(
    comparison: Comparison, step: Step, value: Activation, got: Arrays, expected: Array, is_judged: bool
) -> None:
    row, array = comparison.rows[value], got[value]
    row.verdict, row.own = "rounded", gap(step, array, expected)
    if not is_judged or row.own <= comparison.tolerance:
        return
    if array.shape == expected.shape and (count := int((np.isnan(array) & ~np.isnan(expected)).sum())):
        detail = f'{count} of the {array.size} numbers in "{value.blob}" are NaN in block16, and not in float32'
        comparison.add(Finding("nan", [step], value, detail, got))
    else:
        detail = f'from the same bottoms, "{value.blob}" is off by {number(row.own)} of its scale'
        comparison.add(Finding("coarse", [step], value, detail, got))
