"""Databases of AnnotatedDatums, and layers that read them."""

import io

import lmdb
import numpy as np
from PIL import Image

from isobrew.frontends.caffe.formats.schema import pb

DISTORT = """distort_param { brightness_prob: 0.5 brightness_delta: 32 contrast_prob: 0.5 contrast_lower: 0.5
  contrast_upper: 1.5 hue_prob: 0.5 hue_delta: 18 saturation_prob: 0.5 saturation_lower: 0.5 saturation_upper: 1.5
  random_order_prob: 0.3 }"""
EVERYTHING = f"""{DISTORT} expand_param {{ prob: 0.5 max_expand_ratio: 3 }} emit_constraint {{}} mirror: true
  resize_param {{ height: 14 width: 18 interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }}
  crop_h: 12 crop_w: 17 mean_value: [104, 117, 123] scale: 0.017"""


def sampler(constraint="", more="max_sample: 1 max_trials: 20"):
    ranges = "min_scale: 0.3 min_aspect_ratio: 0.5 max_aspect_ratio: 2"
    return f"batch_sampler {{ sampler {{ {ranges} }} sample_constraint {{ {constraint} }} {more} }} "


def record(image, objects=(), encoded=True, **fields):
    """From planes in BGR order, and rows of class, four corners and optionally difficult. None gives it no type."""
    datum = pb.Datum(channels=len(image), height=image.shape[1], width=image.shape[2], encoded=encoded, **fields)
    if encoded:
        Image.fromarray(image[0] if len(image) == 1 else image[::-1].transpose(1, 2, 0)).save(
            png := io.BytesIO(), "PNG"
        )
        datum.data = png.getvalue()
    elif image.dtype == np.uint8:
        datum.data = image.tobytes()
    else:
        datum.float_data.extend(image.ravel())
    message = pb.AnnotatedDatum(datum=datum, type=None if objects is None else pb.AnnotatedDatum.BBOX)
    for k, (label, *numbers) in enumerate(objects or ()):
        box = dict(zip(("xmin", "ymin", "xmax", "ymax", "difficult"), numbers, strict=False))
        message.annotation_group.add(group_label=label).annotation.add(instance_id=k, bbox=box)
    return message.SerializeToString()


def write_records(records):
    with lmdb.open("db", map_size=1 << 24, sync=False) as database, database.begin(write=True) as transaction:
        transaction.cursor().putmulti([(b"%08d" % k, value) for k, value in enumerate(records)])


def mixed_records():
    """Five sizes, with none to two objects."""
    objects = [(1, 0.125, 0.25, 0.5, 0.875), (2, 0.375, 0.125, 0.9375, 0.625, True)]
    pictures = (np.arange(3 * (20 + k) * (40 - 3 * k)).reshape(3, 20 + k, -1) ** 2 // 7 % 256 for k in range(5))
    return [record(picture.astype(np.uint8), objects[: (k + 1) % 3]) for k, picture in enumerate(pictures)]


def annotated_layer(transform="", own="", data="batch_size: 1"):
    return f"""layer {{ name: "in" type: "AnnotatedData" top: "x" top: "label" transform_param {{ {transform} }}
      annotated_data_param {{ {own} }} data_param {{ source: "db" backend: LMDB {data} }} }}\n"""
