"""The benchmark nets, with the shapes of their published Caffe versions and seeded weights.

Every net reads "data", and its class scores before the softmax are the blob "logits".
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isobrew.files import atomic_write
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import write_caffemodel

from .builder import Builder, Top, Uniform

LOGITS = "logits"


def alexnet(b: Builder, x: Top) -> Top:
    x = b.pool("pool1", b.lrn("norm1", b.relu(b.conv("conv1", x, 96, 11, stride=4, pad=0))), "MAX", 3, 2)
    x = b.pool("pool2", b.lrn("norm2", b.relu(b.conv("conv2", x, 256, 5, group=2))), "MAX", 3, 2)
    for index, filters, group in (3, 384, 1), (4, 384, 2), (5, 256, 2):
        x = b.relu(b.conv(f"conv{index}", x, filters, 3, group=group))
    return _dense_classifier(b, b.pool("pool5", x, "MAX", 3, 2))


def vgg16(b: Builder, x: Top) -> Top:
    for stage, (filters, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], 1):
        for index in range(1, depth + 1):
            x = b.relu(b.conv(f"conv{stage}_{index}", x, filters, 3))
        x = b.pool(f"pool{stage}", x, "MAX", 2, 2)
    return _dense_classifier(b, x)


def _dense_classifier(b: Builder, x: Top) -> Top:
    for name in "fc6", "fc7":
        x = b.dropout(b.relu(b.inner_product(name, x, 4096)))
    return b.inner_product(LOGITS, x, 1000)


INCEPTIONS = {  # filters: 1x1; before and in the 3x3; before and in the 5x5; after the pooling
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def googlenet(b: Builder, x: Top) -> Top:
    x = b.lrn("norm1", b.pool("pool1", b.relu(b.conv("conv1", x, 64, 7, stride=2)), "MAX", 3, 2))
    x = b.lrn("norm2", b.relu(b.conv("conv2", b.relu(b.conv("conv2_in", x, 64, 1)), 192, 3)))
    for name, (one, three_in, three, five_in, five, pooled) in INCEPTIONS.items():
        if name.endswith("a"):
            x = b.pool(f"pool{int(name[0]) - 1}", x, "MAX", 3, 2)
        x = b.concat(
            f"mixed{name}",
            b.relu(b.conv(f"{name}_1", x, one, 1)),
            b.relu(b.conv(f"{name}_3", b.relu(b.conv(f"{name}_3_in", x, three_in, 1)), three, 3)),
            b.relu(b.conv(f"{name}_5", b.relu(b.conv(f"{name}_5_in", x, five_in, 1)), five, 5)),
            b.relu(b.conv(f"{name}_pooled", b.pool(f"{name}_pool", x, "MAX", 3, 1, pad=1), pooled, 1)),
        )
    return b.inner_product(LOGITS, b.dropout(b.pool("pool5", x, "AVE", 7, 1), 0.4), 1000)


def resnet50(b: Builder, x: Top) -> Top:
    def unit(name: str, x: Top, filters: int, kernel: int, stride: int = 1, gain: float = 1) -> Top:
        return b.normalize(b.conv(name, x, filters, kernel, stride, bias=False), gain=gain)

    x = b.pool("pool1", b.relu(b.normalize(b.conv("conv1", x, 64, 7, stride=2))), "MAX", 3, 2)
    for stage, (width, depth) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 2):
        for block in range(depth):
            name, stride = f"res{stage}{'abcdef'[block]}", 2 if stage > 2 and not block else 1
            shortcut = x if block else unit(f"{name}_skip", x, 4 * width, 1, stride)
            y = b.relu(unit(f"{name}_2", b.relu(unit(f"{name}_1", x, width, 1, stride)), width, 3))
            x = b.relu(b.add(name, shortcut, unit(f"{name}_3", y, 4 * width, 1, gain=0.5)))
            if block:  # the shortcut was positive already, so the ReLU takes little away
                x = x._replace(power=1.8 * x.power)
    return b.inner_product(LOGITS, b.pool("pool5", x, "AVE", 7, 1), 1000)


def squeezenet(b: Builder, x: Top) -> Top:
    x = b.relu(b.conv("conv1", x, 64, 3, stride=2, pad=0))
    for index, width in enumerate([16, 16, 32, 32, 48, 48, 64, 64], 2):
        if index in (2, 4, 6):
            x = b.pool(f"pool{index - 1}", x, "MAX", 3, 2)
        x = b.relu(b.conv(f"fire{index}_in", x, width, 1))
        x = b.concat(f"fire{index}", *(b.relu(b.conv(f"fire{index}_{k}", x, 4 * width, k)) for k in (1, 3)))
    return b.global_average(LOGITS, b.relu(b.conv("conv10", b.dropout(x), 1000, 1)))


def mobilenet_blocks(b: Builder, x: Top) -> Iterator[Top]:
    x = b.relu(b.normalize(b.conv("conv1", x, 32, 3, stride=2, bias=False)))
    for index, filters in enumerate([64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], 2):
        stride = 2 if 64 < filters != x.channels else 1
        x = b.relu(b.normalize(b.conv(f"conv{index}_dw", x, x.channels, 3, stride, group=x.channels, bias=False)))
        x = b.relu(b.normalize(b.conv(f"conv{index}_pw", x, filters, 1, bias=False)))
        yield x


def mobilenet_v1(b: Builder, x: Top) -> Top:
    *_, x = mobilenet_blocks(b, x)
    return b.conv(LOGITS, b.global_average("pool", x), 1000, 1)


def mobilenet_v2(b: Builder, x: Top) -> Top:
    """As its Caffe port has it: plain ReLU, and the stages of 64 and 96 channels at 28 and 14 pixels."""

    def unit(name: str, x: Top, filters: int, kernel: int, stride: int = 1, group: int = 1) -> Top:
        return b.normalize(b.conv(name, x, filters, kernel, stride, group=group, bias=False), f"{name}_norm")

    x = b.relu(unit("conv1", x, 32, 3, 2))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 1), (96, 3, 2), (160, 3, 2), (320, 1, 1)]
    for stage, (filters, depth, stride) in enumerate(stages, 1):
        for block in range(depth):
            name, wide = f"block{stage}_{block + 1}", x.channels * (6 if stage > 1 else 1)
            y = b.relu(
                unit(f"{name}_dw", b.relu(unit(f"{name}_in", x, wide, 1)), wide, 3, 1 if block else stride, wide)
            )
            y = unit(f"{name}_out", y, filters, 1)
            x = b.add(name, x, y) if block else y
    return b.conv(LOGITS, b.global_average("pool", b.relu(unit("conv_last", x, 1280, 1))), 1000, 1)


def densenet121(b: Builder, x: Top) -> Top:
    def unit(name: str, x: Top, filters: int, kernel: int) -> Top:
        return b.conv(name, b.relu(b.normalize(x, f"{name}_in")), filters, kernel, bias=False)

    x = b.relu(b.normalize(b.conv("conv1", x, 64, 7, stride=2, bias=False), "conv1_norm"))
    x = b.pool("pool1", x, "MAX", 3, 2, pad=1, floor=True)
    for stage, depth in enumerate([6, 12, 24, 16], 2):
        for block in range(1, depth + 1):
            name = f"dense{stage}_{block}"
            x = b.concat(name, x, unit(f"{name}_3", unit(f"{name}_1", x, 128, 1), 32, 3))
        if stage < 5:
            x = b.pool(f"pool{stage}", unit(f"transition{stage}", x, x.channels // 2, 1), "AVE", 2, 2)
    return b.conv(LOGITS, b.global_average("pool5", b.relu(b.normalize(x, "last_norm"))), 1000, 1)


def convnext(b: Builder, x: Top) -> Top:
    """ConvNeXt-Atto's shapes, around 7x7 depthwise filters, with the BatchNorm and ReLU that Caffe has."""
    for stage, (width, depth) in enumerate([(40, 2), (80, 2), (160, 6), (320, 2)], 1):
        step = 4 if stage == 1 else 2
        x = b.normalize(b.conv(f"down{stage}", x, width, step, stride=step, pad=0))
        for block in range(1, depth + 1):
            name = f"block{stage}_{block}"
            y = b.normalize(b.conv(f"{name}_dw", x, width, 7, group=width))
            x = b.add(name, x, b.conv(f"{name}_out", b.relu(b.conv(f"{name}_in", y, 4 * width, 1)), width, 1))
    return b.inner_product(LOGITS, b.normalize(b.global_average("pool", x)), 1000)


def cifar10_quick(b: Builder, x: Top) -> Top:
    x = b.pool("pool1", b.conv("conv1", x, 32, 5), "MAX", 3, 2)
    x = b.relu(x)._replace(power=x.power)  # the largest in a window is seldom negative
    x = b.pool("pool2", b.relu(b.conv("conv2", x, 32, 5)), "AVE", 3, 2)
    x = b.pool("pool3", b.relu(b.conv("conv3", x, 64, 5)), "AVE", 3, 2)
    return b.inner_product(LOGITS, b.inner_product("ip1", x, 64), 10)


def face_proposals(b: Builder, x: Top) -> Top:
    """The first stage of MTCNN, which scripts reshape for every scale of every picture."""
    x = b.pool("pool1", b.prelu(b.conv("conv1", x, 10, 3, pad=0)), "MAX", 2, 2)
    x = b.prelu(b.conv("conv3", b.prelu(b.conv("conv2", x, 16, 3, pad=0)), 32, 3, pad=0))
    b.conv("boxes", x, 4, 1)
    return b.conv(LOGITS, x, 2, 1)


class Architecture(NamedTuple):
    build: Callable[[Builder, Top], Top]
    size: int = 224
    classes: int = 1000
    softmax: bool = True


NETS: dict[str, Architecture] = {
    "alexnet": Architecture(alexnet, 227),
    "googlenet": Architecture(googlenet),
    "vgg16": Architecture(vgg16),
    "resnet50": Architecture(resnet50),
    "squeezenet_v1.1": Architecture(squeezenet, 227),
    "mobilenet_v1": Architecture(mobilenet_v1),
    "mobilenet_v2": Architecture(mobilenet_v2),
    "densenet121": Architecture(densenet121, softmax=False),
    "cifar10_quick": Architecture(cifar10_quick, 32, 10),
    "convnext": Architecture(convnext),
}
EIGHT = tuple(NETS)[:8]
_ALL = NETS | {"face_proposals": Architecture(face_proposals, 12, 2)}


@functools.cache
def _build(name: str, batch: int, training: bool, plain: bool) -> Builder:
    net, b = _ALL[name], Builder(training, plain)
    b.lines.append(f'name: "{name}"')
    b.input("data", batch, 3, net.size, net.size)
    if training:
        b.input("label", batch)
    net.build(b, Top("data", 3, net.size, 1))
    if training:
        b.layer("SoftmaxWithLoss", "loss", [LOGITS, "label"], ["loss"])
    elif net.softmax:
        b.layer("Softmax", "prob", [LOGITS], ["prob"])
    return b


def deploy_text(name: str, batch: int = 1, plain: bool = False) -> str:
    """`plain` is for BVLC Caffe 1.0, which cannot round DenseNet's first pooling down: it gets the edge cut off."""
    return "\n".join(_build(name, batch, False, plain).lines) + "\n"


def train_text(name: str, batch: int, plain: bool = False) -> str:
    """With the inputs "data" and "label", and the output "loss". It takes the weights of `write_model` too."""
    return "\n".join(_build(name, batch, True, plain).lines) + "\n"


def _draw(rng: np.random.Generator, values: Uniform) -> NDArray[np.float32]:
    """One multiplication and one addition, each rounded by itself, so the bits are the same everywhere."""
    array = rng.random(values.shape, np.float32)
    array *= np.float32(values.high - values.low)
    array += np.float32(values.low)
    return array


def pictures(name: str, batch: int = 1) -> NDArray[np.float32]:
    """A seeded input with a variance of about 1. A larger batch starts with the smaller one."""
    size = _ALL[name].size
    return _draw(np.random.default_rng(1), Uniform((batch, 3, size, size), -1.75, 1.75))


def labels(name: str, batch: int) -> NDArray[np.float32]:
    return np.random.default_rng(2).integers(_ALL[name].classes, size=batch).astype(np.float32)


def write_text(path: Path, text: str) -> Path:
    with atomic_write(path) as file:
        file.write(text.encode())
    return path


def write_weights(name: str, folder: Path, parameters: list[tuple[str, str, list[Uniform]]]) -> Path:
    """Weights that the folder already has are not made again."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = folder / f"{name}-{hashlib.sha256(repr(parameters).encode()).hexdigest()[:8]}.caffemodel"
    if not weights.exists():
        rng = np.random.default_rng(0)
        layers = (
            (pb.LayerParameter(name=layer, type=kind), [_draw(rng, values) for values in blobs], None)
            for layer, kind, blobs in parameters
        )
        write_caffemodel(weights, name, layers)
    return weights


def write_model(name: str, folder: str | os.PathLike[str], batch: int = 1, plain: bool = False) -> tuple[Path, Path]:
    """The prototxt and the caffemodel."""
    weights = write_weights(name, Path(folder), _build(name, 1, False, False).parameters)
    path = Path(folder, f"{name}-{batch}{'-plain' * plain}.prototxt")
    return write_text(path, deploy_text(name, batch, plain)), weights
