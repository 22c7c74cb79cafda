"""Run every deploy net of a zoo forward with seeded weights and inputs, and print a digest of all its blobs.

The zoo is a folder with nets/NAME.prototxt and trained/NAME/deploy.prototxt. Two devices must print the same lines:

    python tools/run_zoo.py ZOO > cpu.txt
    python tools/run_zoo.py ZOO --device opencl | diff - cpu.txt

Solvers, and nets that need a data set or a Python layer, are passed over. The exit status is 1 if a net fails or gives
an output that is not finite.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np

from isobrew.devices import open_device
from isobrew.digest import digest
from isobrew.errors import Error, ModelWarning
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.convolution import Convolution, Deconvolution
from isobrew.frontends.caffe.layers.core.inner_product import InnerProduct
from isobrew.frontends.caffe.net.net import Net
from isobrew.identify import Kind, identify
from isobrew.ir.arithmetic import ARITHMETICS, choose_arithmetic

NEEDS_MORE = {"Python", "Data", "ImageData", "HDF5Data", "WindowData", "AnnotatedData"}


def find_nets(zoo):
    nets = {f"trained/{path.parent.name}": path for path in sorted(zoo.glob("trained/*/deploy.prototxt"))}
    return nets | {f"nets/{path.stem}": path for path in sorted(zoo.glob("nets/*.prototxt"))}


def is_deploy_net(path):
    return identify(path.read_bytes()) != Kind.SOLVER and NEEDS_MORE.isdisjoint(
        layer.type for layer in read_net(path).net.layer
    )


def uniform(rng, shape, low, high):
    """One multiplication and one addition, so that the numbers are the same on every machine."""
    return rng.random(shape, np.float32) * np.float32(high - low) + np.float32(low)


def seed_weights(net, rng):
    """Weights that roughly keep the signal's size, with small biases, and statistics and scales near 1."""
    for layer in (step.layer for step in net.steps):
        for index, blob in enumerate(layer.blobs):
            if isinstance(layer, Convolution | InnerProduct) and index == 0:
                inputs = blob.shape[0] if isinstance(layer, Deconvolution) else blob.count // blob.shape[0]
                reach = float(np.sqrt(3 / inputs))
                bounds = -reach, reach
            else:
                is_offset = index in {"BatchNorm": (0, 4), "BN": (1, 2), "Bias": (0,)}.get(layer.type, (1,))
                bounds = (-0.1, 0.1) if is_offset else (0.8, 1.2)
            blob.storage.write(uniform(rng, blob.shape, *bounds))


def seed_inputs(net, rng):
    """Noise, but for what region-based detectors read as coordinates."""
    for name in net.inputs:
        blob = net.blobs[name]
        if name == "im_info":
            values = [*net.blobs[net.inputs[0]].shape[2:], *[1] * (blob.count - 2)]
        elif name == "rois":
            values = [[0, 8, 16, 150, 100]] * blob.shape[0]
        else:
            values = uniform(rng, blob.shape, -1, 1)
        blob.storage.write(np.reshape(values, blob.shape))
    for step in net.steps:
        if step.layer.type == "MemoryData":
            step.layer.set_arrays(uniform(rng, step.tops[0].shape, -1, 1), np.zeros(step.tops[1].shape))


def run(path, device, seed, arithmetic):
    """The digest, and the outputs that are not finite."""
    net = Net(read_net(path), pb.NetState(phase=pb.TEST), lambda: device, seed, arithmetic=arithmetic)
    rng = np.random.default_rng(seed)
    seed_weights(net, rng)
    seed_inputs(net, rng)
    net.forward()

    def values(name):
        return net.blobs[name].storage.copy(net.blobs[name].shape)

    return digest(map(values, net.blobs)), [name for name in net.outputs if not np.isfinite(values(name)).all()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("words", nargs="*", help="run only the nets whose name contains one of these")
    parser.add_argument("--device", help="by default ISOBREW_DEVICE, or cpu")
    parser.add_argument("--arithmetic", choices=ARITHMETICS, help="by default ISOBREW_ARITHMETIC, or float32")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", ModelWarning)
    device, ran, failed = open_device(args.device), 0, 0
    for name, path in find_nets(args.zoo).items():
        try:
            if (args.words and not any(word in name for word in args.words)) or not is_deploy_net(path):
                continue
            found, broken = run(path, device, args.seed, choose_arithmetic(args.arithmetic))
            result = f"FAIL: {', '.join(broken)} not finite" if broken else found[:32]
        except Error as error:
            result = f"FAIL: {error}"
        print(f"{name:32} {result}", flush=True)
        ran, failed = ran + 1, failed + result.startswith("FAIL")
    if not ran:
        parser.error(f"no deploy net in {args.zoo} matches")
    print(f"{ran - failed} ran, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
