"""When a new size is traced, and what it leaves behind."""

import gc
import tracemalloc

import numpy as np
import pytest
from support import assert_same_bits

import isobrew
from isobrew.devices.base import KernelDevice
from isobrew.runtime import variants
from isobrew.runtime.symbolic_variant import SymbolicVariant

NET = """
input: "data" input_shape { dim: [1, 3, 12, 12] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "prob" type: "Softmax" bottom: "pool" top: "prob" }
"""
PIXELS = np.random.default_rng(0).standard_normal((3, 3, 120, 120), np.float32)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "net.prototxt").write_text(NET)
    return tmp_path / "net.prototxt"


@pytest.fixture
def compiled(monkeypatch):
    """The programs that have been planned."""
    programs, compile = [], KernelDevice.compile
    monkeypatch.setattr(KernelDevice, "compile", lambda *given: programs.append(None) or compile(*given))
    return programs


def call(model, height, width, batch=1):
    return model(PIXELS[:batch, :, :height, :width])["prob"]


def latest(model):
    (function,) = model._net.functions.values()
    return function.latest_variants()[0]


def test_a_new_size_compiles_nothing_and_has_the_references_bits(device, path, compiled):
    model, reference = isobrew.load(path), isobrew.load(path, device="reference")
    for size in (20, 31, 2), (33, 25, 3), (27, 38, 2):
        call(model, *size)
    before = len(compiled)
    for size in (29, 23, 2), (24, 40, 3), (35, 26, 3):
        assert_same_bits(call(model, *size), call(reference, *size))
    assert len(compiled) == before <= 3


def test_memory_stays_flat_over_ten_thousand_sizes(path, compiled):
    model, rng = isobrew.load(path, threads=1), np.random.default_rng(0)
    sizes = [(12 + n // 100, 12 + n % 100) for n in rng.permutation(10_000).tolist()]
    for size in (111, 111), *sizes[:1000]:
        call(model, *size)
    tracemalloc.start()
    try:
        for size in sizes[1000:]:
            call(model, *size)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()
    assert len(compiled) <= 8


def test_a_size_that_keeps_recurring_gets_an_exact_variant(path):
    model = isobrew.load(path)
    call(model, 20, 30)
    first = call(model, 41, 25)
    assert isinstance(latest(model), SymbolicVariant)
    for _ in range(variants.RECURRENCES):
        call(model, 41, 25)
    assert not isinstance(latest(model), SymbolicVariant)
    assert_same_bits(call(model, 41, 25), first)


def test_a_size_that_the_net_cannot_take_is_an_error_and_spoils_nothing(path):
    model = isobrew.load(path)
    expected = [call(model, *size) for size in ((20, 30), (41, 25))]
    with pytest.raises(isobrew.InputError, match='layer "conv"'):
        call(model, 2, 25)
    for size, output in zip(((20, 30), (41, 25)), expected, strict=True):
        assert_same_bits(call(model, *size), output)
