"""Trials: each writes something spoiled into the current folder, and uses it as a user would."""

import functools
import importlib
import io
import json
import shutil
from pathlib import Path

import digest_layer_cases
import numpy as np
import test_layer_table
import test_loss_and_sequence_table
import train_support as jobs
from digest_inputs import drawn
from google.protobuf import text_format
from layer_support import IMAGES, Case, net_from, shape_of
from mutations import (
    REAL,
    WHOLE,
    command,
    mutate_bytes,
    mutate_hdf5,
    mutate_json,
    mutate_message,
    odd_array,
    spoil_bytes,
)

import caffe
from isobrew.frontends.caffe.formats import prototxt
from isobrew.frontends.caffe.formats.schema import pb

FINGERPRINT = Path(__file__).parents[1] / "audit" / "format1"
CASES = [
    *test_layer_table.CASES,
    *test_loss_and_sequence_table.CASES,
    Case(
        "DetectionOutput",
        "detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.5 } }",
        ((2, 12), (2, 6), (1, 2, 12)),
    ),
    Case("Proposal", "proposal_param { feat_stride: 16 }", ((1, 18, 3, 4), (1, 36, 3, 4), np.array([[48.0, 64, 1]]))),
    Case("DummyData", 'dummy_data_param { shape { dim: [2, 3] } data_filler { type: "uniform" } }', ()),
    Case("MemoryData", "memory_data_param { batch_size: 2 channels: 1 height: 2 width: 2 }", (), 2),
    Case("Input", "input_param { shape { dim: [2, 3] } }", ()),
    Case("Silence", tops=0),
]
BY_TYPE = {kind: [case for case in CASES if case.type == kind] for kind in sorted({case.type for case in CASES})}
INDEXED = [
    case for case in CASES if any(np.asarray(b).dtype.kind == "i" and type(b) is not tuple for b in case.bottoms)
]
SETTINGS = {f.name.replace("_", ""): f.name for f in pb.LayerParameter.DESCRIPTOR.fields if f.name.endswith("_param")}
SHAPES = [
    (),
    (0,),
    (1,),
    (3,),
    (2, 3),
    (2, 0, 5, 6),
    (0, 3, 5, 6),
    (2, 3, 0, 6),
    (1, 1, 1, 1),
    IMAGES,
    (1, 2) * 3,
    (1,) * 32,
]


def _settings_of(rng, layer):
    """Its own *_param, as far as the name tells, or now and then the layer itself."""
    names = [field.name for field, _ in layer.ListFields() if field.name in SETTINGS.values()]
    names += [SETTINGS[key]] if (key := f"{layer.type.lower()}param") in SETTINGS else []
    names += ["loss_param"] * layer.type.endswith("Loss") + ["norm_param"] * (layer.type == "Normalize")
    return getattr(layer, rng.choice(names)) if names and rng.random() < 0.93 else layer


def _definition(case, shapes):
    net = pb.NetParameter(force_backward=True)
    for k, shape in enumerate(shapes):
        net.layer.add(name=f"x{k}", type="Input", top=[f"x{k}"]).input_param.shape.add(dim=shape)
    links = {"bottom": [f"x{k}" for k in range(len(shapes))], "top": [f"y{k}" for k in range(case.tops)]}
    prototxt.parse(case.settings, net.layer.add(name="subject", type=case.type, **links), "settings")
    return net


def _both_ways(definition, case, bottoms):
    Path("net.prototxt").write_text(str(definition))
    net = net_from(str(definition), phase=case.phase)
    for k, bottom in enumerate(bottoms):
        blob = net.blobs[f"x{k}"]
        values = np.sin(np.arange(97)) if isinstance(bottom, tuple) else bottom
        blob.data[...] = np.resize(values, blob.shape)
    net.forward()
    net.backward()


def layers(rng):
    _spoil_settings(rng, rng.choice(BY_TYPE[rng.choice(list(BY_TYPE))]))


def _spoil_settings(rng, case):
    shapes = list(map(shape_of, case.bottoms))
    if shapes and (reshapes := rng.random() < 0.3):
        which, shape = rng.randrange(-1, len(shapes)), rng.choice(SHAPES)
        shapes = [shape if which in (-1, k) else old for k, old in enumerate(shapes)]
    definition = _definition(case, shapes)
    for _ in range(rng.choice([1, 1, 2, 3]) - bool(shapes and reshapes)):
        mutate_message(rng, _settings_of(rng, definition.layer[-1]))
    _both_ways(definition, case, case.bottoms)


def indices(rng):
    """Labels, Embed, BatchReindex, regions of interest, unpooling masks and the like."""
    _spoil_values(rng, rng.choice([*INDEXED, *BY_TYPE["Proposal"], *BY_TYPE["DetectionOutput"]]))


def _spoil_values(rng, case):
    bottoms = [np.ones(bottom) if isinstance(bottom, tuple) else bottom.astype(float) for bottom in case.bottoms]
    for bottom in bottoms:
        for _ in range(rng.choice([0, 1, 3])):
            bottom.flat[rng.randrange(bottom.size)] = rng.choice([*WHOLE, *REAL, 2**24, 10**6, -(10**6)])
    _both_ways(_definition(case, [bottom.shape for bottom in bottoms]), case, bottoms)


@functools.cache
def _pinned_cases():
    """Every layer type has a pinned case, so these cover what the tables lack."""
    families = "evaluation", "faces", "multibox", "ocr", "yolo"
    cases = [case for family in families for case in importlib.import_module(f"test_{family}_digests").CASES]
    cases += [case for _, case in importlib.import_module("test_segmentation_digests").LAYERS]
    return cases + [case for case in digest_layer_cases.CASES if case.name.partition("/")[0] not in BY_TYPE]


def forks(rng):
    """The forks' layers: their settings and shapes, or their labels and boxes."""
    pinned = rng.choice(_pinned_cases())
    bottoms = tuple(drawn(source, f"x{k}") for k, source in enumerate(pinned.bottoms))
    Path("sizes.txt").write_text("a 11 17\nb 30 23\n")
    case = Case(pinned.name.partition("/")[0], pinned.settings, bottoms, pinned.tops, pinned.phase)
    rng.choice([_spoil_settings, _spoil_settings, _spoil_values])(rng, case)


def _write_job(rng, settings=""):
    jobs.write_rows()
    jobs.write_pictures()
    windows = "".join(f"# {k}\n{k}.png\n3\n9\n9\n2\n1 0.9 1 1 7 7\n0 0.1 0 2 5 8\n" for k in range(2))
    Path("windows.txt").write_text(windows)
    return jobs.write_job(jobs.CLASSIFIER + jobs.ACCURACY, f'{jobs.SGD} max_iter: 2 snapshot_prefix: "s" {settings}')


def data(rng):
    _write_job(rng)
    command("convert_imageset", "./", "pictures.txt", "db")
    sources = [
        jobs.ROWS,
        jobs.PICTURES,
        jobs.layer("Data", "", "a b", 'data_param { source: "db" backend: LMDB batch_size: 2 } transform_param {}'),
        jobs.layer(
            "WindowData",
            "",
            "a b",
            'window_data_param { source: "windows.txt" batch_size: 4 } transform_param { crop_size: 5 }',
        ),
    ]
    definition = text_format.Parse(rng.choice(sources), pb.NetParameter())
    if rng.random() < 0.2:
        mutate_hdf5(rng, "rows.h5")
        spoil_bytes(rng, "pictures.txt")
        spoil_bytes(rng, "windows.txt")
    else:
        mutate_message(rng, _settings_of(rng, definition.layer[0]))
    Path("net.prototxt").write_text(str(definition))
    caffe.Net("net.prototxt", rng.choice([caffe.TRAIN, caffe.TEST])).forward()


def solvers(rng):
    policy = rng.choice(["step", "multistep", "exp", "inv", "poly", "sigmoid"])
    path = Path(_write_job(rng, "test_iter: 1 test_interval: 2 display: 1 stepsize: 1 gamma: 0.9 power: 1"))
    solver = text_format.Parse(path.read_text(), pb.SolverParameter())
    solver.lr_policy, solver.type = policy, rng.choice(["SGD", "Nesterov", "Adam", "AdaDelta"])
    for _ in range(rng.randint(1, 2)):
        mutate_message(rng, solver, spare=["max_iter", "snapshot_prefix"])  # long training is no fault
    path.write_text(str(solver))
    command("train", "-solver", str(path))


def prototxts(rng):
    shutil.copytree(FINGERPRINT, ".", dirs_exist_ok=True)
    if rng.random() < 0.5:
        spoil_bytes(rng, "net.prototxt")
    else:
        net = text_format.Parse(Path("net.prototxt").read_text(), pb.NetParameter())
        for _ in range(rng.randint(1, 3)):
            mutate_message(rng, net, present=0.7)
        Path("net.prototxt").write_text(str(net))
    verb = rng.choice([["inspect"], ["fingerprint", "-o", "new.json"], ["export", "-o", "net.onnx"]])
    command(*verb, "net.prototxt", "net.caffemodel")


def snapshots(rng):
    """The state or the weights, in either format."""
    suffix = rng.choice(["", ".h5"])
    solver = caffe.get_solver(_write_job(rng, "snapshot_format: HDF5" * bool(suffix)))
    solver.step(1)
    solver.snapshot()
    ending, message = rng.choice([("caffemodel", pb.NetParameter), ("solverstate", pb.SolverState)])
    path = Path(f"s_iter_1.{ending}{suffix}")
    if rng.random() < 0.4:
        spoil_bytes(rng, path)
    elif suffix:
        mutate_hdf5(rng, path)
    else:
        stored = message.FromString(path.read_bytes())
        if message is pb.SolverState and rng.random() < 0.5:
            np.save(encoded := io.BytesIO(), odd_array(rng))
            array = rng.choice(stored.isobrew.array)
            array.npy = mutate_bytes(rng, array.npy) if rng.random() < 0.3 else encoded.getvalue()
        else:
            mutate_message(rng, stored, present=0.9)
        path.write_bytes(stored.SerializePartialToString())
    solver.restore(f"s_iter_1.solverstate{suffix}")
    solver.step(1)
    solver.snapshot()


def fingerprints(rng):
    shutil.copytree(FINGERPRINT, ".", dirs_exist_ok=True)
    path = Path("fingerprint.json")
    if rng.random() < 0.2:
        spoil_bytes(rng, path)
    else:
        mutate_json(rng, record := json.loads(path.read_text()))
        path.write_text(json.dumps(record))
    command("verify", str(path))
