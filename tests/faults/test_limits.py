"""Past a limit, or past the memory that is there, the refusal is quick and names the cause."""

import re
import sys

import h5py
import pytest

import isobrew
from isobrew import limits
from isobrew.frontends.caffe.definitions import net_from_message
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import read_weights


def net(shape, kind="ReLU", settings=""):
    layer = f'layer {{ name: "it" type: "{kind}" bottom: "x" top: "y" {settings} }}'
    return f'input: "x" input_shape {{ dim: {list(shape)} }} {layer}'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (net([2**16, 2**16 + 1]), "2147483647 elements"),
        (net([0, 2**62, 2**62]), "2147483647 elements"),
        (net([1] * 33), "32 axes"),
        (net([2, 4], "Tile", f"tile_param {{ tiles: {2**30} }}"), "2147483647 elements"),
        (net([1, 1, 40000, 40000], "Pooling", "pooling_param { kernel_size: 20000 }"), "number of terms"),
        (net([10001, 1], "RNN", 'bottom: "x" recurrent_param { num_output: 1 }'), "time steps is 10,001"),
        (net([1, 10**6], "ArgMax", "argmax_param { top_k: 10001 }"), "top_k is 10,001"),
        ("layer { " * 10**5, "cannot stand inside"),
        ("#" * 2**24 + "\n", "size of the text"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_definition_past_a_limit(tmp_path, text, cause):
    (tmp_path / "net.prototxt").write_text(text)
    with pytest.raises(isobrew.Error, match=cause):
        isobrew.load(tmp_path / "net.prototxt")


def test_too_many_layers():
    with pytest.raises(isobrew.ModelError, match="number of layers is 100,001"):
        net_from_message(pb.NetParameter(layer=[{}] * (limits.MAX_LAYERS + 1)), "net")


def test_a_huge_file_is_not_read(tmp_path):
    with open(tmp_path / "net.caffemodel", "wb") as file:
        file.truncate(2**31)
    with pytest.raises(isobrew.ModelError, match="size in bytes is 2,147,483,648"):
        read_weights(tmp_path / "net.caffemodel")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda layer: layer.create_dataset("0", (2**40,), "f4", chunks=True), "size of /data/a/0"),
        (lambda layer: layer.update({"b": layer, "c": layer}), "is a link"),
        (lambda layer: layer.create_group("b/" * 40), "nested groups"),
    ],
)
def test_a_small_hdf5_file_that_asks_for_much(tmp_path, spoil, cause):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        spoil(file.create_group("data/a"))
    with pytest.raises(isobrew.ModelError, match=cause):
        read_weights(tmp_path / "net.h5")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on a process's address space")
def test_a_command_that_is_short_of_memory_says_so(tmp_path):
    from mutation_campaign import capped

    (tmp_path / "net.prototxt").write_text(net([1, 2**15], "InnerProduct", "inner_product_param { num_output: 60000 }"))
    child = capped("-m", "isobrew", "time", "net.prototxt", cwd=tmp_path, timeout=60)
    assert child.returncode == 1 and re.search("Error: .*out of memory", child.stderr)
    assert "Traceback" not in child.stderr


def test_more_than_is_free_is_refused_before_it_is_touched(tmp_path, monkeypatch):
    (tmp_path / "net.prototxt").write_text(net([1, 4], "Tile", f"tile_param {{ tiles: {2**26} }}"))
    monkeypatch.setattr(limits, "_free_bytes", lambda: 2**27)
    with pytest.raises(isobrew.DeviceError, match="128 MiB is free"):
        isobrew.load(tmp_path / "net.prototxt")([[1, 2, 3, 4]])


@pytest.mark.parametrize(("cap", "free"), [("max", 10240), ("5000", 5024)])
def test_free_memory_heeds_a_containers_cap(tmp_path, cap, free):
    files = {"proc/meminfo": "MemAvailable:  9 kB\nSwapFree:  1 kB\n"}
    files |= {"sys/fs/cgroup/memory.max": cap, "sys/fs/cgroup/memory.stat": "anon 1000\nfile 4000\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits._free_bytes(tmp_path) == free
