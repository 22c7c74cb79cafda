"""A comparison as one HTML page that needs nothing else: no script, no font, no picture."""

import html
import math
from collections.abc import Iterator
from pathlib import PurePath

from .findings import HEADINGS, Comparison, Row, number

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 960, 380, 70, 16, 16, 44
LOWEST, HIGHEST = -9, 1  # powers of ten; an error of 0 lies one step below them, and NaN one above
SHOWN = 3  # findings above the plot; the rest are folded away
SERIES = {"total": "Total error", "own": "Own error", "variation": "Change between runs"}
OWN_ERROR = """A layer's own error is what remains when it runs again in float64 from the same
bottoms, so rounding stays under the dashed tolerance and a wrong layer stands out."""
OWN_COST = """A rounded layer's own error is against float32 from the same bottoms, and the dashed
line is the tolerance for it. The other layers have no error of their own."""
STYLE = """
:root { color-scheme: light dark; --total: #2f7ed8; --own: #d9820b; --variation: #9b59d0; --fault: #e0393e; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.4em; } h2 { font-size: 1.1em; margin-top: 1.6em; }
h1, p, li, .name { overflow-wrap: anywhere; }
li { margin: .4em 0; } li::marker, .fault { color: var(--fault); } .fault { font-weight: 600; }
.total { color: var(--total); } .own { color: var(--own); } .variation { color: var(--variation); }
.unseen { color: gray; } .legend span { margin-right: 1.5em; white-space: nowrap; }
svg { width: 100%; } text { fill: currentColor; font-size: 13px; }
line { stroke: #8884; } line.limit { stroke: gray; stroke-dasharray: 6 4; } line.fault { stroke: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.5; } circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: .15em .6em; border-bottom: 1px solid #8883; }
.name { min-width: 8em; }
th { position: sticky; top: 0; background: Canvas; } tr:target { background: #8883; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
"""


def page(comparison: Comparison) -> str:
    rows = list(comparison.rows.values())
    depths = {value: depth for depth, value in enumerate(comparison.rows)}
    series = {key: label for key, label in SERIES.items() if any(getattr(row, key) is not None for row in rows)}
    title = html.escape(f"{PurePath(comparison.model).name} against {comparison.against}")
    findings = [
        f'<li>{html.escape(finding.text)} (<a href="#row{depth}">depth {depth}</a>)</li>'
        for finding, depth in ((each, depths[comparison.place(each)]) for each in comparison.findings)
    ]
    rest = findings[SHOWN:]
    legend = (f'<span class="{key}">&#9679; {label}</span>' for key, label in series.items())
    headings = "".join(f'<th class="number">{label}</th>' for label in series.values())
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{title}</title><style>{STYLE}</style>",
            f"<h1>{title}</h1>",
            *(f"<p>{html.escape(line)}</p>" for line in comparison.conclusions),
            "<ul>",
            *findings[:SHOWN],
            "</ul>",
            *[f"<details><summary>{len(rest)} more</summary><ul>", *rest, "</ul></details>"] * bool(rest),
            '<h2>Error by depth</h2><p class="legend">',
            *legend,
            "</p>",
            *_plot(rows, list(series), comparison.tolerance),
            "<p>An error is a blob's largest difference as a part of its largest magnitude. The total includes what",
            f"came from earlier layers. {OWN_COST if comparison.cost else OWN_ERROR}</p>",
            f'<h2>Layers</h2><table><tr><th class="number">Depth<th>Layer<th>Type<th>Blob{headings}<th>Verdict',
            *(_table_row(depth, row, list(series)) for depth, row in enumerate(rows)),
            "</table></html>\n",
        ]
    )


def _table_row(depth: int, row: Row, series: list[str]) -> str:
    style = "fault" if row.verdict in HEADINGS else row.verdict
    layer, kind, blob = map(html.escape, (row.layer, row.type, row.blob))
    names = f'<td class="name">{layer}<td>{kind}<td class="name">{blob}'
    errors = "".join(f'<td class="number">{number(getattr(row, key))}' for key in series)
    return f'<tr id="row{depth}" class="{style}"><td class="number">{depth}{names}{errors}<td>{row.verdict}'


def _height(power: float) -> float:
    return round(TOP + (HEIGHT - TOP - BOTTOM) * (HIGHEST + 1 - power) / (HIGHEST - LOWEST + 2), 1)


def _y(error: float) -> float:
    if error in (0, math.inf):
        return _height(HIGHEST + 1 if error else LOWEST - 1)
    return _height(min(max(math.log10(error), LOWEST), HIGHEST))


def _plot(rows: list[Row], series: list[str], tolerance: float) -> Iterator[str]:
    def x(depth: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (depth + 0.5) / len(rows), 1)

    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Error by depth">'
    labels = {power: f"1e{power}" for power in range(LOWEST, 0)} | {LOWEST - 1: "0", 0: "1", 1: "10", 2: "NaN, inf"}
    for power, label in labels.items():
        yield f'<line x1="{LEFT}" x2="{WIDTH - RIGHT}" y1="{_height(power)}" y2="{_height(power)}"/>'
        yield f'<text x="{LEFT - 8}" y="{_height(power) + 4}" text-anchor="end">{label}</text>'
    for depth in range(0, len(rows), math.ceil(len(rows) / 16)):
        yield f'<text x="{x(depth)}" y="{HEIGHT - BOTTOM + 20}" text-anchor="middle">{depth}</text>'
    yield f'<text x="{(LEFT + WIDTH) / 2}" y="{HEIGHT - 4}" text-anchor="middle">depth</text>'
    yield f'<line class="limit" x1="{LEFT}" x2="{WIDTH - RIGHT}" y1="{_y(tolerance)}" y2="{_y(tolerance)}"/>'
    for depth in (depth for depth, row in enumerate(rows) if row.verdict in HEADINGS):
        yield f'<line class="fault" x1="{x(depth)}" x2="{x(depth)}" y1="{TOP}" y2="{HEIGHT - BOTTOM}"/>'
    for key in series:
        errors = {depth: error for depth, row in enumerate(rows) if (error := getattr(row, key)) is not None}
        radius = 3.5 if key == "total" else 2.5
        yield f'<g class="{key}">'
        if key == "total":
            points = " ".join(f"{x(depth)},{_y(error)}" for depth, error in errors.items())
            yield f'<polyline points="{points}"/>'
        for depth, error in errors.items():
            tip = html.escape(f"{rows[depth].layer}: {number(error)}")
            dot = f'<circle cx="{x(depth)}" cy="{_y(error)}" r="{radius}"><title>{tip}</title></circle>'
            yield f'<a href="#row{depth}" class="{key}">{dot}</a>'
        yield "</g>"
    yield "</svg>"
