"""The engine as a guest in someone's process: threads, fork, Ctrl-C and long lives."""

import copy
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interrupting import lines_of
from support import assert_same_bits, digest, open_or_skip

import isobrew
from isobrew.devices import open_device
from isobrew.devices.cpu import binding, threads
from isobrew.ir import primitives
from isobrew.ir.tensor import Value
from isobrew.plan.program import Program

NET = """
name: "NAME" input: "NAME0" input_shape { dim: [2, 8, 24, 24] }
layer { name: "NAME1" type: "Convolution" bottom: "NAME0" top: "NAME1"
        convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "NAME2" type: "ReLU" bottom: "NAME1" top: "NAME1" }
layer { name: "NAME3" type: "Pooling" bottom: "NAME1" top: "y" pooling_param { kernel_size: 2 stride: 2 } }
"""
X = np.random.default_rng(0).standard_normal((2, 8, 24, 24), np.float32)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    return tmp_path / "net.prototxt"


@pytest.mark.parametrize("shared", [False, True], ids=["a model each", "one model"])
def test_several_threads(path, shared, device):
    model, inputs = isobrew.load(path, threads=3), [X[:, :, : 12 + 2 * i] for i in range(4)]

    def digests(x):
        own = model if shared else isobrew.load(path, threads=3)
        return {digest(own(x)["y"]) for _ in range(30)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(digests, inputs)) == [{digest(model(x)["y"])} for x in inputs]


def in_a_forked_child(work):
    """Its exit status, or None if it hangs."""
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@linux
def test_fork_after_use(path):
    model = isobrew.load(path, threads=2)
    expected = model(X)["y"]

    def in_child():
        assert_same_bits(model(X)["y"], expected)
        assert_same_bits(model(X[:1])["y"], expected[:1])

    assert in_a_forked_child(in_child) == 0


def test_ten_processes_have_one_digest(path):
    script = "import sys, isobrew, numpy\n"
    script += "x = numpy.random.default_rng(0).standard_normal((2, 8, 24, 24), 'f4')\n"
    script += "sys.stdout.buffer.write(isobrew.load(sys.argv[1])(x)['y'].tobytes())"
    expected, command = isobrew.load(path)(X)["y"].tobytes(), [sys.executable, "-c", script, path]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(10)]
    assert {child.communicate()[0] for child in children} == {expected}


def products(count, update=False):
    """A long program."""
    device, a = open_device("cpu", 2), Value((1024, 1024))
    placed, y = device.upload(np.eye(1024, dtype=np.float32)), a.whole()
    y = doubled = primitives.map(lambda x: x * 2, y)
    for _ in range(count):
        y = primitives.matmul(y, doubled)
    return device.compile(Program({a: placed}, [y], {a: doubled} if update else {}))


@linux
def test_ctrl_c_ends_a_long_pass_and_the_next_one_works(path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model, segments, run_segment = isobrew.load(path, threads=2), [], threads.run
    expected = model(X)["y"]
    executable = products(400)
    monkeypatch.setattr(threads, "run", lambda steps, *rest: segments.append(len(steps)) or run_segment(steps, *rest))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        executable.run()
    assert 0 < sum(segments) < 200 * threads.STEP_WORDS
    assert_same_bits(model(X)["y"], expected)


def test_a_pass_is_not_cut_once_it_has_overwritten_an_input(monkeypatch):
    segments = []
    monkeypatch.setattr(binding, "INTERRUPT_INTERVAL", 1)
    monkeypatch.setattr(threads, "run", lambda steps, *rest: segments.append(len(steps)))
    products(3, update=True).run()
    assert len(segments) == 1
    products(3).run()
    assert len(segments) > 3


def test_an_idle_model_uses_no_cpu(path):
    model = isobrew.load(path, threads=4)
    model(np.tile(X, (8, 1, 1, 1)))
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


@linux
@pytest.mark.parametrize("what", ["loads", "reshapes"])
def test_memory_stays_bounded(what, path, request):
    def resident():
        gc.collect()
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[1]) * os.sysconf("SC_PAGESIZE"), len(gc.get_objects())

    def work(count):
        for i in range(count):
            used = isobrew.load(path) if what == "loads" else model
            used(X if what == "loads" else np.zeros((1, 8, 8 + i % 100, 8 + i // 100), np.float32))

    model, count = isobrew.load(path), {"loads": 1000, "reshapes": 10_000}[what]
    work(count // 25)
    before = resident()
    work(count if request.config.getoption("thorough") else count // 15)
    memory, objects = np.subtract(resident(), before)
    print(what, memory, objects)
    assert memory < 64 * 2**20
    assert objects < 3000


def test_a_gpu_out_of_memory_says_so_and_goes_on(path, device):
    if device.name == "cpu":
        pytest.skip("the host's memory is tested with the limits")
    with pytest.raises(isobrew.DeviceError, match="out of memory"):
        device.allocate(2**40)
    assert_same_bits(isobrew.load(path)(X)["y"], isobrew.load(path, device="cpu")(X)["y"])


def test_subnormal_weights_reach_no_product(tmp_path):
    """They are zeroed once, so they cannot slow a pass."""
    (path := tmp_path / "net.prototxt").write_text(NET.replace('type: "xavier"', "value: 1e-39"))
    assert not isobrew.load(path)(X * np.float32(1e30))["y"].any()


@pytest.mark.parametrize("name", ["cpu", "opencl", "cuda"])
def test_no_text_from_a_model_reaches_generated_source(name, tmp_path, monkeypatch):
    device, sources = open_or_skip(name), []
    if name == "cpu":
        compiled = binding._compiled
        monkeypatch.setattr(
            binding, "_compiled", lambda write, *args: sources.append(write(*args)) or compiled(write, *args)
        )
    else:
        bind = device.bind_dispatches
        monkeypatch.setattr(
            device, "bind_dispatches", lambda c, r: sources.extend(each.source for each in c) or bind(c, r)
        )

    def written_for(label):
        sources.clear()
        (path := tmp_path / "net.prototxt").write_text(NET.replace("NAME", label))
        isobrew.load(path, device=name)(X)
        return list(sources)

    plain = written_for("plain")
    assert len(plain) >= 3
    assert written_for("marker */ }; #error %x $y ") == plain
    assert not any("plain" in source for source in plain)


@linux
@pytest.mark.parametrize("is_warm", [False, True], ids=["while it traces", "while it runs"])
def test_fork_while_another_thread_is_in_the_model(path, is_warm):
    expected = isobrew.load(path)(X)["y"]

    def new_model():
        return warm if is_warm else isobrew.load(path, threads=2)

    def pause():
        reached.set()
        resume.wait()

    def serve(stop):
        lines_of(lambda: model(-X), stop, pause)
        reached.set()

    (warm := isobrew.load(path, threads=2))(X)
    model = new_model()
    lines = lines_of(lambda: model(X))
    for stop in range(lines // 16, lines, lines // 8):
        model, reached, resume = new_model(), threading.Event(), threading.Event()
        (thread := threading.Thread(target=serve, args=[stop])).start()
        reached.wait()
        (timer := threading.Timer(2, resume.set)).start()  # a fork waits for a compilation
        status = in_a_forked_child(lambda: assert_same_bits(model(X)["y"], expected))  # noqa: B023
        resume.set(), timer.cancel(), thread.join()
        assert status == 0


@linux
@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_a_forked_child_is_told_that_it_cannot_use_its_parents_gpu(path, name):
    open_or_skip(name)
    model = isobrew.load(path, device=name)
    expected = model(X)["y"]

    def in_child():
        for use in model, lambda x: isobrew.load(path, device=name)(x), copy.deepcopy(unused):
            with pytest.raises(isobrew.DeviceError, match="spawn"):
                use(X)
        assert_same_bits(isobrew.load(path, device="cpu")(X)["y"], expected)

    unused = copy.deepcopy(model)
    assert in_a_forked_child(in_child) == 0
    assert_same_bits(model(X)["y"], expected)


@pytest.mark.parametrize("before", [X, X[:1]], ids=["after the same size", "after another"])
def test_a_call_within_a_call_is_refused(path, before):
    model = isobrew.load(path)

    def lines(*interruption):
        model(before), model(before)
        return lines_of(lambda: model(X), *interruption)

    expected = model(X)["y"]
    lines()
    with pytest.raises(isobrew.Error, match="called again within this call"):
        lines(lines() // 2, lambda: model(-X))
    assert_same_bits(model(X)["y"], expected)
