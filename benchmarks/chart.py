"""Draws docs/speed.svg from the inference tables in docs/speed.md."""

import html
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
PANELS = {
    "Speed over the fastest peer": ("Two AMD cores, over the fastest peer", "#2a6fb0"),
    "float32 over PyTorch float32": ("H200, over PyTorch float32", "#3a8f5c"),
    "block16 over PyTorch TF32": ("H200, block16 over PyTorch TF32", "#b06a2a"),
}
PANEL, LABEL, UNIT, ROW, TOP = 365, 145, 42, 24, 40  # pixels; UNIT is a speed of 1x


def speeds(column: str) -> list[tuple[str, float]]:
    """The rows of the page's first table that has the column."""
    table = next(block for block in PAGE.read_text("utf-8").split("\n\n") if f"| {column} |" in block)
    headings, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    cells = ((row[1], row[headings.index(column)]) for row in rows)
    return [(name, float(cell[:-1])) for name, cell in cells if re.fullmatch(r"[\d.]+x", cell)]


def main() -> None:
    parts, height = [], 0
    for panel, (column, (title, colour)) in enumerate(PANELS.items()):
        left, rows = panel * PANEL + LABEL, speeds(column)
        bottom = TOP + ROW * len(rows)
        parts.append(f'<text x="{left - LABEL + 12}" y="24" font-weight="bold">{title}</text>')
        for row, (name, speed) in enumerate(rows):
            y, width = TOP + ROW * row, round(UNIT * speed)
            parts += [
                f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{html.escape(name)}</text>',
                f'<rect x="{left}" y="{y}" width="{width}" height="{ROW - 6}" fill="{colour}"/>',
                f'<text x="{left + max(width, UNIT) + 6}" y="{y + 14}">{speed:.2f}x</text>',
            ]
        parts += [
            f'<path d="M{left + UNIT} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3 3"/>',
            f'<text x="{left + UNIT}" y="{bottom + 14}" text-anchor="middle">peer</text>',
            f'<text x="{left - 8}" y="{bottom + 14}" text-anchor="end" fill="#666">net, batch</text>',
        ]
        height = max(height, bottom + 26)
    size = f'width="{PANEL * len(PANELS)}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    PAGE.with_suffix(".svg").write_text("\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"]), "utf-8")


if __name__ == "__main__":
    main()
