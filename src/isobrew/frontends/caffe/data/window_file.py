"""R-CNN's window file.

For each image: `# index`, its path, its channels, height and width, the number of windows, and for each window
`label overlap x1 y1 x2 y2`. Only a path needs a line of its own, and only if it holds spaces.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from isobrew.errors import InputError

from .lists import read_lines

T = TypeVar("T")
PATH = r".+?(?=(\s+\d+){3}(\s|$)|$)"  # up to the three sizes, or else the end of the line


class Window(NamedTuple):
    image: str
    line: int
    label: int
    overlap: float
    box: tuple[int, ...]  # x1, y1, x2, y2: both corners are inside


class _Words:
    def __init__(self, path: str) -> None:
        self._path, self._lines = path, iter(read_lines(path))
        self.line, self._rest = 0, ""

    def remain(self) -> bool:
        if not self._rest:
            self.line, self._rest = next(self._lines, (self.line, ""))
        return bool(self._rest)

    def take(self, convert: Callable[[str], T], what: str, pattern: str = r"\S+") -> T:
        match = re.match(pattern, self._rest) if self.remain() else None
        try:
            if match:
                value = convert(match[0])
                self._rest = self._rest[match.end() :].lstrip()
                return value
        except ValueError:
            pass
        found = f'"{self._rest}"' if self._rest else "the end of the file"
        raise InputError(f"{self._path}, line {self.line}: expected {what}, not {found}")


def read_windows(path: str, root_folder: str) -> Iterator[Window]:
    words = _Words(path)
    while words.remain():
        words.take(str, '"#" and the index of an image', "#")
        words.take(int, "the index of an image")
        image = root_folder + words.take(str, "the path of an image", PATH)
        for what in "channels", "height", "width":
            words.take(int, f"the image's {what}")
        for _ in range(words.take(int, "the number of windows")):
            label, overlap = words.take(int, "a window's label"), words.take(float, "a window's overlap")
            box = tuple(words.take(int, f"a window's {corner}") for corner in ("x1", "y1", "x2", "y2"))
            yield Window(image, words.line, label, overlap, box)
