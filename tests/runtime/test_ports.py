"""Large inputs are read, and large outputs written, where the caller has them. The caller must never notice."""

import gc
import mmap
import weakref

import numpy as np
import pytest

import isobrew
from isobrew.devices.movable import PAGE, InputBuffer

onnx = pytest.importorskip("onnx")
WIDTH = 100


@pytest.fixture
def model(tmp_path):
    """A cache that grows, under two names and transposed."""
    helper = onnx.helper
    nodes = [
        helper.make_node("Concat", ["past", "new"], ["present"], axis=0),
        helper.make_node("Identity", ["present"], ["same"]),
        helper.make_node("Neg", ["present"], ["negated"]),
        helper.make_node("Transpose", ["negated"], ["turned"]),
    ]
    inputs = [helper.make_tensor_value_info(name, 1, [name, WIDTH]) for name in ("past", "new")]
    outputs = [helper.make_tensor_value_info(name, 1, None) for name in ("present", "same", "turned")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "cache", inputs, outputs)), tmp_path / "cache.onnx")
    return isobrew.load(tmp_path / "cache.onnx", device="cpu")


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


def check(outputs, *pieces):
    expected = np.concatenate(pieces)
    for name, wanted in ("present", expected), ("same", expected), ("turned", -expected.T):
        np.testing.assert_array_equal(outputs[name], wanted)
        assert type(outputs[name]) is np.ndarray and outputs[name].flags.c_contiguous and outputs[name].flags.writeable
    assert not np.shares_memory(outputs["present"], outputs["same"])


def test_outputs_that_are_kept_stay_as_they_were(model):
    lengths = [200, 200, 200, 3, 300, 2, 300, 301, *[150] * 30]
    kept = [model(rows(length, k), rows(1)) for k, length in enumerate(lengths)]
    for k, (length, outputs) in enumerate(zip(lengths, kept, strict=True)):
        check(outputs, rows(length, k), rows(1))


def test_a_view_keeps_its_output_from_being_reused(model):
    views = [model(rows(200, k), rows(1))["present"][5:][2] for k in range(5)]
    np.testing.assert_array_equal(views, [rows(200, k)[7] for k in range(5)])


def test_a_growing_cache_is_fed_back_and_takes_turns_in_a_few_blocks(model):
    cache, pieces, addresses = rows(70), [rows(70)], set()
    for k in range(40):
        pieces.append(rows(1, k))
        outputs = model(cache, pieces[-1])
        check(outputs, *pieces)
        cache = outputs["present"]
        addresses |= {cache.ctypes.data} if k > 25 else set()
    assert len(addresses) <= 6


def test_any_array_serves_and_is_neither_changed_nor_kept(model):
    frozen, odd = rows(200, 1), np.frombuffer(b"\0" + rows(200, 2).tobytes(), np.float32, offset=1).reshape(200, -1)
    frozen.flags.writeable = False
    for given in rows(200), frozen, odd, np.asfortranarray(rows(200, 3)), rows(400)[::2], rows(200)[::-1]:
        before = given.copy()
        check(model(given, rows(1)), before, rows(1))
        np.testing.assert_array_equal(given, before)
    model(given := rows(200), rows(1))
    alive = weakref.ref(given)
    del given
    gc.collect()
    assert alive() is None


def test_an_array_that_ends_with_its_page_is_copied():
    pages = np.frombuffer(mmap.mmap(-1, 16 * PAGE), np.float32)
    assert not InputBuffer().borrow(pages) and not InputBuffer().borrow(pages[:-1])
    assert InputBuffer().borrow(pages[: -PAGE // 8])
