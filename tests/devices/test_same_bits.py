"""Every blob of whole nets has one digest, whatever runs them.

`--slow` runs four of the nets in more ways, `--thorough` adds the slow devices, and
`--zoo FOLDER` the trained models in that folder.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import digest, open_or_skip, skip_unless_slow

import isobrew
from benchmarks import nets
from isobrew.devices import open_device
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights

# Under float32.1 and float32.2 alike. These never change.
PINNED = {
    "alexnet": "794a8130c1cbf18e",
    "googlenet": "e0840282280d86f4",
    "vgg16": "0543d221119aef45",
    "resnet50": "b74fccb00758566f",
    "squeezenet_v1.1": "bcc815053655990f",
    "mobilenet_v1": "d8faf81712472c9c",
    "mobilenet_v2": "8fcbedfee5314541",
    "densenet121": "310634da32dc6122",
}
PINNED_GRADIENTS = {
    "cifar10_quick": (40, "c7d0c28decdb855d"),
    "resnet50": (2, "071707410e023908"),
    "mobilenet_v2": (2, "45fab31c80e744fa"),
}  # batch, digest


class Way(NamedTuple):
    device: str = "cpu"
    cap: str = "native"
    threads: int = 2
    fuse: bool = True
    place: int | None = None  # in a batch of three


WAYS = {
    "1 thread, unfused": Way(threads=1, fuse=False),
    "5 threads, avx2": Way(cap="avx2", threads=5),
    "generic": Way(cap="generic"),
    "last in a batch": Way(place=2),
    "opencl": Way("opencl"),
    "cuda": Way("cuda"),
    "cuda, unfused, inside a batch": Way("cuda", fuse=False, place=1),
}
SLOW_WAYS = {"generic", "opencl"}
SLOW_NETS = {"vgg16", "resnet50", "densenet121", "mobilenet_v1"}
QUICK_NET = "squeezenet_v1.1"


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        zoo = metafunc.config.getoption("zoo")
        trained = sorted(str(path.parent) for path in Path(zoo).glob("*/weights.caffemodel")) if zoo else []
        metafunc.parametrize("name", [*nets.EIGHT, *trained], ids=lambda name: Path(name).name, scope="module")


@pytest.fixture(scope="module")
def model(name, tmp_path_factory):
    """The two files, and one sample for each input."""
    if name in nets.EIGHT:
        files = nets.write_model(name, tmp_path_factory.mktemp("net"))
        yield files, {"data": nets.pictures(name)}
        files[1].unlink()
        return
    given = np.load(Path(name, "expected.npz"))
    pixels = {key.removeprefix("input:"): given[key][:1] for key in given if key.startswith("input:")}
    samples = {blob: np.float32((array - given["mean"]) * given["scale"]) for blob, array in pixels.items()}
    yield (Path(name, "deploy.prototxt"), Path(name, "weights.caffemodel")), samples


def blob_digests(model, way):
    (definition, weights), samples = model
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ISOBREW_CPU", way.cap)
        device = open_device("cpu", way.threads) if way.device == "cpu" else open_or_skip(way.device)
    net = Net(read_net(definition), pb.NetState(phase=pb.TEST), lambda: device, 0)
    load_weights(net, weights)
    net.fuse = way.fuse
    for blob, sample in samples.items():
        batch = [sample] if way.place is None else [sample if i == way.place else sample[..., ::-1] for i in range(3)]
        net.blobs[blob].reshape(len(batch), *sample.shape[1:])
        net.blobs[blob].data[...] = np.concatenate(batch)
    net.forward()
    arrays = {blob: found.data for blob, found in net.blobs.items()}
    if way.place is not None:  # prior boxes and lists of detections have no row for each sample
        arrays = {blob: array[way.place] for blob, array in arrays.items() if array.shape[:1] == (3,)}
    return {blob: digest(array) for blob, array in arrays.items()}


@pytest.fixture(scope="module")
def expected(model):
    return blob_digests(model, Way())


def test_the_digest_is_the_pinned_one(name, expected):
    if name not in nets.EIGHT:
        pytest.skip("only the benchmark nets are pinned")
    assert digest(np.frombuffer("".join(expected.values()).encode(), np.uint8)) == PINNED[name]


@pytest.mark.parametrize("way", WAYS)
def test_every_blob_has_the_same_bits(name, model, expected, way, request):
    if way in SLOW_WAYS and name != QUICK_NET and not request.config.getoption("thorough"):
        pytest.skip("slow: pass --thorough")
    if name in SLOW_NETS and WAYS[way].device == "cpu":
        skip_unless_slow(request)
    found = blob_digests(model, WAYS[way])
    assert len(found) > len(expected) / 2
    assert found == {blob: expected[blob] for blob in found}


@pytest.mark.parametrize("door", ["cpu", "cuda"])
def test_load_gives_the_bits_of_net(model, expected, door):
    files, samples = model
    open_or_skip(door)
    outputs = isobrew.load(*files, device=door)(**samples)
    assert {blob: digest(array) for blob, array in outputs.items()} == {blob: expected[blob] for blob in outputs}


@pytest.mark.parametrize("door", ["cpu", "cuda"])
@pytest.mark.parametrize("trained", PINNED_GRADIENTS)
def test_the_gradients_are_the_pinned_ones(trained, door, tmp_path):
    device, (batch, pinned) = open_or_skip(door), PINNED_GRADIENTS[trained]
    definition = read_net(nets.write_text(tmp_path / "train.prototxt", nets.train_text(trained, batch)))
    net = Net(definition, pb.NetState(phase=pb.TRAIN), lambda: device, 0)
    load_weights(net, nets.write_model(trained, tmp_path)[1])
    net.blobs["data"].data[...], net.blobs["label"].data[...] = (
        nets.pictures(trained, batch),
        nets.labels(trained, batch),
    )
    net.forward()
    net.backward()
    assert digest(*(learnable.blob.diff for learnable in net.learnables)) == pinned
