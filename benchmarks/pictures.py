"""Pictures a second through an ImageData layer that resizes, beside the same layer with OpenCV doing that work."""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import skimage.data

from isobrew.devices import open_device
from isobrew.frontends.caffe.data import prefetch
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net

# The files' type, width and height; the side that they are resized to; colour; the batch size
CASES = [
    ("jpg", 500, 375, 256, True, 32),
    ("png", 500, 375, 256, True, 32),
    ("jpg", 500, 375, 256, False, 32),
    ("png", 500, 375, 256, False, 32),
    ("bmp", 500, 375, 256, True, 32),
    ("jpg", 512, 512, 256, True, 32),
    ("jpg", 4000, 3000, 256, True, 2),
    ("jpg", 64, 64, 256, True, 32),
    ("jpg", 64, 64, 48, True, 128),
    ("png", 32, 32, 28, True, 128),
    ("grey.png", 28, 28, 32, False, 128),
]
LAYER = """layer {{ name: "in" type: "ImageData" top: "x" top: "label" data_param {{ prefetch: {} }}
  image_data_param {{ source: "list.txt" new_height: {side} new_width: {side} is_color: {} batch_size: {} }} }}"""


def opencv_read(path, color, where):
    with open(path, "rb") as file:
        return np.atleast_3d(cv2.imdecode(np.frombuffer(file.read(), np.uint8), int(color)))


def opencv_resize(image, height, width):
    return np.atleast_3d(cv2.resize(image, (width, height)))


def write_pictures(kind, width, height):
    """A photograph with a sensor's noise, so that it does not compress unusually well."""
    photo, rng = cv2.resize(skimage.data.astronaut(), (width, height)), np.random.default_rng(0)
    photo = photo[:, :, 1].copy() if kind.startswith("grey") else photo
    for k in range(4):
        cv2.imwrite(f"{k}.{kind}", cv2.add(photo, rng.integers(0, 8, photo.shape, np.uint8)))
    Path("list.txt").write_text("".join(f"{k}.{kind} {k}\n" for k in range(4)))


def batches_a_second(seconds):
    net = Net(read_net("net.prototxt"), pb.NetState(phase=pb.TEST), open_device, 0)
    net.forward()
    first, count, start = net.blobs["x"].data.copy(), 0, time.perf_counter()
    while (taken := time.perf_counter() - start) < seconds or count < 8:
        net.forward()
        count += 1
    prefetch._finish_loading()  # so that nothing is left loading during the next turn
    return count / taken, first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each takes; a figure is their median")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()
    print(f"| Files | To | Prefetch | isobrew | OpenCV {cv2.__version__} | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for kind, width, height, side, color, batch in CASES:
            write_pictures(kind, width, height)
            for depth in 0, 4:
                Path("net.prototxt").write_text(LAYER.format(depth, str(color).lower(), batch, side=side))
                rates = []
                for _ in range(options.rounds):
                    ours, pixels = batches_a_second(options.seconds)
                    with mock.patch.multiple(
                        "isobrew.frontends.caffe.data.image_list", read_image=opencv_read, resize=opencv_resize
                    ):
                        theirs, expected = batches_a_second(options.seconds)
                    np.testing.assert_array_equal(pixels, expected)
                    rates.append((ours * batch, theirs * batch, ours / theirs))
                ours, theirs, ratio = map(statistics.median, zip(*rates, strict=True))
                case = f"{width}x{height} {kind} | {side}x{side} {'colour' if color else 'grey'} | {depth}"
                print(f"| {case} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
