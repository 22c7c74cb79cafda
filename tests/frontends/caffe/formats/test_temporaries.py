"""What a killed writer leaves goes with the next write, and nothing of a living writer's does."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from isobrew import temporaries
from isobrew.files import atomic_write
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.temporaries import detached_folder, temporary_folder, temporary_path

WRITER = """
import os, sys
from isobrew.files import atomic_write
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.temporaries import temporary_folder

with atomic_write("file") as file, new_database("db", "LMDB") as put, temporary_folder("."):
    file.write(b"theirs")
    put(b"key", b"value")
    print(flush=True)
    if not sys.stdin.readline():
        os._exit(9)  # as abrupt as a kill, which on Windows would reach only a venv's launcher
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(temporaries.__file__).parents[1])}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs flock or fork")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name="own"):
    with atomic_write(name) as file:
        file.write(name.encode())


def hidden():
    return sorted(name for name in os.listdir() if name.startswith("."))


def age(*paths):
    for path in paths:
        os.utime(path, (then := time.time() - temporaries.ABANDONED_SECONDS - 60, then))


@pytest.mark.parametrize("dies", [True, False])
def test_another_process_keeps_its_temporaries_while_it_lives(dies):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], env=ENVIRONMENT, **pipes) as writer:
        writer.stdout.readline()
        assert len(theirs := hidden()) == 6
        write()
        assert hidden() == theirs
        writer.communicate(b"" if dies else b"\n")
    assert hidden() == (theirs if dies else [])
    with new_database("next", "LMDB"):
        pass
    assert sorted(os.listdir()) == (["next", "own"] if dies else ["db", "file", "next", "own"])


def test_writers_in_one_folder_do_not_disturb_each_other():
    names = [str(k) for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, names))
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: name for name in names}


@pytest.mark.parametrize("endings", [[".tmp", ".lock"], [".tmp"]], ids=["another host's", "the first release's"])
def test_age_decides_where_a_lock_proves_nothing(endings):
    names = sorted(f".isobrew-0123456789abcdef{ending}" for ending in endings)
    for name in names:
        Path(name).touch()
    write()
    assert any(name.endswith(".tmp") for name in hidden())
    age(*hidden())
    write()
    assert hidden() == []


def test_a_folder_is_as_old_as_its_newest_file():
    (file := Path(folder := detached_folder("."), "data")).touch()
    age(folder)
    write()
    assert file.exists()
    age(file)
    write()
    assert hidden() == []


def test_an_old_temporary_stays_while_it_is_held(monkeypatch):
    monkeypatch.setattr(temporaries, "ABANDONED_SECONDS", -1)
    with temporary_folder(".") as folder:
        write()
        assert os.path.isdir(folder)


def test_other_names_are_left_alone():
    names = [".isobrew-0123456789abcdef.tmp.bak", ".isobrew-notes.tmp", ".tmp"]
    for name in names:
        Path(name).touch()
    age(*names)
    write()
    assert hidden() == names


@posix_only
def test_a_file_system_without_locks(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with atomic_write("outer") as file:
        write()
        file.write(b"outer")
    assert sorted(os.listdir()) == ["outer", "own"]


@posix_only
def test_a_lock_that_is_removed_before_it_is_held_is_made_again(monkeypatch):
    import fcntl

    def after_another_writer(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        write()
        flock(*arguments)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", after_another_writer)
    with temporary_path(".") as path:
        assert hidden() == [Path(path).with_suffix(".lock").name]


@posix_only
def test_a_forked_child_leaves_its_parents_folder():
    script = """if True:
        import os, sys
        from isobrew.temporaries import temporary_folder
        with temporary_folder(".") as folder:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            assert os.path.isdir(folder)"""
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)
    assert hidden() == []
