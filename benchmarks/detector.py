"""A training step of MobileNet-SSD at 300x300, and how much of it MultiBoxLoss takes.

BVLC Caffe lacks SSD's layers, so it and one of isobrew's entries train the same convolutions on a sum of squares.
"""

import argparse
import contextlib
import math
from pathlib import Path

import platformdirs

from isobrew.devices import open_device

from . import nets
from .builder import Builder, Top
from .contest import Contest, Entry
from .cpu import python_in
from .table import Table, print_machine, speedup

SIZE, CLASSES = 300, 21
PRIORS = ["min_size: 60 aspect_ratio: 2"] + [
    f"min_size: {least} max_size: {min(least + 45, SIZE)} aspect_ratio: [2, 3]" for least in range(105, SIZE, 45)
]
SOLVER = 'type: "SGD" base_lr: 1e-6 momentum: 0.9 weight_decay: 0.00005 lr_policy: "fixed" random_seed: 1'


def mobilenet_ssd(batch: int, with_loss: bool) -> Builder:
    b = Builder(training=True)
    b.input("data", batch, 3, SIZE, SIZE)
    *_, first, _, x = nets.mobilenet_blocks(b, Top("data", 3, SIZE, 1))
    maps = [first, x]
    for index, filters in enumerate([512, 256, 256, 128]):
        x = b.relu(b.normalize(b.conv(f"extra{index}_1", x, filters // 2, 1, bias=False)))
        maps.append(x := b.relu(b.normalize(b.conv(f"extra{index}_2", x, filters, 3, stride=2, bias=False))))
    for kind, each in ("locations", 4), ("scores", CLASSES):
        heads = [b.conv(f"{kind}{k}", x, (6 if k else 3) * each, 1).name for k, x in enumerate(maps)]
        for head in heads:
            if with_loss:
                b.layer("Permute", f"{head}/order", [head], [f"{head}/order"], "permute_param { order: [0, 2, 3, 1] }")
            b.layer("Flatten", f"{head}/flat", [head + "/order" * with_loss], [f"{head}/flat"])
        b.layer("Concat", kind, [f"{head}/flat" for head in heads], [kind])
    if not with_loss:
        for kind, top in ("locations", "other_loss"), ("scores", "loss"):
            b.layer("Reduction", top, [kind], [top], "reduction_param { operation: SUMSQ coeff: 1e-5 } loss_weight: 1")
        return b
    for k, (x, sizes) in enumerate(zip(maps, PRIORS, strict=True)):
        settings = f"prior_box_param {{ {sizes} variance: [0.1, 0.1, 0.2, 0.2] }}"
        b.layer("PriorBox", f"priors{k}", [x.name, "data"], [f"priors{k}"], settings)
    b.layer("Concat", "priors", [f"priors{k}" for k in range(len(maps))], ["priors"], "concat_param { axis: 2 }")
    b.input("label", 1, 1, 1, 8)
    settings = f"multibox_loss_param {{ num_classes: {CLASSES} code_type: CENTER_SIZE }}"
    flows = "propagate_down: [true, true, false, false]"
    b.layer("MultiBoxLoss", "loss", ["locations", "scores", "priors", "label"], ["loss"], f"{settings} {flows}")
    return b


def files(folder: Path, batch: int, with_loss: bool) -> dict[str, str]:
    net = mobilenet_ssd(batch, with_loss)
    weights, text = nets.write_weights("mobilenet_ssd", folder, net.parameters), "\n".join(net.lines)
    path = folder / f"mobilenet_ssd-{batch}{'-loss' * with_loss}.solver"
    return {"solver": str(nets.write_text(path, f"{SOLVER}\nnet_param {{\n{text}\n}}\n")), "weights": str(weights)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--bvlc", type=python_in, metavar="PATH", help="a Python that imports BVLC Caffe")
    parser.add_argument("--device", default="cpu", help="isobrew's")
    parser.add_argument("--batch", type=int, default=24, help="pictures in a step")
    parser.add_argument("--threads", type=int, default=2, help="on the CPU")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime takes")
    options, folder = parser.parse_args(), platformdirs.user_cache_path("isobrew-benchmarks")

    print_machine("numpy|llvmlite", open_device(options.device).description)
    environment = dict.fromkeys(["ISOBREW_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(options.threads))
    environment["ISOBREW_DEVICE"], factory = options.device, "runtimes.detector_training"
    plain, whole = (files(folder, options.batch, with_loss) for with_loss in (False, True))
    entries = [
        Entry("isobrew, sum of squares", factory, plain | {"gpu": options.device != "cpu"}, environment),
        Entry("isobrew", factory, whole | {"gpu": options.device != "cpu"}, environment, tolerance=math.inf),
        Entry("BVLC Caffe, sum of squares", factory, plain | {"gpu": False}, environment, options.bvlc),
    ]
    with contextlib.closing(Contest(options.rounds, budget=0.5, patience=600)) as contest:
        without, own, peer = contest.race(entries).values()
    share = f"{1 - without.seconds / own.seconds:.1%}" if own.seconds and without.seconds else "-"
    headings = ["Batch", *(entry.name for entry in entries), "Speed over BVLC Caffe", "The loss's share"]
    with Table(f"A training step of MobileNet-SSD on {options.device}, ms", headings) as table:
        table.row(str(options.batch), without, own, peer, speedup(own, [peer]), share)
    raise SystemExit(1 if Table.failures else 0)


if __name__ == "__main__":
    main()
