import numpy as np
import pytest
from support import assert_same_bits, open_or_skip

import isobrew
from benchmarks import nets
from isobrew.devices.gpu import staging


def test_an_array_may_change_as_soon_as_it_is_uploaded(device):
    array = np.arange(2**25 + 12345, dtype=np.int32).view(np.float32)
    expected = array.copy()
    placed = device.upload(array)
    array[...] = 0
    assert np.array_equal(device.download(placed).view(np.int32), expected.view(np.int32))


def test_opencl_sends_a_large_array_to_a_gpu_in_pinned_pieces(monkeypatch):
    device, array = type(open_or_skip("opencl"))(0), np.arange(staging.LARGE // 4 + 12345, dtype=np.int32)
    monkeypatch.setattr("isobrew.devices.gpu.opencl.is_gpu", lambda _: True)
    monkeypatch.setattr(staging, "SLOT", 3 * staging.PIECE // 2)
    first, second = (device.upload(each, array.dtype) for each in (array, ~array))
    assert "_staging" in vars(device)
    assert np.array_equal(device.download(first), array)
    assert np.array_equal(device.download(second), ~array)


def test_cuda_has_read_a_pinned_array_when_its_upload_returns():
    device = open_or_skip("cuda")
    array = pytest.importorskip("cupyx").empty_pinned(2**24, np.float32)
    array[...] = 7
    placed = device.upload(array)
    array[::-1] = 0
    assert (device.download(placed) == 7).all()


def test_an_input_may_lie_in_memory_in_any_order(device, tmp_path):
    model, x = isobrew.load(*nets.write_model("cifar10_quick", tmp_path)), nets.pictures("cifar10_quick", 2)
    expected = model(x)["prob"]
    for view in np.asfortranarray(x), np.flip(np.flip(x).copy()), np.repeat(x, 2, axis=-1)[..., ::2]:
        view.flags.writeable = False
        assert_same_bits(model(view)["prob"], expected)


def test_arrays_on_a_cuda_device_stay_there(tmp_path):
    open_or_skip("cuda")
    cupy = pytest.importorskip("cupy")
    model, x = (
        isobrew.load(*nets.write_model("cifar10_quick", tmp_path), device="cuda"),
        nets.pictures("cifar10_quick", 5),
    )
    expected = model(x)["prob"]
    first, mirrored = model(cupy.asarray(x))["prob"], model(cupy.asarray(x)[::-1])["prob"]
    assert_same_bits(first.get(), expected)
    assert_same_bits(mirrored.get(), expected[::-1])
    assert_same_bits(model(cupy.asarray(x, np.float16))["prob"].get(), model(x.astype(np.float16))["prob"])
    with pytest.raises(isobrew.InputError, match="real numbers"):
        model(cupy.asarray(x, np.complex64))
