"""Finds the name behind a typing mistake. Another word that merely looks alike gets no suggestion."""

import re
from collections.abc import Iterable

LONG = 9  # letters from which a name may have two mistakes


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error's sentence, or nothing."""
    near = [(edits, name) for name in known if (edits := _mistakes(_stem(word), _stem(name))) is not None]
    return f'; did you mean "{min(near, key=lambda pair: pair[0])[1]}"?' if near else ""


def _stem(name: str) -> str:
    """Without the ending that all blocks share, however it is spelled, which would make short names count as long."""
    return re.sub(r"_p(ar|ra)a?m[a-z]*$|_", "", name.lower())


def _mistakes(given: str, meant: str) -> int | None:
    """None if it is another word. A new first letter or number makes one, as in CReLU and Pooling3D."""
    has_same_digits = re.findall(r"\d", given) == re.findall(r"\d", meant)
    allowed = 2 if min(len(given), len(meant)) >= LONG and has_same_digits else 1
    starts_alike = given[:1] == meant[:1] or given[:2] == meant[1::-1]
    if not starts_alike or abs(len(given) - len(meant)) > allowed:
        return None
    return edits if (edits := _edits(given, meant)) <= allowed else None


def _edits(a: str, b: str) -> int:
    """How many letters must be added, dropped, changed or swapped with the next."""
    rows = [list(range(len(b) + 1))]
    for i, letter in enumerate(a, 1):
        row = [i]
        for j, other in enumerate(b, 1):
            row.append(min(row[-1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (letter != other)))
            if i > 1 and j > 1 and (letter, a[i - 2]) == (b[j - 2], other):
                row[-1] = min(row[-1], rows[-2][j - 2] + 1)
        rows.append(row)
    return rows[-1][-1]
