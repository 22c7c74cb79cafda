"""The result of a comparison."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from isobrew.frontends.graph import Step

from .flow import Activation, Arrays
from .measure import Agreement

MAX_NAMED = 6
HEADINGS = {
    "wrong": "Wrong",
    "nan": "NaN begins",
    "shape": "Another shape",
    "input": "Another input",
    "bits": "Other bits",
    "varies": "Varies between runs",
    "fusion": "Wrong when fused",
    "coarse": "Rounded coarsely",
}


@dataclass
class Row:
    """One value. `verdict` is same, rounding, rounded, inherited, unseen, or the kind of a finding."""

    layer: str
    type: str
    blob: str
    verdict: str = "unseen"
    total: float | None = None  # against isobrew's whole run
    own: float | None = None  # against the layer run again in float64, from the other runtime's own bottoms
    variation: float | None = None  # between runs


class Finding(NamedTuple):
    kind: str
    steps: list[Step]  # the layer at fault, or those among which it is
    value: Activation  # where it shows
    detail: str
    arrays: Arrays  # holds what those layers read, and the other runtime's value

    @property
    def text(self) -> str:
        names = [f'"{step.name}" ({step.type})' for step in self.steps]
        if len(names) > MAX_NAMED:
            names[MAX_NAMED - 1 : -1] = [f"{len(names) - MAX_NAMED} more"]
        where = f"layer {names[0]}" if len(names) == 1 else f"one of the layers {', '.join(names)}"
        return f"{HEADINGS[self.kind]}: {where}: {self.detail}"


class Output(NamedTuple):
    blob: str
    error: float
    top_classes: Agreement | None
    detections: Agreement | None

    @property
    def text(self) -> str:
        text = f'Output "{self.blob}" is off by {number(self.error)} of its scale'
        for what, found in ("top classes", self.top_classes), ("detections", self.detections):
            text += f", and {found.same} of {found.of} {what} are the same" if found else ""
        return f"{text}."

    def as_json(self) -> dict[str, Any]:
        return {k: v._asdict() if isinstance(v, Agreement) else _finite(v) for k, v in self._asdict().items()}


@dataclass
class Cost:
    """Of block16, against float32."""

    layers: list[str] = field(default_factory=list)  # those that are rounded
    flops: int = 0
    rounded_flops: int = 0
    outputs: list[Output] = field(default_factory=list)

    @property
    def extent(self) -> str:
        if not self.layers:
            return "block16 rounds no layer"
        share = f", with {self.rounded_flops / self.flops:.1%} of the FLOPs" if self.rounded_flops else ""
        return f"block16 rounds {len(self.layers)} layer(s){share}"


@dataclass
class Comparison:
    model: str
    against: str
    tolerance: float
    rows: dict[Activation, Row]
    runs: int = 0
    findings: list[Finding] = field(default_factory=list)
    cost: Cost | None = None  # if it is block16 that isobrew's float32 is compared with
    total_in_float32: float | None = None  # the largest, if isobrew's side is in block16

    def add(self, finding: Finding) -> None:
        if not any((known.kind, known.steps) == (finding.kind, finding.steps) for known in self.findings):
            self.findings.append(finding)
            self.findings.sort(key=lambda each: each.value)
        for value, verdict in (self.place(finding), finding.kind), (finding.value, "inherited"):
            if self.rows[value].verdict not in HEADINGS:
                self.rows[value].verdict = verdict

    def place(self, finding: Finding) -> Activation:
        """The row that bears the verdict: the faulty layer's, which may be an unseen one before the fault shows."""
        step = finding.steps[-1].index
        return finding.value if finding.value.step == step else next(v for v in self.rows if v.step == step)

    @property
    def summary(self) -> str:
        seen = [row for row in self.rows.values() if row.total is not None]
        scope = f"{len(seen)} of {len(self.rows)} blobs compared" + f", in {self.runs} runs" * (self.runs > 1)
        if self.cost:
            return self._cost_summary(self.cost, seen)
        if self.findings:
            return f"{len(self.findings)} fault(s) found ({scope})."
        if all(row.verdict == "same" for row in seen):
            return f"The same bits ({scope})."
        worst = max(seen, key=lambda row: row.total or 0)
        text = f'No layer is at fault ({scope}). Rounding adds up to {number(worst.total)}, in "{worst.blob}".'
        if self.total_in_float32 is not None:
            text += f" That includes block16's: with isobrew in float32, it is {number(self.total_in_float32)}."
        return text

    @staticmethod
    def _cost_summary(cost: Cost, rows: list[Row]) -> str:
        if not cost.layers:
            return f"{cost.extent}."
        own, total = max(rows, key=lambda row: row.own or 0), max(rows, key=lambda row: row.total or 0)
        return (
            f'{cost.extent}. The largest own error is {number(own.own)}, in layer "{own.layer}",'
            f' and the largest total is {number(total.total)}, in "{total.blob}".'
        )

    @property
    def conclusions(self) -> list[str]:
        return [self.summary, *(output.text for output in (self.cost.outputs if self.cost else ()))]

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so that error is the string "inf"."""
        return {
            "format_version": 1,
            "model": self.model,
            "against": self.against,
            "tolerance": self.tolerance,
            "runs": self.runs,
            "findings": [
                {"kind": kind, "layers": [step.name for step in steps], "blob": value.blob, "detail": detail}
                for kind, steps, value, detail, _ in self.findings
            ],
            "rows": [{k: _finite(v) for k, v in vars(row).items()} for row in self.rows.values()],
            "block16": self.cost and vars(self.cost) | {"outputs": [each.as_json() for each in self.cost.outputs]},
            "total_in_float32": _finite(self.total_in_float32),
        }


def _finite(value: Any) -> Any:
    return "inf" if value == math.inf else value


def number(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}" if error else "0"
