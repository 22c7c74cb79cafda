"""The text files that list images, windows or HDF5 files."""

import itertools
import os

from isobrew.errors import InputError
from isobrew.limits import MAX_LINE


def read_lines(path: str) -> list[tuple[int, str]]:
    """The number and stripped text of each line that is not blank."""
    if "\0" in path:
        raise InputError(f"{path!r}: a file's name cannot hold a null character")
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = []
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if "\0" in line:
                    raise InputError(f"{path}: the source must be a list in UTF-8 text, and this is binary or UTF-16")
                if len(line.removesuffix("\n")) > MAX_LINE:
                    raise InputError(f"{path}, line {number}: it is over isobrew's limit of {MAX_LINE:,} characters")
                if text := line.strip():
                    lines.append((number, text))
    except OSError as error:
        raise InputError(f"{path}: cannot read the list: {error.strerror}") from None
    if not lines:
        raise InputError(f"{path}: the list is empty")
    return lines


def as_saved(path: str) -> str:
    """A list that was made by adding ".jpg" or ".xml" to names also finds ".JPG" and ".Xml", as it does on Windows."""
    stem, suffix = os.path.splitext(path)
    if os.path.exists(path) or len(suffix) > len(".jpeg"):
        return path
    spellings = itertools.product(*(dict.fromkeys([letter.lower(), letter.upper()]) for letter in suffix))
    return next(filter(os.path.exists, (stem + "".join(letters) for letters in spellings)), path)
