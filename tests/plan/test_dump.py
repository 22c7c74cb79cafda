"""ISOBREW_DUMP prints programs and kernels, and changes nothing."""

import re

import numpy as np
import pytest
from support import assert_same_bits, open_or_skip, run

import isobrew
from isobrew.devices import open_device
from isobrew.devices.cpu import binding
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.ir import primitives, reduction
from isobrew.ir.dump import DUMPS
from isobrew.ir.tensor import Value
from isobrew.nn.convolution import convolve
from isobrew.nn.sliding import Sliding
from isobrew.plan.planner import make_plan
from isobrew.plan.program import Placed, Program
from isobrew.plan.slicing import Cores

NET = """
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 2, 4, 4] } } }
layer { name: "conv" type: "Convolution" bottom: "x" top: "y" convolution_param { num_output: 3 kernel_size: 1 } }
layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }
"""
ARRAYS = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(4, 2), (2, 3), (3,)]]


def dense(x, weights, bias):
    return [primitives.map(abs, primitives.add(primitives.matmul(x, weights), bias))]


@pytest.fixture
def printed(monkeypatch, capsys):
    """Runs a function under a setting, and gives the (title, text) of each section."""

    def sections(setting, function):
        monkeypatch.setenv("ISOBREW_DUMP", setting)
        function()
        out, err = capsys.readouterr()
        assert not out
        before, *parts = re.split(r"^== (.*) ==\n", err, flags=re.M)
        assert not before
        return [(title, text.strip()) for title, text in zip(parts[::2], parts[1::2], strict=True)]

    return sections


def plan(record, *shapes, cores=None):
    values = [Value(shape) for shape in shapes]
    inputs = {
        value: Placed(i, 0, value.shape, np.empty(value.shape, np.int8).strides) for i, value in enumerate(values)
    }
    return lambda: make_plan(Program(inputs, record(*(value.whole() for value in values))), lambda columns: 4, cores)


def test_a_program_before_and_after_fusion(printed):
    traced, fused = printed(" Fusion, traced", plan(dense, (4, 2), (2, 3), (3,)))
    assert traced == (
        "traced",
        """input v0: 4x2
input v1: 2x3
input v2: 3
v3: 4x3 = contract for i0<4, i1<3 over k0<2
  s0 = sum(v0[i0, k0] * v1[k0, i1])
  v3[i0, i1] = s0
v4: 4x3 = map for i0<4, i1<3
  v4[i0, i1] = v3[i0, i1] + v2[i1]
v5: 4x3 = map for i0<4, i1<3
  v5[i0, i1] = abs(v4[i0, i1])
output v5""",
    )
    assert fused[1].splitlines()[3:] == [
        "v5: 4x3 = contract for i0<4, i1<3 over k0<2",
        "  s0 = sum(v0[i0, k0] * v1[k0, i1])",
        "  v5[i0, i1] = abs(s0 + v2[i1])",
        "output v5",
    ]
    assert printed("fusion", plan(dense, (4, 2), (2, 3), (3,))) == [fused]


def test_kernels_show_their_memory_and_bounds_checks(printed):
    ((_, text),) = printed("kernels", plan(lambda x: [reduction.total(primitives.pad(x, (0, 1), (4, 5)), [1])], (4, 3)))
    assert text.splitlines() == [
        "arena main: 128 bytes",
        "input v0 in buffer0 at 0",
        "kernel 0: fold for i0<4 over k0<5",
        "  s0 = s0 + buffer0[3*i0 + k0 - 1 if 0 <= k0 - 1 < 3 else 0.0], from 0.0",
        "  main[i0] = s0",
    ]


def test_aliasing_shows_a_piece_written_in_place(printed):
    ((_, text),) = printed("aliasing", plan(lambda x: [primitives.concatenate([x, primitives.map(abs, x)], 0)], (2, 3)))
    assert "v1: 2x3 strides (3, 1) in v2 at 6 = map" in text


def test_slicing_shows_a_pipeline(printed):
    def record(x, first, second):
        point = Sliding((1, 1), (1, 1), (0, 0), (1, 1))
        return [convolve(convolve(x, first, point), second, point)]

    shapes = (64, 8, 32, 32), (256, 8, 1, 1), (8, 256, 1, 1)
    (_, sliced), (_, kernels) = printed("slicing,kernels", plan(record, *shapes, cores=Cores(2, 2**18)))
    assert re.search(r"^pipeline of 64 slices, with v\d+ in scratch$", sliced, re.M)
    assert sliced.count("sliced along i0") == kernels.count("the first of 64 slices") == 2
    assert "scratch[" in kernels


def test_all_prints_every_step_of_a_net_and_the_same_each_time(printed, tmp_path):
    (path := tmp_path / "net.prototxt").write_text(NET)

    def infer():
        isobrew.load(path)(np.ones((1, 2, 4, 4), np.float32))

    found = printed("all", infer)
    assert tuple(dict.fromkeys(re.match(r"\w+", title)[0] for title, _ in found if "setup" not in title)) == DUMPS
    assert printed("all", infer) == found
    assert printed("", infer) == []


def test_the_source_is_what_the_cpu_compiles_even_when_that_is_cached(printed, monkeypatch):
    device, compiled, texts = CpuDevice(choose("native"), 2), binding._compiled, set()
    expected = run(device, dense, *ARRAYS)
    monkeypatch.setattr(
        binding, "_compiled", lambda write, *args: texts.add(write(*args).strip()) or compiled(write, *args)
    )
    found = printed("source", lambda: assert_same_bits(run(device, dense, *ARRAYS), expected))
    assert len(found) >= 3
    assert {text for _, text in found} == texts


@pytest.mark.parametrize("name", ["opencl", "cuda"])
def test_the_source_on_a_gpu_is_c(name, printed):
    device = open_or_skip(name)
    run(device, dense, *ARRAYS)
    title, text = printed("source", lambda: run(device, dense, *ARRAYS))[-1]
    assert title.endswith("(contract 1x4x3 over 2)")
    assert "#define CHAIN 256" in text


def test_the_reference_prints_what_was_traced(printed):
    expected = printed("traced", plan(dense, (4, 2), (2, 3), (3,)))
    assert printed("all", lambda: run("reference", dense, *ARRAYS)) == expected


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_an_unknown_word_is_refused(name, monkeypatch):
    monkeypatch.setenv("ISOBREW_DUMP", "traced,fuse")
    with pytest.raises(isobrew.Error, match=r'ISOBREW_DUMP has the unknown word "fuse": use all, or .* fusion'):
        run(open_device(name), dense, *ARRAYS)
