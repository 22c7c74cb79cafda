"""Seeded random nets of layers, run forward and backward."""

import random
import warnings

import numpy as np

from isobrew.errors import ModelError
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net

FILLERS = 'weight_filler { type: "xavier" } bias_filler { type: "uniform" }'
IN_PLACE = {"ReLU", "PReLU", "TanH", "Power", "BatchNorm", "Scale", "Dropout"}


def _layer(rng, shape):
    """A type, its settings, and its numbers of bottoms and of tops."""
    pick, channels, axis = rng.choice, shape[1], rng.randrange(len(shape))
    group = pick([1, 1, channels, 2 - channels % 2])
    window = f"kernel_size: {pick([1, 2, 3, 3, 3, 5])} stride: {pick([1, 1, 1, 2, 3])} pad: {pick([0, 1, 1, 2])}"
    filters = group * pick([1, 1, 3, 32] if group < 3 else [1])
    convolution = f"convolution_param {{ num_output: {filters} group: {group} {window} dilation: {pick([1, 1, 2])}"
    plain = [
        *[("Convolution", f"{convolution} {FILLERS} }}")] * 4,
        ("Deconvolution", f"{convolution} {FILLERS} }}"),
        *[("Pooling", f"pooling_param {{ pool: {pick(['MAX', 'AVE'])} {window} }}")] * 3,
        ("Pooling", "pooling_param { pool: AVE global_pooling: true }"),
        ("InnerProduct", f"inner_product_param {{ num_output: {pick([1, 7, 20])} axis: -1 {FILLERS} }}"),
        *[("BatchNorm", "")] * 3,
        *[("Scale", 'scale_param { bias_term: true filler { type: "uniform" } }')] * 3,
        *((kind, "") for kind in ("ReLU", "ReLU", "PReLU", "TanH", "Dropout", "MVN")),
        ("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"),
        ("LRN", f"lrn_param {{ local_size: 3 norm_region: {pick(['ACROSS_CHANNELS', 'WITHIN_CHANNEL'])} }}"),
        ("Softmax", f"softmax_param {{ axis: {axis} }}"),
        ("Tile", f"tile_param {{ axis: {axis} tiles: 2 }}"),
        ("Reshape", f"reshape_param {{ shape {{ dim: [0, {pick([1, shape[-1]])}, -1, {channels}] }} }}"),
    ]
    several = [
        ("Concat", f"concat_param {{ axis: {pick([1, axis])} }}", pick([2, 3]), 1),
        ("Eltwise", f"eltwise_param {{ operation: {pick(['SUM', 'PROD', 'MAX'])} }}", 2, 1),
        ("Slice", f"slice_param {{ axis: {axis} slice_point: 1 }}", 1, 2),
    ]
    return pick([(*layer, 1, 1) for layer in plain] + several * 3)


class RandomNet:
    def __init__(self, seed, folder):
        rng, self.path, self.seed = random.Random(seed), folder / f"random{seed}.prototxt", seed
        self.phase = rng.choice([pb.TRAIN, pb.TRAIN, pb.TEST])
        dims = [rng.randint(1, 3), rng.choice([1, 3, 4, 17, 32]), rng.randint(1, 12), rng.randint(1, 12)]
        text = f'force_backward: true\ninput: "data"\ninput_shape {{ dim: {dims} }}\n'
        shapes, last = {"data": tuple(dims)}, "data"
        for number in range(rng.randint(4, 14)):
            bottom = last if rng.random() < 0.75 else rng.choice(list(shapes))
            kind, settings, bottom_count, top_count = _layer(rng, shapes[bottom])
            alike = [name for name, shape in shapes.items() if shape == shapes[bottom]]
            bottoms = [bottom, *rng.choices(alike, k=bottom_count - 1)]
            in_place = kind in IN_PLACE and bottom != "data" and rng.random() < 0.6
            tops = [bottom] if in_place else [f"top{number}_{k}" for k in range(top_count)]
            line = f'layer {{ name: "layer{number}" type: "{kind}" bottom: {bottoms} top: {tops} {settings} }}\n'
            self.path.write_text(text + line)
            try:
                blobs = self.net(None).blobs
            except ModelError:  # it does not fit there
                continue
            if all(0 < blobs[top].count < 12_000 for top in tops):
                text, last = text + line, tops[-1]
                shapes |= {top: blobs[top].shape for top in tops}
        self.path.write_text(text)

    def net(self, device):
        with warnings.catch_warnings(action="ignore"):
            return Net(read_net(self.path), pb.NetState(phase=self.phase), lambda: device, self.seed)

    def results(self, device, fuse=True):
        net = self.net(device)
        net.fuse = fuse
        return self.passes(net)

    def resized_results(self, device):
        """One net's, as its batch and its pictures grow and shrink."""
        net, rng, found = self.net(device), random.Random(self.seed), []
        batch, channels, height, width = net.blobs["data"].shape
        for _ in range(6):
            more = [rng.randint(0, most) for most in (2, *[9 * (self.seed % 4 > 0)] * 2)]
            net.blobs["data"].reshape(batch + more[0], channels, height + more[1], width + more[2])
            try:
                found += self.passes(net)
            except ModelError as error:  # a layer needs the first size
                found.append(np.frombuffer(str(error).encode(), np.uint8))
        return found

    def passes(self, net):
        numbers = np.random.default_rng(self.seed)
        data, outputs = net.blobs["data"], [net.blobs[name] for name in net.outputs]
        data.data[...] = numbers.standard_normal(data.shape)
        with warnings.catch_warnings(action="ignore"):
            net.forward(keep=frozenset(outputs))
            found = [blob.data.copy() for blob in outputs]
            net.forward()
            for blob in outputs:
                blob.diff[...] = numbers.standard_normal(blob.shape)
            net.backward()
        blobs = [*net.blobs.values(), *(learnable.blob for learnable in net.learnables)]
        return found + [array.copy() for blob in blobs for array in (blob.data, blob.diff)]
