"""Small data sets, written into the current folder, and nets that read them."""

from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

from isobrew.devices import open_device
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.blobs import array_to_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net

FIELDS = {
    "Data": "data_param",
    "ImageData": "image_data_param",
    "HDF5Data": "hdf5_data_param",
    "WindowData": "window_data_param",
    "MemoryData": "memory_data_param",
    "DummyData": "dummy_data_param",
}


def build(text, phase=pb.TRAIN, seed=1):
    Path("net.prototxt").write_text(text)
    return Net(read_net("net.prototxt"), pb.NetState(phase=phase), open_device, seed)


def source_layer(kind, settings, transform=None):
    extra = "" if transform is None else f"transform_param {{ {transform} }}"
    return f'layer {{ name: "in" type: "{kind}" top: "x" top: "label" {FIELDS[kind]} {{ {settings} }} {extra} }}\n'


def source_net(kind, settings, transform=None, **options):
    return build(source_layer(kind, settings, transform), **options)


def take(net, passes=1):
    """The data and labels of the next passes, joined."""
    batches = []
    for _ in range(passes):
        net.forward()
        batches.append((net.blobs["x"].data.copy(), net.blobs["label"].data.copy()))
    return [np.concatenate(part) for part in zip(*batches, strict=True)]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def datum(image, label):
    content = {"data": image.tobytes()} if image.dtype == np.uint8 else {"float_data": image.ravel()}
    sizes = dict(zip(("channels", "height", "width"), image.shape, strict=True))
    return pb.Datum(label=label, **sizes, **content).SerializeToString()


def write_database(records, backend="LMDB"):
    """Each record is an image, labelled with its position, or the bytes to store. Returns the layer's settings."""
    items = [(b"%08d" % i, r if isinstance(r, bytes) else datum(r, i)) for i, r in enumerate(records)]
    if backend == "LMDB":
        with lmdb.open("db", map_size=1 << 26, sync=False) as database, database.begin(write=True) as transaction:
            transaction.cursor().putmulti(items)
    else:
        with pytest.importorskip("plyvel").DB("db", create_if_missing=True) as database:
            for item in items:
                database.put(*item)
    return f'source: "db" backend: {backend}'


def write_image(path, image):
    """From planes in BGR order, or a grey one."""
    Image.fromarray(image[0] if len(image) == 1 else image[::-1].transpose(1, 2, 0)).save(path)


def write_images(images, name="image {}.png"):
    for i, image in enumerate(images):
        write_image(name.format(i), image)
    Path("list.txt").write_text("".join(f"{name.format(i)} {i}\n" for i in range(len(images))))
    return 'source: "list.txt"'


def write_hdf5(images, cuts=(), name="part {}.h5"):
    parts = np.split(np.arange(len(images)), cuts)
    for i, rows in enumerate(parts):
        with h5py.File(name.format(i), "w") as file:
            file["x"], file["label"] = images[rows], rows
    Path("list.txt").write_text("".join(name.format(i) + "\n" for i in range(len(parts))))
    return 'source: "list.txt"'


def write_windows(image, *windows):
    write_image("a scene.png", image)
    lines = ["# 0", "a scene.png", *map(str, image.shape), str(len(windows)), *windows]
    Path("list.txt").write_text("\n".join(lines) + "\n")
    return 'source: "list.txt"'


def write_mean(mean):
    Path("mean.binaryproto").write_bytes(array_to_blob(mean[None]).SerializeToString())
    return 'mean_file: "mean.binaryproto"'
