"""The text files that list images, windows or HDF5 files."""

from isobrew.errors import InputError


def read_lines(path: str) -> list[tuple[int, str]]:
    """The number and stripped text of each line that is not blank."""
    if "\0" in path:
        raise InputError(f"{path!r}: a file's name cannot hold a null character")
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = []
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise InputError(f"{path}: the source must be a list in UTF-8 text, and this is binary or UTF-16")
                if text := line.strip():
                    lines.append((number, text))
    except OSError as error:
        raise InputError(f"{path}: cannot read the list: {error.strerror}") from None
    if not lines:
        raise InputError(f"{path}: the list is empty")
    return lines
