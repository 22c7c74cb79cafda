"""Pictures a second through AnnotatedData, by its number of threads, with the settings of SSD's ssd_pascal.py."""

import argparse
import contextlib
import hashlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from isobrew.devices import open_device
from isobrew.devices.host import usable_cores
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net

WIDTH, HEIGHT, RECORDS, WARM_UP = 500, 375, 64, 8
CONSTRAINTS = [f"min_jaccard_overlap: {least}" for least in (0.1, 0.3, 0.5, 0.7, 0.9)] + ["max_jaccard_overlap: 1"]
SAMPLER = """batch_sampler {{ max_sample: 1 max_trials: 50 sample_constraint {{ {} }}
  sampler {{ min_scale: 0.3 max_scale: 1 min_aspect_ratio: 0.5 max_aspect_ratio: 2 }} }}"""
LAYER = """layer {{ name: "data" type: "AnnotatedData" top: "data" top: "label"
  data_param {{ source: "db" backend: LMDB batch_size: {batch} threads: {threads} }}
  annotated_data_param {{ batch_sampler {{ max_sample: 1 max_trials: 1 }} {samplers} }}
  transform_param {{ mirror: true mean_value: [104, 117, 123] emit_constraint {{ emit_type: CENTER }}
    resize_param {{ height: {side} width: {side} interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }}
    distort_param {{ brightness_prob: 0.5 brightness_delta: 32 contrast_prob: 0.5 contrast_lower: 0.5
      contrast_upper: 1.5 hue_prob: 0.5 hue_delta: 18 saturation_prob: 0.5 saturation_lower: 0.5
      saturation_upper: 1.5 }}
    expand_param {{ prob: 0.5 max_expand_ratio: 4 }} }} }}"""


def write_database():
    """A photograph with a sensor's noise, in JPEGs of about VOC's 110 kB, each with one to four objects."""
    photo, rng = np.asarray(Image.fromarray(skimage.data.astronaut()).resize((WIDTH, HEIGHT))), np.random.default_rng(0)
    with new_database("db", "LMDB") as put:
        for k in range(RECORDS):
            noisy = np.clip(photo + rng.normal(0, 6, photo.shape), 0, 255).astype(np.uint8)
            Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=96)
            record = pb.AnnotatedDatum(datum=pb.Datum(data=file.getvalue(), encoded=True), type=pb.AnnotatedDatum.BBOX)
            for label in range(1 + k % 4):
                (xmin, xmax), (ymin, ymax) = np.sort(rng.random((2, 2)))
                box = pb.NormalizedBBox(xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax)
                record.annotation_group.add(group_label=1 + label).annotation.add(bbox=box)
            put(b"%08d" % k, record.SerializeToString())


def measure(threads, options):
    """Pictures a second, the process's milliseconds of CPU for each, and a digest of the first batches."""
    samplers = " ".join(map(SAMPLER.format, CONSTRAINTS))
    Path("net.prototxt").write_text(
        LAYER.format(threads=threads, samplers=samplers, batch=options.batch, side=options.side)
    )
    net, digest = Net(read_net("net.prototxt"), pb.NetState(phase=pb.TRAIN), open_device, 0), hashlib.sha256()
    for _ in range(WARM_UP):
        net.forward()
        digest.update(net.blobs["data"].data.tobytes() + net.blobs["label"].data.tobytes())
    for _ in range(WARM_UP):  # use up what was loaded during the digests
        net.forward()
    pictures, start, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - start < options.seconds:
        net.forward()
        pictures += options.batch
    return pictures / (time.perf_counter() - start), 1000 * (time.process_time() - cpu) / pictures, digest.hexdigest()


def main():
    cores = len(usable_cores())
    parser = argparse.ArgumentParser(description=__doc__)
    default = sorted({*(2**k for k in range(cores.bit_length())), cores})
    parser.add_argument("--threads", type=int, nargs="+", default=default)
    parser.add_argument("--seconds", type=float, default=5, help="for each row")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--side", type=int, default=300)
    options, digests = parser.parse_args(), set()
    print("| Threads | Pictures a second | CPU ms a picture | Digest |\n|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.chdir(folder):
        write_database()
        for threads in options.threads:
            rate, cpu, digest = measure(threads, options)
            print(f"| {threads} | {rate:,.0f} | {cpu:.2f} | {digest[:12]} |", flush=True)
            digests.add(digest)
    if len(digests) > 1:
        raise SystemExit("the batches differ between thread counts")


if __name__ == "__main__":
    main()
