import gc
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
from data_support import noise, source_net, take, write_database

from isobrew.frontends.caffe.data.databases import open_database
from isobrew.frontends.caffe.data.prefetch import Prefetcher
from isobrew.frontends.caffe.data.source import Batch


@pytest.fixture(autouse=True)
def always_in_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("isobrew.frontends.caffe.data.prefetch.WORTH_A_THREAD", 0)


def test_batches_load_side_by_side_and_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    together, loaded = threading.Barrier(4, timeout=20), []

    class Source:
        def batch(self, index):
            loaded.append(index)
            if 1 <= index <= 3:
                together.wait()
            return Batch([index], str)

    prefetcher = Prefetcher(Source(), 3)
    prefetcher.take(0)
    together.wait()
    assert sorted(loaded) == [0, 1, 2, 3]
    assert [prefetcher.take(index).arrays[0] for index in range(1, 50)] == list(range(1, 50))
    assert len(loaded) == len(set(loaded)) <= 53


@pytest.mark.parametrize("run", [1, 3])
def test_a_worker_is_not_loaded_the_batches_of_the_others(run):
    loaded, here = [], []

    class Source:
        def batch(self, index):
            (here if threading.current_thread() is threading.main_thread() else loaded).append(index)
            return Batch([index], str)

    prefetcher, own = Prefetcher(Source(), 4), [index for index in range(400) if index // run % 4 == 1]
    assert [prefetcher.take(index).arrays[0] for index in own] == own
    assert len(here) <= 2
    assert {index for index in loaded if 30 < index < 400} <= set(own)


@pytest.mark.parametrize("backend", ["LMDB", "LEVELDB"])
def test_a_collected_net_leaves_no_threads_or_databases(backend):
    before = set(threading.enumerate())
    net = source_net("Data", write_database(noise(9, 1, 4, 4), backend) + " batch_size: 2", "mirror: true")
    take(net, 3)
    threads = {thread for thread in set(threading.enumerate()) - before if thread.name.startswith("isobrew-data")}
    database = weakref.ref(open_database("db", backend))
    assert threads
    del net
    gc.collect()
    for thread in threads:
        thread.join(20)
        assert not thread.is_alive()
    assert database() is None


SCRIPT = """
import os, signal, sys
sys.path.insert(0, {folder!r})
import isobrew.frontends.caffe.data.prefetch
from data_support import source_net, take
isobrew.frontends.caffe.data.prefetch.WORTH_A_THREAD = 0
net = source_net("Data", {settings!r})
take(net)
child = os.fork()
if child:
    os.waitpid(child, 0)
print(take(net, 9)[1].astype(int).tolist(), flush=True)
if child:
    signal.default_int_handler(signal.SIGINT, None)
"""


@pytest.mark.parametrize("backend", ["LMDB", "LEVELDB"])
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_on_and_both_processes_exit(backend):
    settings = write_database(noise(20, 1, 4, 4), backend) + " batch_size: 1"
    script = SCRIPT.format(folder=str(Path(__file__).parent), settings=settings)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert result.stdout.splitlines() == [str(list(range(1, 10)))] * 2, result.stderr
    assert result.stderr.count("Traceback") == 1
    assert result.stderr.endswith("KeyboardInterrupt\n")
