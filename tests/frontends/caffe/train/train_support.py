"""Small training jobs, written into the current folder."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import caffe
from caffe._mode import Mode
from isobrew.devices.cpu.device import CpuDevice
from isobrew.devices.cpu.isa import choose
from isobrew.frontends.caffe.net.weights import weights_digest

FILLED = 'weight_filler { type: "xavier" }'
SGD = 'base_lr: 0.05 momentum: 0.9 weight_decay: 0.001 lr_policy: "fixed"'


def layer(kind, bottoms, tops, settings="", name=None):
    blobs = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in tops.split()]
    return f'layer {{ name: "{name or kind.lower()}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def dense(bottom, top, outputs, settings="", more=""):
    return layer(
        "InnerProduct", bottom, top, f"inner_product_param {{ num_output: {outputs} {FILLED} {more} }} {settings}", top
    )


def inputs(**shapes):
    listed = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("Input", "", " ".join(shapes), f"input_param {{ {listed} }}")


LOSS = layer("SoftmaxWithLoss", "scores label", "loss", name="loss")
PICTURES = layer(
    "ImageData",
    "",
    "data label",
    """image_data_param { source: "pictures.txt" batch_size: 4 shuffle: true }
    transform_param { crop_size: 7 mirror: true mean_value: 128 scale: 0.02 }""",
)
# Everything that is random, or that other runtimes sum in an order of the moment.
CONVNET = (
    PICTURES
    + layer("Convolution", "data", "conv", f"convolution_param {{ num_output: 4 kernel_size: 3 {FILLED} }}")
    + layer("BatchNorm", "conv", "conv")
    + layer("ReLU", "conv", "conv")
    + layer("LRN", "conv", "norm", "lrn_param { local_size: 3 }")
    + layer("Pooling", "norm", "pool", "pooling_param { kernel_size: 3 stride: 2 }")
    + layer("Dropout", "pool", "pool")
    + dense("pool", "scores", 3)
    + LOSS
)
ROWS = layer("HDF5Data", "", "data label", 'hdf5_data_param { source: "rows.txt" batch_size: 4 }')
ACCURACY = layer("Accuracy", "scores label", "accuracy", "include { phase: TEST }")
CLASSIFIER = ROWS + dense("data", "hidden", 5) + layer("ReLU", "hidden", "hidden") + dense("hidden", "scores", 3) + LOSS


def write_rows(data=None, label=None):
    """40 rows, with the given changes by row."""
    rows = np.random.default_rng(0).standard_normal((40, 6), np.float32)
    arrays = {"data": rows, "label": rows[:, :3].argmax(1).astype(np.float32)}
    for name, changes in ("data", data), ("label", label):
        for row, value in (changes or {}).items():
            arrays[name][row] = value
    with h5py.File("rows.h5", "w") as file:
        file.update(arrays)
    Path("rows.txt").write_text("rows.h5\n")
    return arrays


def write_pictures():
    for i, picture in enumerate(np.random.default_rng(0).integers(0, 256, (10, 9, 9, 3), np.uint8)):
        Image.fromarray(picture[:, :, ::-1]).save(f"{i}.png")
    Path("pictures.txt").write_text("".join(f"{i}.png {i % 3}\n" for i in range(10)))


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    write_rows()
    write_pictures()


def write_job(net, settings, seed=1):
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(f'net: "net.prototxt" random_seed: {seed} solver_mode: CPU {settings}')
    return "solver.prototxt"


def make_solver(net, settings=SGD, seed=1):
    return caffe.get_solver(write_job(net, settings, seed))


def digest_of(solver):
    return weights_digest(solver.net._isobrew_net)


def trained(net, settings=SGD, seed=1, iterations=8):
    solver = make_solver(net, settings, seed)
    solver.step(iterations)
    return digest_of(solver)


class Card(CpuDevice):
    """The CPU's kernels in memory of their own, as on a GPU. It counts how often the host waits for it."""

    shares_host_memory = False
    waits = 0

    def read(self, placed, out):
        self.waits += 1
        super().read(placed, out)

    def synchronize(self):
        self.waits += 1


def use_card(monkeypatch):
    card = Card(choose("native"), 1)
    monkeypatch.setattr("caffe._mode.open_device", lambda name: card)
    assert Mode().device() is card
    return card
