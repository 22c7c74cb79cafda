"""gflags' ways to give flags from elsewhere: -flagfile, -fromenv and -tryfromenv."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

SOURCES = {"flagfile", "fromenv", "tryfromenv"}


class Argument(NamedTuple):
    text: str
    place: str | None = None  # a flag file and its line

    @property
    def name(self) -> str:
        """Empty unless it is a flag."""
        return self.text.lstrip("-").partition("=")[0] if self.text.startswith("-") else ""


def value_of(flag: Argument, remaining: Iterator[Argument]) -> str:
    """After `=` or, on the command line, the next argument."""
    if "=" in flag.text:
        return flag.text.partition("=")[2]
    if flag.place:
        raise click.UsageError(f"{flag.place}: write {flag.text}=VALUE")
    if (following := next(remaining, None)) is None:
        raise click.UsageError(f"{flag.text} needs a value")
    return following.text


def expand(arguments: Sequence[Argument], program: str, within: Sequence[str] = ()) -> list[Argument]:
    """Puts the flags where their source is named, so that later ones win. `within` are the sources being read."""
    result: list[Argument] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument.text == "--":
            return [*result, argument, *remaining]
        if argument.name not in SOURCES:
            result.append(argument)
            continue
        for item in filter(None, map(str.strip, value_of(argument, remaining).split(","))):
            is_file = argument.name == "flagfile"
            if (source := os.path.realpath(item) if is_file else f"FLAGS_{item}") in within:
                raise click.UsageError(f"{source} includes itself")
            if is_file:
                result += expand(_read_file(item, program), program, [*within, source])
            elif source in os.environ:
                result += expand([Argument(f"--{item}={os.environ[source]}")], program, [*within, source])
            elif argument.name == "fromenv":
                raise click.UsageError(f"{source} not found in environment")
    return result


def _read_file(path: str, program: str) -> list[Argument]:
    """A flag to a line. Other lines hold patterns, and keep the flags below them for the programs that match."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [line.strip() for line in file]
    except OSError as error:
        raise click.UsageError(f"{path}: cannot read the flag file: {error.strerror}") from None
    if any("\0" in line for line in lines):
        raise click.UsageError(f"{path}: a flag file must be UTF-8 text, and this is binary or UTF-16")
    flags, applies, after_patterns = [], True, False
    for number, line in enumerate(lines, 1):
        if line.startswith("-"):
            flag, after_patterns = Argument(line, f"{path}:{number}"), False
            if len(flag.name.split()) != 1:
                raise click.UsageError(f"{flag.place}: write one flag to a line, as --NAME=VALUE")
            flags += [flag] if applies else []
        elif line and not line.startswith("#"):
            matches = any(fnmatch.fnmatchcase(program, os.path.basename(pattern)) for pattern in line.split())
            applies, after_patterns = matches or (after_patterns and applies), True
    return flags
