import errno
import os

import pytest
from support import symlink_or_skip

from isobrew.errors import Error
from isobrew.files import atomic_write


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    return tmp_path / "model"


def folder_contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def test_the_file_changes_only_at_the_end(path):
    ordinary_mode = path.stat().st_mode
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert folder_contents(path) == {"model": b"new"}
    assert path.stat().st_mode == ordinary_mode


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Error, match=r"model: .*No space left"), atomic_write(path) as file:
        file.write(b"new")
    assert folder_contents(path) == {"model": b"old"}


def test_an_interrupt_leaves_the_old_file(path):
    with pytest.raises(KeyboardInterrupt), atomic_write(path):
        raise KeyboardInterrupt
    assert folder_contents(path) == {"model": b"old"}


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(Error, match=r"absent.model: cannot write"), atomic_write(tmp_path / "absent" / "model"):
        pass


def test_a_link_is_written_through(path):
    link = path.with_name("link")
    symlink_or_skip(link, path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert folder_contents(path) == {"model": b"new", "link": b"new"}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"new")
        assert reader.read() == b"new"
