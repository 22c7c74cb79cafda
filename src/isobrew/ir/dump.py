"""ISOBREW_DUMP: which steps of compiling a program are printed to standard error."""

import os
import sys
from collections.abc import Iterable

from isobrew.errors import Error

DUMPS = ("traced", "inlining", "fusion", "layout", "aliasing", "unrolling", "slicing", "kernels", "source")


def requested_dumps() -> set[str]:
    setting = os.environ.get("ISOBREW_DUMP")
    if not setting:
        return set()
    words = {word.strip() for word in setting.lower().split(",")} - {""}
    if unknown := sorted(words - {"all", *DUMPS}):
        choices = f"all, or a comma-separated list of {', '.join(DUMPS)}"
        raise Error(f'ISOBREW_DUMP has the unknown word "{unknown[0]}": use {choices}')
    return set(DUMPS) if "all" in words else words


def dump(title: str, lines: Iterable[str]) -> None:
    sys.stderr.write("\n".join([f"== {title} ==", *lines, "\n"]))  # in one piece, since threads may compile at once
