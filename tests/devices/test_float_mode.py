"""Another library may leave a thread flushing subnormals or rounding another way. That changes no bit, and stays."""

import contextlib
import ctypes
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, digest, open_or_skip, run

import caffe
import isobrew
from isobrew.devices.cpu.builder import IrBuilder
from isobrew.devices.cpu.isa import choose
from isobrew.devices.cpu.jit import address_of
from isobrew.devices.gpu import self_test
from isobrew.frontends.caffe.net.weights import weights_digest
from isobrew.ir import float_mode, primitives
from isobrew.ir.evaluate import compute

ISA = choose("native")
EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"
# Bits of x86's MXCSR and of Arm's FPCR.
if ISA.is_x86:
    DEFAULT, STATUS = 0x1F80, 0x3F
    MODES = {"flush": 0x8040, "flush results": 0x8000, "flush operands": 0x40, "up": 0x4000, "flush and cut": 0xE040}
else:
    DEFAULT, STATUS = 0, 0
    MODES = {"flush": 1 << 24, "up": 1 << 22, "flush and cut": 7 << 22}


def swap_register(value):
    """Sets the processor's register itself, as a library built with -ffast-math does, and gives its old value."""
    f = IrBuilder(ISA, "ptr %word")
    if ISA.is_x86:
        wanted = f.variable("i32")
        f.store("i32", f.load("i32", "%word"), wanted)
        f.call("void", "llvm.x86.sse.stmxcsr", ("ptr", "%word"))
        f.call("void", "llvm.x86.sse.ldmxcsr", ("ptr", wanted))
    else:
        old = f.call("i64", "llvm.aarch64.get.fpcr")
        f.call("void", "llvm.aarch64.set.fpcr", ("i64", f.load("i64", "%word")))
        f.store("i64", old, "%word")
    word = ctypes.c_uint64(value)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address_of(f.text(), ISA))(ctypes.addressof(word))
    return word.value & ~STATUS


@contextlib.contextmanager
def callers_mode(mode):
    swap_register(DEFAULT | MODES[mode])
    try:
        yield
    finally:
        left = swap_register(DEFAULT)
    assert left == DEFAULT | MODES[mode]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["cpu", "reference", "opencl", "cuda"])
def test_a_devices_arithmetic(name, mode):
    def function(a):
        return a * 0.75 + 3.25e-41

    device, x = open_or_skip(name), np.arange(1, 100_000, dtype=np.int32).view(np.float32)
    expected, doubles = x * np.float32(0.75) + np.float32(3.25e-41), x.astype(np.float64)
    with callers_mode(mode):
        (recorded,) = run(device, lambda a: [primitives.map(function, a)], doubles)
        computed = compute(function, x)
        self_test(device)
        callers = x * np.float32(0.75)
    assert_same_bits(recorded, expected)
    assert_same_bits(computed, expected)
    assert digest(callers) != digest(x * np.float32(0.75))


@pytest.mark.parametrize("mode", ["up", "flush and cut"])
def test_loading_and_running(mode, tmp_path):
    scaling = 'layer { name: "y" type: "Power" bottom: "ip1" top: "y" power_param { scale: 0.7 shift: 0.1 } }'
    (path := tmp_path / "net.prototxt").write_text((EXAMPLE / "deploy.prototxt").read_text("utf-8") + scaling, "utf-8")
    x = np.random.default_rng(0).random((1, 1, 8, 8))

    def results():
        return [
            isobrew.load(path, EXAMPLE / "digits.caffemodel")(x)["y"],
            isobrew.load(path)(x)["y"],
            caffe.Net(str(path), str(EXAMPLE / "digits.caffemodel"), caffe.TEST).forward(data=x)["y"].copy(),
        ]

    with callers_mode(mode):
        got = results()
    assert_same_bits(got, results())


@pytest.mark.parametrize("mode", ["up", "flush and cut"])
def test_training(mode, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "examples" / "digits", ignore=shutil.ignore_patterns("snapshot_*"))
    monkeypatch.chdir(tmp_path)

    def trained():
        solver = caffe.get_solver("examples/digits/solver.prototxt")
        solver.step(10)
        return weights_digest(solver.net._isobrew_net)

    with callers_mode(mode):
        got = trained()
    assert got == trained()


def test_a_mode_that_cannot_be_undone_is_an_error(monkeypatch):
    monkeypatch.setattr(float_mode, "_set_default", lambda libc: None)
    with callers_mode("flush"), pytest.raises(isobrew.DeviceError, match="bits would differ"):
        compute(lambda a: a + 1, np.ones(1, np.float32))
