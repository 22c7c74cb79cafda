"""Net and solver definitions (prototxt), as text and as messages."""

import io
import os
from dataclasses import dataclass

from isobrew.errors import ModelError
from isobrew.files import StrPath, read_bytes
from isobrew.identify import Kind, identify, wrong_kind
from isobrew.limits import MAX_TEXT_BYTES, within

from . import prototxt
from .schema import Message, pb
from .upgrade import upgrade_solver


@dataclass(frozen=True)
class Definition:
    """An upgraded NetParameter, with the line of `path` on which each of its layers starts, if known."""

    net: Message
    path: str
    lines: tuple[int | None, ...]
    fork: str = ""  # the name of the one that it was written for, if known

    def where(self, index: int) -> str:
        """The start of an error message about a layer, such as `deploy.prototxt:12: layer "conv1"`."""
        return f'{position(self.path, self.lines[index])}: layer "{self.net.layer[index].name}"'


def parse_as_written(text: str, name: str) -> Message:
    """A NetParameter that is not upgraded yet."""
    return _parse(text, pb.NetParameter(), name, Kind.NET)


def read_solver(path: StrPath) -> Message:
    """An upgraded SolverParameter."""
    name = os.fspath(path)
    solver = _parse(read_text(path, Kind.SOLVER), pb.SolverParameter(), name, Kind.SOLVER)
    upgrade_solver(solver, name)
    return solver


def read_text(path: StrPath, expected: Kind) -> str:
    return decode_text(read_bytes(path), os.fspath(path), expected)


def decode_text(content: bytes, name: str, expected: Kind) -> str:
    if b"\0" in content and not identify(content).is_prototxt:  # spare a big weights file the text parser
        raise wrong_kind(name, identify(content), expected)
    within(len(content), MAX_TEXT_BYTES, f"{name}: the size of the text in bytes")
    # Caffe never decodes comments, so they may hold any bytes. Anywhere else such bytes are a parse error.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="backslashreplace").read()


def _parse(text: str, message: Message, name: str, expected: Kind) -> Message:
    if not text.strip():
        raise wrong_kind(name, Kind.EMPTY, expected)
    try:
        prototxt.parse(text, message, name)
    except ModelError:
        found = identify(text.encode())
        # A file of the right kind can have a stray field of the other, but would have got further than this.
        started = {field.name for field, _ in message.ListFields()} - {"name"}
        if found in (expected, Kind.TEXT) or (found.is_prototxt and started):
            raise
        raise wrong_kind(name, found, expected) from None
    return message


def position(path: str, line: int | None) -> str:
    return path if line is None else f"{path}:{line}"
