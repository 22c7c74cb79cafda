"""Trials of the forks' data: annotations, label maps, annotated records, lists and pictures."""

import json
import struct
import zlib
from pathlib import Path

import annotated_records as annotated
import numpy as np
from google.protobuf import text_format
from mutations import command, mutate_bytes, mutate_json, mutate_message, mutate_text, spoil_text
from PIL import Image

import caffe
from isobrew.frontends.caffe.formats.schema import pb

OBJECT = """<object><name>{}</name><difficult>0</difficult>
<bndbox><xmin>1</xmin><ymin>2.5</ymin><xmax>7</xmax><ymax>8</ymax></bndbox></object>\n"""
ENTRY = {"category_id": 18, "bbox": [1, 2.5, 6, 5.5], "iscrowd": 0}
ANNOTATIONS = {
    "xml": '<?xml version="1.0"?>\n<annotation><size><width>10</width><height>9</height></size>\n'
    + "".join(map(OBJECT.format, ["cat", "18"]))
    + "</annotation>",
    "json": json.dumps({"image": {"width": 10, "height": 9}, "annotation": [ENTRY, ENTRY]}, indent=1),
    "txt": "1 1 2.5 7 8\n2 0 0 10 9\n",
}
FILES = {
    "map": 'item { name: "none" label: 0 }\nitem { name: "cat" label: 1 }\nitem { name: "18" label: 2 }\n',
    "names": "cat 1 Cat\n18 2 Dog\n",
    "ids": "0 7\n1 8\n",
    "sizes": "a 9 10\nb 30 23\n",
    "objects": "0.png objects.0\n1.png objects.1\n",
    "pairs": "0.png map0.png\n1.png map1.png\n",
    "labels": "0.png 1\n1.png 2\n",
    "rows": "0.png 1 2 3\n1.png 4 5 0\n",
}
PAIRS, RECORDS = 'source: "pairs" batch_size: 2', 'data_param { source: "db" backend: LMDB batch_size: 2 }'
LABELS, ROWS = PAIRS.replace("pairs", "labels"), PAIRS.replace("pairs", "rows")
NOISE = """noise_param { gauss_blur: true hist_eq: true clahe: true jpeg: 50 erode: true posterize: true
  saltpepper: true saltpepper_param { fraction: 0.1 value: 3 } }"""
LISTED = [  # a fork, a type, its settings and its transform_param
    ("", "DenseImageData", f"dense_image_data_param {{ {PAIRS} crop_height: 5 crop_width: 6 }}", ""),
    ("", "DenseImageData", f"dense_image_data_param {{ {PAIRS} new_height: 5 new_width: 6 }}", ""),
    ("", "ImageLabelmapData", f"image_data_param {{ {PAIRS} }}", "crop_size: 6"),
    ("", "ImageSegData", f"image_data_param {{ {PAIRS} label_type: PIXEL }}", "crop_size: 8 scale_factors: [0.7, 2]"),
    ("", "ImageSegData", f"image_data_param {{ {LABELS} label_type: IMAGE }}", "crop_height: 4 crop_width: 12"),
    ("ocr", "ImageData", f"image_data_param {{ {ROWS} }}", ""),
    ("nvcaffe", "ImageData", f"image_data_param {{ {LABELS} short_side: 8 }}", "crop_size: 6"),
    ("", "ImageData", f"image_data_param {{ {LABELS} }}", f"resize_param {{ height: 5 width: 6 }} {NOISE}"),
]
STORED = [
    ("ocr", "Data", RECORDS, ""),
    ("", "Data", RECORDS, "crop_size: 6 random_aspect_ratio_param { min_area_ratio: 0.1 aspect_ratio_change: 0.75 }"),
    ("", "Data", RECORDS, "crop_size: 6 random_resize_param { min_size: 6 max_size: 12 }"),
    ("", "Data", RECORDS, "crop_size: 6 img_rand_resize_lower: 6 img_rand_resize_upper: 9 vertical_stretch_lower: 0.8"),
    ("", "Data", RECORDS, "var_sz_img_rand_resize_lower: 6 var_sz_img_rand_resize_upper: 9 var_sz_img_rand_crop: 6"),
]
RESIZE = "resize_param {{ height: 14 width: 18 resize_mode: {} }}"
AUGMENTED = [  # a transform_param, an annotated_data_param and a batch size
    ("", "", 1),
    (annotated.EVERYTHING, annotated.sampler("min_jaccard_overlap: 0.1") + annotated.sampler(), 2),
    (RESIZE.format("FIT_LARGE_SIZE_AND_PAD pad_mode: MIRRORED") + NOISE, "yolo_data_type: 1", 2),
    (RESIZE.format("FIT_SMALL_SIZE height_scale: 5 width_scale: 5"), annotated.sampler(), 1),
    (RESIZE.format("WARP prob: 0.5") + " further_" + RESIZE.format("WARP prob: 0.5"), "yolo_data_jitter: 0.3", 2),
]
DETECTOR = """input: ["loc", "conf", "priors", "truth"]
input_shape [{ dim: [2, 4] }, { dim: [2, 3] }, { dim: [1, 2, 4] }, { dim: [1, 1, 1, 8] }]
layer { name: "found" type: "DetectionOutput" bottom: ["loc", "conf", "priors"] top: "found" detection_output_param {
  num_classes: 3 save_output_param { output_directory: "results" output_format: "FORMAT"
    label_map_file: "map" name_size_file: "sizes" } } }
layer { name: "scores" type: "DetectionEvaluate" bottom: ["found", "truth"] top: "scores"
  detection_evaluate_param { num_classes: 3 name_size_file: "sizes" } }"""


def _write_files():
    for name, text in FILES.items():
        Path(name).write_text(text)
    pixels = np.arange(270, dtype=np.uint8).reshape(9, 10, 3)
    for k in range(2):
        Image.fromarray(pixels).save(f"{k}.png")
        Image.fromarray(pixels[:, :, k]).save(f"map{k}.png")


def _layer(fork, kind, settings, transform):
    layer = f'layer {{ name: "in" type: "{kind}" top: ["x", "label"] {settings} transform_param {{ {transform} }} }}'
    return fork, text_format.Parse(layer, pb.NetParameter())


def _spoil_settings(rng, net):
    blocks = [value for field, value in net.layer[0].ListFields() if field.name.endswith("_param")]
    for _ in range(rng.choice([1, 1, 2])):
        mutate_message(rng, rng.choice([*blocks, net.layer[0].transform_param]), present=0.7)


def _read(rng, fork, net):
    Path("net.prototxt").write_text(f"# fork: {fork}\n" * bool(fork) + str(net))
    caffe.set_random_seed(rng.randrange(100))
    reader = caffe.Net("net.prototxt", rng.choice([caffe.TRAIN, caffe.TEST]))
    for _ in range(2):
        reader.forward()


def annotations(rng):
    """A picture's objects, or the list of such files. The database that they give is then read."""
    _write_files()
    kind, roll = rng.choice(list(ANNOTATIONS)), rng.random()
    for k in range(2):
        Path(f"objects.{k}").write_text(ANNOTATIONS[kind])
    if kind == "json" and roll < 0.5:
        mutate_json(rng, record := json.loads(ANNOTATIONS[kind]))
        Path("objects.1").write_text(json.dumps(record))
    else:
        spoil_text(rng, "objects.1" if roll < 0.85 else "objects")
    flags = "--anno_type=detection", f"--label_type={kind}", "--label_map_file=map"
    size = rng.choice([[], [], [], ["--encoded"], [f"--m{rng.choice(['in', 'ax'])}_dim={rng.choice([1, 12, 2**31])}"]])
    command("convert_annoset", *flags, *size, ".", "objects", "db")
    _read(rng, "", annotated.annotated_layer())


def label_maps(rng):
    """And the lists of names, ids and sizes, in each tool and layer that reads one."""
    _write_files()
    spoil_text(rng, name := rng.choice(["map", "map", "names", "ids", "sizes", "objects"]))
    if name == "names":
        command("create_label_map", "names", "map")
    if name in ("ids", "objects"):
        command("get_image_size", "--name_id_file=ids", ".", "objects", "sizes")
    elif name != "sizes" and rng.random() < 0.5:
        Path("objects.0").write_text(ANNOTATIONS["xml"])
        command("convert_annoset", "--anno_type=detection", "--label_map_file=map", ".", "objects", "db")
        return
    Path("net.prototxt").write_text(DETECTOR.replace("FORMAT", rng.choice(["VOC", "COCO", "ILSVRC"])))
    net = caffe.Net("net.prototxt", caffe.TEST)
    net.blobs["conf"].data[...], net.blobs["priors"].data[...] = 0.5, [0.1, 0.1, 0.6, 0.6]
    net.blobs["truth"].data[...] = 0, 1, 0, 0.1, 0.1, 0.5, 0.5, 0
    net.forward()


def records(rng):
    """A database's messages, or the settings of the layer that reads them."""
    stored, roll = annotated.mixed_records()[:3], rng.random()
    stored.append(annotated.record(np.ones((3, 8, 9), rng.choice(["u1", "u1", "f4"])), [(1, 0, 0, 1, 1)], False))
    if rng.random() < 0.75:
        transform, own, count = rng.choice(AUGMENTED)
        text, message = annotated.annotated_layer(transform, own, f"batch_size: {count}"), pb.AnnotatedDatum
        fork, net = "", text_format.Parse(text, pb.NetParameter())
    else:
        (fork, net), message = _layer(*rng.choice(STORED)), pb.Datum
        stored = [pb.AnnotatedDatum.FromString(rng.choice(stored)).datum.SerializeToString()] * 4
    rng.shuffle(stored)
    if roll < 0.45:
        _spoil_settings(rng, net)
    elif roll < 0.55:
        stored[k] = mutate_bytes(rng, stored[k := rng.randrange(2)])
    else:
        record = message.FromString(stored[k := rng.randrange(2)])
        for _ in range(rng.randint(1, 3)):
            mutate_message(rng, record, present=0.8)
        stored[k] = record.SerializeToString()
    annotated.write_records(stored)
    _read(rng, fork, net)


def lists(rng):
    """The list of a fork's data layer, or its settings."""
    _write_files()
    fork, net = _layer(*rng.choice(LISTED))
    if rng.random() < 0.5:
        _spoil_settings(rng, net)
    else:
        for name in "pairs", "labels", "rows":
            spoil_text(rng, name)
    _read(rng, fork, net)


def _with_checksums(png):
    """So that the damage gets past them."""
    png, start = bytearray(png), 8
    while start + 12 <= len(png) and (end := start + 8 + int.from_bytes(png[start : start + 4])) + 4 <= len(png):
        png[end : end + 4], start = zlib.crc32(png[start + 4 : end]).to_bytes(4), end + 4
    return bytes(png)


def _spoiled_picture(rng):
    from frontends.caffe.data.picture_corpus import CORPUS

    family = rng.choice(sorted({name.partition("-")[0] for name in CORPUS}))
    content, roll = CORPUS[rng.choice([name for name in CORPUS if name.startswith(family)])](), rng.random()
    if family == "netpbm" and roll < 0.5:
        return mutate_text(rng, content[:40]) + content[40:]
    # Sizes and offsets lie at the start, or in a TIFF at either end.
    start = rng.choice([0, 0, max(len(content) - 200, 0)])
    if roll < 0.4:
        number = struct.pack(rng.choice("<>") + "I", rng.choice([0, 1, 255, 9000, 2**15, 2**16 - 1, 2**31, 2**32 - 1]))
        at, number = start + rng.randrange(rng.choice([32, 200])), rng.choice([number, number[:2], number[2:]])
        content = content[:at] + number + content[at + len(number) :]
    else:
        start, stop = (start, start + 200) if roll < 0.8 else (0, len(content))
        content = content[:start] + mutate_bytes(rng, content[start:stop]) + content[stop:]
    return _with_checksums(content) if family == "png" else content


def pictures(rng):
    """As an image, a map of classes or a record."""
    _write_files()
    Path(name := rng.choice(["0.png", "map0.png", "record"])).write_bytes(_spoiled_picture(rng))
    if name == "record":
        datum = pb.Datum(data=Path(name).read_bytes(), encoded=True)
        annotated.write_records([pb.AnnotatedDatum(datum=datum).SerializeToString()])
        _read(rng, "", annotated.annotated_layer(rng.choice(["", "force_gray: true"]) + " crop_size: 1"))
    elif name == "0.png" and rng.random() < 0.5:
        command("convert_annoset", rng.choice(["--encoded", "--gray", "--encode_type=bmp"]), ".", "labels", "db")
    else:
        _read(rng, *_layer(*LISTED[1]))
