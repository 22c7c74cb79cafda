"""Holds another runtime's blobs against isobrew's, and its runs against each other."""

import bisect
from collections.abc import Iterator

from isobrew.ir.types import Array

from .findings import Comparison, Finding, Row, number
from .flow import Activation, Arrays, Flow, Inputs
from .judge import Judge
from .measure import fitted, gap, has_nan, same
from .runtimes import Runtime


def compare(
    ours: Flow, unrounded: Flow, precise: Flow, inputs: Inputs, runtime: Runtime, runs: int, tolerance: float
) -> Comparison:
    """`unrounded` is the same net in float32, which is `ours` unless that is in block16. `precise` is in float64."""
    ours.net.require_tensors(ours.net.variables, "a comparison")
    expected = ours.run(inputs)
    precise.feed(inputs)
    given = {value: expected[value] for value in ours.inputs}
    rows = {v: Row(ours.maker(v).name, ours.maker(v).type, v.blob) for v in ours.values}
    comparison = Comparison(ours.net.path, runtime.name, tolerance, rows, runs)
    judge = Judge(unrounded, precise, given, comparison, None if unrounded is ours else ours)
    in_float32 = {} if unrounded is ours else unrounded.run(inputs)

    def total(value: Activation, array: Array, own: Array) -> float:
        return gap(ours.maker(value), *((own, array) if runtime.is_yardstick else (array, own)))

    def fit(arrays: Arrays) -> Arrays:
        return {value: fitted(array, expected[value].shape) for value, array in sorted(arrays.items())}

    def examine(theirs: Arrays) -> None:
        for value, array in theirs.items():
            row = rows[value]
            row.total = max(row.total or 0, total(value, array, expected[value]))
            if in_float32 and not runtime.keeps_bits:
                error = total(value, array, in_float32[value])
                comparison.total_in_float32 = max(comparison.total_in_float32 or 0, error)
            if row.verdict in ("unseen", "same"):
                row.verdict = "same" if same(array, expected[value]) else "rounding"
        if runtime.keeps_bits:
            _hold_to_bits(ours, comparison, expected, theirs)
        if not runtime.keeps_bits or (any(map(has_nan, theirs.values())) and not comparison.findings):
            judge.examine(expected if runtime.is_yardstick else theirs)

    first, first_fused = fit(given | runtime.run()), fit(runtime.run_fused(ours.outputs))
    examine(first)
    varying: Arrays = {}
    for _ in range(runs - 1):
        again = fit(given | runtime.run())
        if _note_variation(ours, comparison, first, again):
            examine(again)
        fused = fit(runtime.run_fused(ours.outputs))
        varying |= {value: array for value, array in fused.items() if not same(array, first_fused[value])}
    if not comparison.findings:
        for value, array in varying.items():
            rows[value].variation = error = gap(ours.maker(value), array, first_fused[value])
            detail = f'"{value.blob}" changes by {number(error)} of its scale, but only when the net runs fused'
            comparison.add(Finding("varies", ours.behind([value], given)[0], value, detail, given | {value: array}))
    if not comparison.findings:
        _examine_fusion(judge, runtime, first, first_fused)
    _mark_inherited(ours, comparison, 0 if runtime.keeps_bits else tolerance)
    return comparison


def _mark_inherited(flow: Flow, comparison: Comparison, limit: float) -> None:
    """An error downstream of a fault is no mere rounding, though the layer that shows it is sound."""
    downstream = {finding.value for finding in comparison.findings}
    for value, row in comparison.rows.items():
        if not downstream.isdisjoint(flow.reads[value.step]):
            downstream.add(value)
            if row.verdict == "rounding" and ((row.total or 0) > limit or row.own is None):
                row.verdict = "inherited"


def _origins(flow: Flow, one: Arrays, other: Arrays) -> Iterator[tuple[Activation, bool]]:
    """Each value whose bits differ between two runs, and whether they do so from the same bottoms."""
    shared = one.keys() & other.keys()
    differing = {value for value in shared if not same(one[value], other[value])}
    return ((value, differing.isdisjoint(flow.behind([value], shared)[1])) for value in sorted(differing))


def _hold_to_bits(flow: Flow, comparison: Comparison, expected: Arrays, theirs: Arrays) -> None:
    for value, is_origin in _origins(flow, expected, theirs):
        row = comparison.rows[value]
        if is_origin:
            row.own = row.total
            detail = f'"{value.blob}" is off by {number(row.total)} of its scale, where every bit should agree'
            comparison.add(Finding("bits", [flow.maker(value)], value, detail, theirs))


def _note_variation(flow: Flow, comparison: Comparison, first: Arrays, again: Arrays) -> bool:
    for row in (comparison.rows[value] for value in first.keys() & again.keys()):
        row.variation = row.variation or 0.0
    changes = list(_origins(flow, first, again))
    for value, is_origin in changes:
        row, error = comparison.rows[value], gap(flow.maker(value), again[value], first[value])
        row.variation = max(row.variation or 0, error)
        if is_origin:
            steps = flow.behind([value], first.keys() & again.keys())[0]
            detail = f'"{value.blob}" changes by {number(error)} of its scale from the same bottoms'
            summing = [step for step in steps if not step.traits.is_pointwise]
            if len(steps) > len(summing) == 1:
                steps, detail = summing, f"{detail}, and the layers fused with it have no sum to reorder"
            if flow.reads[value.step]:
                comparison.add(Finding("varies", steps, value, detail, again))
            else:
                comparison.add(
                    Finding("input", steps, value, f'the runs had different values in "{value.blob}"', again)
                )
    return bool(changes)


def _examine_fusion(judge: Judge, runtime: Runtime, theirs: Arrays, fused: Arrays) -> None:
    """Asking for every blob keeps a runtime from fusing layers, which is where it may go wrong."""
    flow, comparison = judge.ours, judge.comparison

    def error(value: Activation, array: Array) -> float:
        return gap(flow.maker(value), fitted(array, theirs[value].shape), theirs[value])

    limit = 0 if runtime.keeps_bits else comparison.tolerance
    suspects = {value: array for value, array in fused.items() if error(value, array) > limit}
    if not suspects:
        return
    steps = judge.precise.behind(suspects, judge.inputs)[0]
    allowed = dict.fromkeys(suspects, 0.0) if runtime.keeps_bits else judge.allowances(steps, judge.inputs)

    def is_wrong(value: Activation) -> bool:
        """Asked for alone, it is the last of a run that is fused up to there."""
        if value not in suspects:
            suspects.update(runtime.run_fused([value]))
        return error(value, suspects[value]) > allowed[value]

    if not (value := next(filter(is_wrong, list(suspects)), None)):
        return
    earlier = [each for each in allowed if each in theirs and each < value]
    value = [*earlier, value][bisect.bisect(earlier, False, key=is_wrong)]
    while source := next((v for v in flow.behind([value], theirs)[1] if v in allowed and is_wrong(v)), None):
        value = source
    detail = (
        f'"{value.blob}" is right when every blob is asked for, and else off by {number(error(value, suspects[value]))}'
    )
    comparison.add(Finding("fusion", flow.behind([value], theirs)[0], value, detail, judge.inputs | theirs))
