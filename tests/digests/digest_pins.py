"""The stored digests. A line of `pins/KIND.txt` is a case's name, then `array=digest` for each of its results."""

import functools
import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parent / "pins"


class Digests:
    """For each name, a digest of the shapes, types and bits of all the arrays given under it. All NaNs are one."""

    def __init__(self):
        self._hashes, self._informative = defaultdict(hashlib.sha256), False

    def add(self, name, array):
        array = np.asarray(array)
        bits = array.astype(array.dtype.newbyteorder("<"))
        if array.dtype.kind == "f":
            bits[np.isnan(bits)] = np.nan
        self._hashes[name].update(f"{bits.dtype.str} {list(array.shape)}".encode() + bits.tobytes())
        self._informative |= bool((np.isfinite(array) & (array != 0)).any())

    def words(self):
        assert self._informative, "the case gives only zeros, infinities and NaN, which would pin next to nothing"
        return [f"{name}={found.hexdigest()[:12]}" for name, found in self._hashes.items()]


@functools.cache
def stored(kind):
    return [line.split() for line in (FOLDER / f"{kind}.txt").read_text("utf-8").splitlines()]


def pinned_families(prefix):
    """The cases in each `pins/PREFIX_FAMILY.txt`, which that family's own test file checks."""
    return [name for path in FOLDER.glob(f"{prefix}_*.txt") for name, *_ in stored(path.stem)]


def check_pin(kind, name, digests):
    found = digests.words()
    pinned = next((rest for first, *rest in stored(kind) if first == name), None)
    if pinned is None:
        pytest.fail(f"no pin yet. Add this line to tests/digests/pins/{kind}.txt:\n{name} {' '.join(found)}", False)
    changed = sorted({word.partition("=")[0] for word in set(found) ^ set(pinned)})
    assert not changed, f"{name}: the bits of {', '.join(changed)} have changed, and a released arithmetic never does"


def check_names(kind, names):
    assert [name for name, *_ in stored(kind)] == sorted(names), f"pins/{kind}.txt needs one line a case, sorted"


def check_complete(registered, names):
    """A case's name is its type, then perhaps a slash and the variant."""
    covered = {name.partition("/")[0] for name in names}
    assert not registered - covered, f"add a case and a pin in tests/digests for {sorted(registered - covered)}"
    assert not covered - registered, f"{sorted(covered - registered)} are no longer registered"
