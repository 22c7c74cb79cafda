import os
import subprocess
import sys

import pytest

from isobrew.devices import cache
from isobrew.devices.cache import cached

SCRIPT = """
import numpy as np
from support import digest, run
from isobrew.ir import primitives
a = np.random.default_rng(0).standard_normal((70, 70), np.float32)
print(*map(digest, run("cpu", lambda a: [primitives.matmul(a, a), primitives.map(abs, a)], a)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOBREW_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def results_of_processes(count):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", SCRIPT]
    children = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    printed = {child.communicate()[0] for child in children}
    assert [child.returncode for child in children] == [0] * count
    return printed


def test_an_entry_is_built_once():
    assert cached("kernel", lambda: b"first") == cached("kernel", lambda: b"second") == b"first"
    assert cached("another", lambda: b"second") == b"second"


def test_concurrent_writers_and_damaged_entries_change_nothing(folder):
    (expected,) = results_of_processes(4)
    entries = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    assert len(entries) >= 4
    neighbour = next(reversed(entries.values()))
    damages = [
        lambda code: neighbour,
        lambda code: code[:100],
        lambda code: b"",
        lambda code: code[:-9] + bytes(9 * [7]),
    ]
    for (path, code), damage in zip(entries.items(), damages, strict=False):
        path.write_bytes(damage(code))
    assert results_of_processes(1) == {expected}
    assert {path: path.read_bytes() for path in folder.iterdir()} == entries


def test_a_cache_that_cannot_be_written_is_passed_over(folder):
    folder.write_text("a file is in the way")
    assert cached("kernel", lambda: b"code") == b"code"


def test_the_longest_unused_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 20 * cache.BLOCK)
    folder.mkdir()
    notes, abandoned = folder / "notes.txt", folder / f"{'a' * 64}.{'b' * 32}"
    notes.write_text("mine"), abandoned.write_text("a killed writer's")
    for number in range(50):
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1000))
        cached("in use", lambda: bytes(cache.BLOCK) if not number else pytest.fail("it was removed"))  # noqa: B023
        cached(f"kernel {number}", lambda: bytes(cache.BLOCK))
        assert len(list(folder.iterdir())) <= 11
    assert notes.exists() and not abandoned.exists()
    assert cached("kernel 49", lambda: b"again") != b"again" == cached("kernel 0", lambda: b"again")
