"""SSD's label map, in place of a file with a name on each line."""

import os

from isobrew.errors import Error
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.label_map import parse_label_map

from .labels import Labels


class MappedLabels(Labels):
    def __init__(self, path: StrPath) -> None:
        super().__init__(path)
        items = parse_label_map(self._lines, os.fspath(path))
        # Of several names for one label, the first.
        self._by_label = {item.label: item.display_name or item.name for item in reversed(items)}
        self._count = max(self._by_label, default=-1) + 1

    def of(self, classes: int) -> list[str] | None:
        return [self._by_label.get(label, "") for label in range(classes)] if classes == self._count else None

    def mismatch(self, classes: dict[str, int], advice: str = "") -> Error:
        found = " and ".join(f'"{name}" has {count}' for name, count in classes.items())
        return Error(f"{self._path} maps the labels of {self._count} classes, counted from 0, but {found}")
