"""A net's outputs as lines of text, and as files."""

import itertools
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from isobrew.errors import Error
from isobrew.files import atomic_write
from isobrew.ir.types import Array

from .labels import Labels

MAX_LISTED = 10  # an output of up to this many numbers is printed whole


def printable(text: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass
class Report:
    makers: dict[str, str]  # the type of the layer that writes each blob last
    box_classes: dict[str, int]  # for each blob of boxes, the number of classes
    labels: Labels | None
    top: int
    confidence: float

    def lines(self, outputs: dict[str, Array], picture_size: tuple[int, int] | None) -> Iterator[str]:
        scores = {name: y.shape[1] for name, y in outputs.items() if self._holds_scores(name, y, len(outputs) == 1)}
        counts = scores | {name: self.box_classes[name] for name in outputs if name in self.box_classes}
        if self.labels and counts and not any(map(self._names, counts.values())):
            advice = ", counting the background, whose line may be blank" if len(counts) > len(scores) else ""
            raise self.labels.mismatch(counts, advice)
        for name, y in outputs.items():
            if name in self.box_classes:
                yield from self._boxes(name, y.reshape(-1, 7), picture_size)
            elif name in scores:
                yield from self._classes(name, y.reshape(y.shape[:2]))
            else:
                yield _summary(name, y)

    def _names(self, classes: int) -> list[str] | None:
        names = self.labels.of(classes) if self.labels else None
        return names and [" ".join(name.split()) for name in names]

    def _holds_scores(self, name: str, y: Array, is_alone: bool) -> bool:
        """Beside other outputs, a row of numbers may as well be a box or an embedding, unless it is a softmax's."""
        is_rows = y.ndim > 1 and y.size > 0 and y.shape[1] > 1 and math.prod(y.shape[2:]) == 1
        return (
            y.dtype.kind == "f"
            and is_rows
            and (is_alone or self.makers[name].endswith("Softmax") or self._names(y.shape[1]) is not None)
        )

    def _classes(self, name: str, rows: Array) -> Iterator[str]:
        names, digits = self._names(rows.shape[1]), len(str(rows.shape[1] - 1))
        for position, row in enumerate(rows):
            yield f"{name}[{position}]:" if len(rows) > 1 else f"{name}:"
            for index in np.argsort(-row, kind="stable")[: self.top]:
                yield f"  {row[index]:7.4f}  {index:{digits}}  {names[index] if names else ''}".rstrip()

    def _boxes(self, name: str, rows: Array, picture_size: tuple[int, int] | None) -> Iterator[str]:
        """A row is the picture's number, the class (-1 for no box), the score, and the corners from 0 to 1."""
        found = sorted(
            (row for row in rows.tolist() if row[1] >= 0 and row[2] >= self.confidence), key=lambda r: (r[0], -r[2])
        )
        yield f"{name}: {len(found)} box(es) with a confidence of {self.confidence:g} or more"
        names = self._names(self.box_classes[name])
        for picture, kind, score, *corners in found:
            if picture_size:
                box = " ".join(f"{c * extent:z.0f}" for c, extent in zip(corners, picture_size * 2, strict=True))
            else:
                box = " ".join(f"{c:.4f}" for c in corners) + f" in picture {picture:.0f}"
            label = f"  {names[int(kind)]}".rstrip() if names else ""
            yield f"  {score:7.4f}  {kind:.0f}{label}  at {box}"


def _summary(name: str, y: Array) -> str:
    text = ("{:.6g}" if y.dtype.kind == "f" else "{}").format
    if y.size <= MAX_LISTED:
        return f"{name}: shape {y.shape}, values {' '.join(map(text, y.ravel().tolist())) or 'none'}"
    with np.errstate(all="ignore"):
        low, mean, high = y.min().item(), y.mean(dtype=np.float64), y.max().item()
    return f"{name}: shape {y.shape}, min {text(low)}, mean {mean:.6g}, max {text(high)}"


def destinations(files: Sequence[Path], folder: Path, overwrite: bool) -> list[Path]:
    """An .npz for each file, named after it. None is an input, and no two are one file, even where case is ignored."""
    taken, chosen = {os.path.realpath(file).casefold() for file in files}, []
    for file in files:
        names = itertools.chain([file.stem], (f"{file.stem}-{number}" for number in itertools.count(2)))
        path = next(p for name in names if os.path.realpath(p := folder / f"{name}.npz").casefold() not in taken)
        if path.exists() and not overwrite:
            raise Error(f"{path} exists already: save to another folder, or add --overwrite")
        taken.add(os.path.realpath(path).casefold())
        chosen.append(path)
    return chosen


def save(path: Path, outputs: dict[str, Array]) -> None:
    """As np.savez would, but a blob may be named "file"."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
