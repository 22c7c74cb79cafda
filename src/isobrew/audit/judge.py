"""Tells a wrong layer from rounding, by running each layer again in float64 from the other runtime's own bottoms.

An error that a layer only passes on is then on both sides, and what is left is the layer's own.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from isobrew.frontends.graph import Step
from isobrew.ir.types import Array

from . import faults
from .findings import Comparison, Finding, number
from .flow import Activation, Arrays, Flow
from .measure import fitted, gap, has_nan

NOISE = 2.0**-10  # of the tolerance: float32's rounding, for the default one
NOISE_MARGIN = 256  # long sums and Winograd's method round that much worse than one operation
FLOAT32_MARGIN = 4
MAX_OMISSIONS = 8  # in a longer stretch of unseen layers, trying to leave out each takes too long

Change = Callable[[Step, list[Array], Array], Array]


def rerun(flow: Flow, steps: Sequence[Step], given: Arrays, change: Change | None = None) -> Arrays:
    """What the layers write, from what is given where it is. `change` alters each top."""
    found: Arrays = {}
    for step in (step for step in steps if not step.is_input):
        bottoms = [given[value] if value in given else found[value] for value in flow.reads[step.index]]
        tops = flow.apply(step, bottoms)
        with np.errstate(all="ignore"):
            tops = [change(step, bottoms, top) for top in tops] if change else tops
        found.update(zip(flow.writes[step.index], tops, strict=True))
    return found


class Judge:
    def __init__(self, ours: Flow, precise: Flow, inputs: Arrays, comparison: Comparison, rounded: Flow | None) -> None:
        """`ours` rounds no blocks, whose error would excuse small faults. `rounded` does, if that was asked for."""
        self.rounded = rounded
        self.ours, self.precise, self.inputs, self.comparison = ours, precise, inputs, comparison

    def examine(self, theirs: Arrays) -> None:
        """Adds each layer's own error in one run, and the findings."""
        flow, known = self.precise, self.inputs | theirs
        state: Arrays = {}  # theirs where there is one, and else what follows from theirs
        spoilt: set[Activation] = set()  # runtimes may differ in what they make of a NaN, and cannot be followed there
        for step in flow.steps:
            is_input = step.is_input
            written = {v: self.inputs[v] for v in flow.writes[step.index]} if is_input else rerun(flow, [step], state)
            for value, expected in written.items():
                state[value] = expected
                if value not in theirs:
                    continue
                got, row = fitted(theirs[value], expected.shape), self.comparison.rows[value]
                steps, sources = flow.behind([value], known)
                if got.shape == expected.shape:
                    state[value] = got
                fits = got.shape == expected.shape or step.type == "DetectionOutput"
                if has_nan(got) or not fits:
                    spoilt.add(value)
                given = {source: state[source] for source in sources}
                is_finite = all(np.isfinite(array).all() for array in given.values())
                if not spoilt.isdisjoint(sources) or not (is_finite or value in spoilt):
                    continue
                row.own = max(row.own or 0, error := gap(step, got, expected))
                case = state | {value: got}
                if not fits:
                    detail = f'"{value.blob}" has shape {got.shape}, not {expected.shape}'
                    self.comparison.add(Finding("shape", steps, value, detail, case))
                elif has_nan(got):
                    self.comparison.add(self._nan(steps, given, value, case))
                elif is_input and error > self.comparison.tolerance:
                    detail = f'"{value.blob}" is off by {number(error)} from the input that isobrew got'
                    self.comparison.add(Finding("input", steps, value, detail, case))
                elif error > self.comparison.tolerance and error > (allowed := self.allowances(steps, given)[value]):
                    rounded = self._in_blocks(steps, given, value)
                    if rounded is None or gap(step, got, rounded) > self.comparison.tolerance:
                        self.comparison.add(self._wrong(steps, given, value, case, error, allowed))

    def _in_blocks(self, steps: Sequence[Step], given: Arrays, value: Activation) -> Array | None:
        flow = self.rounded
        return rerun(flow, [flow.net.steps[step.index] for step in steps], given)[value] if flow else None

    def allowances(self, steps: Sequence[Step], given: Arrays) -> dict[Activation, float]:
        """The error that rounding can explain. It exceeds the tolerance where layers magnify small changes."""
        tolerance, rng = self.comparison.tolerance, np.random.default_rng(0)

        def perturbed(array: Array) -> Array:
            if array.dtype.kind != "f":
                return array
            noise = rng.uniform(-1, 1, array.shape) * (NOISE * tolerance)
            return np.asarray(array * (1 + noise * (array != np.round(array))))  # a whole number may be an index

        exact = rerun(self.precise, steps, given)
        noisy = rerun(
            self.precise, steps, {v: perturbed(x) for v, x in given.items()}, lambda _, __, top: perturbed(top)
        )
        single = rerun(self.ours, [self.ours.net.steps[step.index] for step in steps], given)

        def allowance(value: Activation) -> float:
            moved = (gap(self.ours.maker(value), run[value], exact[value]) for run in (noisy, single))
            return max(tolerance, NOISE_MARGIN * next(moved), FLOAT32_MARGIN * next(moved))

        return {value: allowance(value) for value in exact}

    def _under_faults(self, steps: list[Step], given: Arrays, value: Activation) -> Iterator[tuple[str, Step, Array]]:
        """For each known fault: its cause, the first layer that it spoils, and what the value then is."""
        omissions = map(faults.omission, steps if len(steps) <= MAX_OMISSIONS else ())
        for fault in (fault for fault in (*faults.KNOWN, *omissions) if any(map(fault.concerns, steps))):
            harm: dict[Step, float] = {}

            def change(
                step: Step,
                bottoms: list[Array],
                top: Array,
                fault: faults.Fault = fault,
                harm: dict[Step, float] = harm,
            ) -> Array:
                if not fault.concerns(step):
                    return top
                mistaken = fault.mistake(self.precise, step, bottoms, top)
                harm[step] = min(gap(step, mistaken, top), self.comparison.tolerance)
                return mistaken

            result = rerun(self.precise, steps, given, change)[value]
            if harm:
                yield fault.cause, max(harm, key=harm.__getitem__), result

    def _wrong(
        self, steps: list[Step], given: Arrays, value: Activation, case: Arrays, error: float, allowed: float
    ) -> Finding:
        detail = f'"{value.blob}" is off by {number(error)} of its scale, where rounding explains {number(allowed)}'
        for cause, culprit, result in self._under_faults(steps, given, value):
            if gap(steps[-1], case[value], result) <= min(allowed, error / 2):
                return Finding("wrong", [culprit], value, f"{cause}; {detail}", case)
        return Finding("wrong", steps, value, detail, case)

    def _nan(self, steps: list[Step], given: Arrays, value: Activation, case: Arrays) -> Finding:
        got = case[value]
        detail = f'{np.isnan(got).sum()} of the {got.size} numbers in "{value.blob}" are NaN'
        if steps[-1].is_input:
            return Finding("nan", steps, value, detail, case)
        single = rerun(self.ours, [self.ours.net.steps[step.index] for step in steps], given)
        if has_nan(single[value]):
            origin = next(self.precise.maker(each) for each, array in single.items() if has_nan(array))
            with np.errstate(over="ignore"):
                endless = [
                    v
                    for v, array in case.items()
                    if v.step < origin.index and np.isinf(array.astype(self.ours.dtype(v))).any()
                ]
            overflow = f'; infinity begins in layer "{self.ours.maker(endless[0]).name}"' if endless else ""
            return Finding("nan", [origin], value, f"the model gives NaN here in isobrew too; {detail}{overflow}", case)
        if (rounded := self._in_blocks(steps, given, value)) is not None and has_nan(rounded):
            return Finding("nan", steps, value, f"block16 gives NaN here, and float32 does not; {detail}", case)
        for cause, culprit, result in self._under_faults(steps, given, value):
            if has_nan(result):
                return Finding("nan", [culprit], value, f"{cause}; {detail}", case)
        return Finding("nan", steps, value, detail, case)
