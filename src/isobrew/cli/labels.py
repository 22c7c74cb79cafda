"""Files that name a net's classes, one to a line."""

from isobrew.errors import Error
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.text_files import read_text_lines


class Labels:
    def __init__(self, path: StrPath) -> None:
        self._path, self._lines = path, [line.strip() for line in read_text_lines(path)]
        while self._lines and not self._lines[-1]:
            self._lines.pop()
        if not self._lines:
            raise Error(f"{path}: this file has no labels")
        self._names = [line for line in self._lines if line]

    def of(self, classes: int) -> list[str] | None:
        """A name for each class. Only the count can tell if a blank line is a class without a name, or spacing."""
        return next((names for names in (self._lines, self._names) if len(names) == classes), None)

    def mismatch(self, classes: dict[str, int], advice: str = "") -> Error:
        """`classes` has the count of each output."""
        blanks = len(self._lines) - len(self._names)
        given = f"{len(self._names)} labels" + (f" and {blanks} blank line(s) before the last" if blanks else "")
        found = " and ".join(f'"{name}" has {count} classes' for name, count in classes.items())
        return Error(f"{self._path} gives {given}, but {found}{advice}")
