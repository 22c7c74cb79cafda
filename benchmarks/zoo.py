"""Trained Caffe models in a folder, as the files that each runtime takes.

A model is a folder with deploy.prototxt, weights.caffemodel and expected.npz. The last holds pixels under the key
"input:BLOB", of which the net gets the first picture as (pixels - mean) * scale.
"""

import hashlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from isobrew.devices import open_device
from isobrew.frontends.caffe.formats.text import parse_as_written
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.opening import open_net

from .nets import write_text


def models(zoo: Path) -> list[Path]:
    return sorted(path.parent.resolve() for path in zoo.glob("*/deploy.prototxt"))


def _without_suppression(model: Path, shortened: Path) -> tuple[Path, list[str]]:
    """A detector ends at its offsets and scores, since runtimes pick, order and pad the boxes differently."""
    net = parse_as_written(model.read_text(), str(model))
    if not net.layer or net.layer[-1].type != "DetectionOutput":
        return model, []
    outputs = list(net.layer.pop().bottom[:2])
    return write_text(shortened, str(net)), outputs


def prepared(source: Path, folder: Path) -> dict[str, Any]:
    """The arguments of the runtimes. The input and the ONNX export are written to the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    model, outputs = _without_suppression(source / "deploy.prototxt", folder / f"{source.name}-shortened.prototxt")
    weights = source / "weights.caffemodel"
    net = open_net(model, weights, open_device("cpu"))
    assert isinstance(net, Net)
    (name,), outputs = net.inputs, outputs or list(net.outputs)
    with np.load(source / "expected.npz") as stored:
        x = ((stored[f"input:{name}"][:1] - stored["mean"]) * stored["scale"]).astype(np.float32)
    digest = hashlib.sha256(model.read_bytes() + weights.read_bytes() + repr(x.shape).encode()).hexdigest()
    data, exported = (folder / f"{source.name}-{digest[:8]}{suffix}" for suffix in (".npy", ".onnx"))
    np.save(data, x)
    if importlib.util.find_spec("onnx") and not exported.exists():
        from isobrew.export.model import export, save

        net.blobs[name].reshape(*x.shape)
        net.reshape()
        save(export(net, outputs), exported)
    paths = {"model": model, "weights": weights, "data": data, "exported": exported}
    return {key: str(path) for key, path in paths.items()} | {"outputs": outputs}
