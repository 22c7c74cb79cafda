"""The link between local workers, whose ends are threads of this process."""

import contextlib
import os
import pkgutil
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path

import numpy as np
import pytest
from support import UNDER_WINE
from workers_support import wait_until

from isobrew import Error
from isobrew.frontends.caffe.train.signals import Requests, listening
from isobrew.frontends.caffe.train.workers import local, rendezvous
from isobrew.frontends.caffe.train.workers.link import WorkerLost
from isobrew.frontends.caffe.train.workers.local import LocalLink


@pytest.fixture
def uid():
    yield (uid := rendezvous.new_uid())
    rendezvous.remove_folder(uid)


def at_once(function, *arguments):
    with ThreadPoolExecutor(len(arguments[0])) as pool:
        return list(pool.map(function, *arguments))


def joined(uid, count):
    return at_once(lambda rank: LocalLink(uid, rank, count), range(count))


def call(uid, rank):
    """A bare connection to a worker of this test's job, once it listens."""

    def attempt():
        try:
            return Client(os.path.join(uid.partition(":")[2], str(rank)))
        except OSError:
            return None

    return wait_until(attempt)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_arrays_of_any_size_arrive_whole_and_in_order(uid, count, monkeypatch):
    monkeypatch.setattr(local, "PIECE_BYTES", 2**19)  # more than a socket holds
    sizes = [0, 1, local.HEAD_BYTES - 1, local.HEAD_BYTES, local.HEAD_BYTES + 1, local.HEAD_BYTES + 2**19, 1_200_001]

    def arrays(sender, receiver):
        return [np.frombuffer(np.random.default_rng([sender, receiver, size]).bytes(size), np.uint8) for size in sizes]

    def work(link):
        rooms = [(rank, np.zeros(size, np.uint8)) for rank in link.others for size in sizes]
        link.swap([(rank, array) for rank in link.others for array in arrays(link.rank, rank)], rooms)
        sent = [array for rank in link.others for array in arrays(rank, link.rank)]
        return all(np.array_equal(room, array) for (_, room), array in zip(rooms, sent, strict=True))

    assert at_once(work, joined(uid, count)) == [True] * count


@pytest.mark.parametrize("length", [0, rendezvous.MAX_PARENT_BYTES, 82, 200])
def test_a_temporary_folder_of_any_length(length, monkeypatch):
    with tempfile.TemporaryDirectory() as parent:
        (folder := Path(os.path.join(parent, "t").ljust(length, "t"))).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        place = (uid := rendezvous.new_uid()).partition(":")[2]
        if sys.platform != "win32":
            assert len(f"{place}/255") < 104  # macOS's limit
            assert os.stat(place).st_mode & 0o077 == 0
        assert at_once(lambda link: link.share(link.rank), joined(uid, 2)) == [[0, 1], [0, 1]]
        assert not os.path.exists(place)


def test_a_worker_without_the_key_is_refused_and_the_job_goes_on(uid):
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(LocalLink, uid, 0, 2)
        call(uid, 0).close()
        with pytest.raises(Error, match="worker 1 cannot meet the others") as refusal:
            LocalLink("0" * 64 + uid[64:], 1, 2)
        second = LocalLink(uid, 1, 2)
    assert isinstance(refusal.value.__context__, AuthenticationError)
    assert "0" * 64 not in str(refusal.value)
    assert at_once(lambda link: link.share(link.rank), [first.result(), second]) == [[0, 1], [0, 1]]


@pytest.mark.skipif(UNDER_WINE, reason="Wine lets a second listener take a pipe's name")
def test_two_workers_of_one_rank(uid):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(LocalLink, uid, 0, 2)
        call(uid, 0).close()
        try:
            with pytest.raises(Error, match="another rank"):
                LocalLink(uid, 0, 2)
        finally:
            LocalLink(uid, 1, 2)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_worker_that_never_joins_is_named(uid, rank, monkeypatch):
    monkeypatch.setattr(rendezvous, "JOIN_SECONDS", 0.1)
    with pytest.raises(Error, match=f"worker {1 - rank} has not joined"):
        LocalLink(uid, rank, 2)


def test_an_early_message_is_kept_and_an_end_is_noticed(uid):
    first, second = joined(uid, 2)
    first.check_alive()
    second.swap([(0, np.arange(5))], [])
    first.check_alive()
    first.check_alive()
    first.swap([], [(1, room := np.zeros(5, np.arange(5).dtype))])
    assert room.tolist() == [0, 1, 2, 3, 4]
    second._connections[0].close()
    for notice in first.check_alive, lambda: first.share(None):
        with pytest.raises(WorkerLost, match="worker 1 has ended"):
            notice()


def test_ctrl_c_during_a_transfer_is_only_a_request(uid):
    first, second = joined(uid, 2)
    sent, start, rest = np.arange(2**20), np.zeros(1, np.uint8), np.zeros(2**20, np.arange(1).dtype)

    def interrupt_then_receive():
        second.swap([], [(0, start)])
        second._connections[0].poll(None)  # the main thread is now held up in sending
        signal.raise_signal(signal.SIGINT)
        second.swap([], [(0, rest)])

    with listening(requests := Requests(), "stop", "none"):
        (other := threading.Thread(target=interrupt_then_receive, daemon=True)).start()
        first.swap([(1, np.ones(1, np.uint8)), (1, sent)], [])
        other.join()
        wait_until(lambda: requests.stop)
    np.testing.assert_array_equal(rest, sent)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memfd_create")
def test_shared_memory_is_the_same_for_all_and_leaves_no_descriptor(uid):
    links = joined(uid, 3)
    before = len(os.listdir("/proc/self/fd"))
    memories = at_once(lambda link: link.shared_memory(5000), links)
    for rank, memory in enumerate(memories):
        memory[-1 - rank] = rank + 1
    assert [memory[-4:].tolist() for memory in memories] == [[0, 3, 2, 1]] * 3
    assert len({memory.ctypes.data for memory in memories}) == 3
    del memories, memory
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memfd_create")
@pytest.mark.parametrize("call", ["os.memfd_create", "os.ftruncate", "mmap.mmap"])
def test_no_worker_gets_shared_memory_if_one_cannot(uid, call, monkeypatch):
    links, refusals, original = joined(uid, 3), [OSError()], pkgutil.resolve_name(call)

    def refusing_once(*arguments):
        with contextlib.suppress(IndexError):
            raise refusals.pop()
        return original(*arguments)

    monkeypatch.setattr(call, refusing_once)
    assert at_once(lambda link: link.shared_memory(5000), links) == [None] * 3
    assert at_once(lambda link: link.share(link.rank), links) == [[0, 1, 2]] * 3
