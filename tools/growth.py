"""Measures the processor time and the memory of jobs at a usual size and at ten times that, for docs/limits.md.

    python tools/growth.py [WORD...]

It runs the jobs whose names hold one of the words, each size in a process of its own, on one thread. A tiny size goes
first, unmeasured, for the imports. Run it twice, so that the kernels come from the cache. It needs Linux and onnx.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import Image

import caffe
import isobrew
from isobrew.cli import main as command

Work = Callable[[], object]
Job = Callable[[int], Work]  # prepares the work of that size
JOBS: dict[str, tuple[int, Job]] = {}
RNG = np.random.default_rng(0)
FILLER = 'weight_filler { type: "xavier" }'


def job(name: str, usual: int) -> Callable[[Job], Job]:
    def add(prepare: Job) -> Job:
        JOBS[name] = usual, prepare
        return prepare

    return add


def numbers(*shape: int) -> Any:
    return RNG.standard_normal(shape, np.float32) / 16


def boxes(count: int) -> Any:
    start = RNG.uniform(0, 0.8, (count, 2))
    return np.hstack([start, start + RNG.uniform(0.02, 0.2, (count, 2))]).astype(np.float32)


def run_onnx(text: str, feeds: list[tuple[Any, ...]], **weights: Any) -> Work:
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> net {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())

    def work() -> None:
        model = isobrew.load(proto)
        for feed in feeds:
            model(*feed)

    return work


def layer(kind: str, bottoms: str, top: str, settings: str = "") -> str:
    links = "".join(f'bottom: "{bottom}" ' for bottom in bottoms.split())
    return f'layer {{ name: "{kind} {top}" type: "{kind}" {links} top: "{top}" {settings} }}\n'


def write_net(layers: str, **inputs: Any) -> str:
    shapes = (
        layer("Input", "", name, f"input_param {{ shape {{ dim: {list(x.shape)} }} }}") for name, x in inputs.items()
    )
    Path("net.prototxt").write_text("".join(shapes) + layers, "utf-8")
    return "net.prototxt"


def run_caffe(layers: str, passes: int, backward: bool = True, **inputs: Any) -> Work:
    path = write_net("force_backward: true\n" * backward + layers, **inputs)

    def work() -> None:
        net = caffe.Net(path, caffe.TRAIN)
        for _ in range(passes):
            net.forward(**inputs)
            if backward:
                net.backward()

    return work


@job("Length: ONNX attention, 6 heads of 64, 20 calls", 256)
def attention(length: int) -> Work:
    text = """(float[1, 6, n, 64] q, float[1, 6, 64, n] k) => (y) {
        scores = MatMul(q, k)  shares = Softmax(scores)  y = MatMul(shares, q) }"""
    return run_onnx(text, [(numbers(1, 6, length, 64), numbers(1, 6, 64, length))] * 20)


@job("Length: ONNX LSTM of 256, 20 calls", 200)
def onnx_lstm(length: int) -> Work:
    text = "(float[n, 1, 256] x) => (y) { y = LSTM <hidden_size = 256> (x, w, r) }"
    return run_onnx(text, [(numbers(length, 1, 256),)] * 20, w=numbers(1, 1024, 256), r=numbers(1, 1024, 256))


@job("Length: ONNX Loop that fills a sequence", 1000)
def loop(length: int) -> Work:
    text = """(float[256] x, int64 most) => (y) { none = SequenceEmpty()
        last, all = Loop (most, yes, x, none) <body = step (int64 i, bool go, float[] h, seq(float[]) past)
            => (bool go, float[] new, seq(float[]) more) { new = Tanh(h)  more = SequenceInsert(past, new) }>
        y = ConcatFromSequence <axis = 0> (all) }"""
    return run_onnx(text, [(numbers(256), length)], yes=True)


@job("Length: Caffe LSTM of 256 and CTC loss, 5 passes both ways", 80)
def caffe_lstm(length: int) -> Work:
    layers = layer("LSTM", "x cont", "h", f"recurrent_param {{ num_output: 256 {FILLER} }}")
    layers += layer("WarpCTCLoss", "h labels", "loss")
    labels = RNG.integers(1, 256, (4, 10)).astype(np.float32)[:, : length // 2]
    return run_caffe(layers, 5, x=numbers(length, 4, 256), cont=np.ones((length, 4), np.float32), labels=labels)


@job("Objects: `convert_annoset` and AnnotatedData, 100 pictures", 50)
def annotated_data(count: int) -> Work:
    Image.new("RGB", (500, 500)).save("a.jpg")
    box = "<object><name>a</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    objects = "".join(box.format(*corners) for corners in 500 * boxes(count))
    for name, text in ("a.xml", f"<annotation>{objects}</annotation>"), ("list", "a.jpg a.xml\n" * 100):
        Path(name).write_text(text, "utf-8")
    Path("map").write_text('item { name: "a" label: 1 }', "utf-8")
    sampler = (
        "batch_sampler { sampler { min_scale: 0.3 } sample_constraint { min_jaccard_overlap: 0.1 } max_trials: 50 }"
    )
    settings = f"""top: "objects" data_param {{ source: "db{count}" backend: LMDB batch_size: 10 }}
        annotated_data_param {{ {sampler * 6} }} transform_param {{ resize_param {{ height: 300 width: 300 }} }}"""
    read = run_caffe(layer("AnnotatedData", "", "x", settings), 10, backward=False)
    arguments = f"convert_annoset --anno_type=detection --label_map_file=map --encoded . list db{count}".split()
    return lambda: (command(arguments, standalone_mode=False), read())


def ssd_truth(count: int) -> Any:
    images, classes = np.arange(8).repeat(count), RNG.integers(1, 21, 8 * count)
    return np.column_stack([images, classes, 0 * images, boxes(8 * count), 0 * images]).astype(np.float32)[None, None]


@job("Objects: MultiBoxLoss, 8,732 priors, 5 batches of 8", 50)
def multibox_loss(count: int) -> Work:
    layers = layer("MultiBoxLoss", "loc conf priors truth", "loss", "multibox_loss_param { num_classes: 21 }")
    priors = np.stack([boxes(8732), np.full((8732, 4), 0.1, np.float32)]).reshape(1, 2, -1)
    return run_caffe(
        layers, 5, loc=numbers(8, 8732 * 4), conf=numbers(8, 8732 * 21), priors=priors, truth=ssd_truth(count)
    )


@job("Objects: Yolov3, 52x52 cells, 5 batches of 8", 30)
def yolo_loss(count: int) -> Work:
    settings = "yolov3_param { num_class: 20 num: 3 anchors_scale: 8 biases: [9, 9, 30, 30, 60, 60] mask: [0, 1, 2] }"
    truth = np.zeros((8, 1, 300, 5), np.float32)
    truth[:, 0, :count, 1:] = RNG.uniform(0.05, 0.9, (8, count, 4))
    return run_caffe(layer("Yolov3", "x truth", "loss", settings), 5, x=numbers(8, 75, 52, 52), truth=truth)


@job("Objects: DetectionEvaluate, with 4 detections each, 20 batches of 8", 50)
def evaluation(count: int) -> Work:
    layers = layer("DetectionEvaluate", "found truth", "scores", "detection_evaluate_param { num_classes: 21 }")
    return run_caffe(layers, 20, backward=False, found=ssd_truth(4 * count)[..., :7], truth=ssd_truth(count))


@job("Objects: NonMaxSuppression, with 20 boxes each, 5 calls", 50)
def suppression(count: int) -> Work:
    text = "(float[1, n, 4] x, float[1, 1, n] s) => (y) { y = NonMaxSuppression(x, s, most, overlap) }"
    found = (boxes(count).repeat(20, 0) + numbers(20 * count, 4) / 50)[None], numbers(1, 1, 20 * count)
    return run_onnx(text, [found] * 5, most=10**6, overlap=np.float32(0.5))


def residual_layers(count: int) -> str:
    def block(k: int) -> str:
        convolution = f"convolution_param {{ num_output: 8 kernel_size: 3 pad: 1 {FILLER} }}"
        in_place = (layer(kind, f"c{k}", f"c{k}") for kind in ("BatchNorm", "Scale", "ReLU"))
        return (
            layer("Convolution", f"x{k}", f"c{k}", convolution)
            + "".join(in_place)
            + layer("Eltwise", f"x{k} c{k}", f"x{k + 1}")
        )

    return "".join(map(block, range(count // 5)))


@job("Nodes: Caffe residual net, to the first result", 500)
def caffe_nodes(count: int) -> Work:
    path = write_net(residual_layers(count), x0=(x := numbers(1, 8, 16, 16)))
    return lambda: isobrew.load(path)(x)


@job("Nodes: the same, to the end of a solver's first step", 200)
def solver_nodes(count: int) -> Work:
    source = layer("DummyData", "", "x0", "dummy_data_param { shape { dim: [2, 8, 16, 16] } }")
    path = write_net(source + residual_layers(count) + layer("EuclideanLoss", f"x0 x{count // 5}", "loss"))
    Path("solver").write_text(f'net: "{path}" base_lr: 0.01 lr_policy: "fixed" momentum: 0.9', "utf-8")
    return lambda: caffe.get_solver("solver").step(1)


def chained(block: str, depth: int) -> str:
    return f"(x{depth}) {{ {''.join(block.format(k, k + 1) for k in range(depth))} }}"


@job("Nodes: ONNX encoder, to the first results at two lengths", 500)
def onnx_nodes(count: int) -> Work:
    block = """n{0} = LayerNormalization(x{0}, g{0})  q{0} = MatMul(n{0}, w{0})
        k{0} = Transpose <perm = [0, 2, 1]> (q{0})  s{0} = MatMul(q{0}, k{0})  m{0} = Add(s{0}, mask)
        p{0} = Softmax(m{0})  a{0} = MatMul(p{0}, n{0})
        e{0} = Shape(x{0})  r{0} = Reshape(a{0}, e{0})  x{1} = Add(x{0}, r{0}) """
    depth = count // 10
    text = f"(float[1, n, 16] x0, float[n] mask) => {chained(block, depth)}"
    weights = {f"{name}{k}": numbers(*shape) for k in range(depth) for name, shape in (("g", [16]), ("w", [16, 16]))}
    return run_onnx(text, [(numbers(1, n, 16), numbers(n)) for n in (20, 30)], **weights)


@job("Nodes: ONNX chain of Ifs on data, to the first result", 300)
def onnx_branches(count: int) -> Work:
    block = """s{0} = ReduceSum(x{0})  c{0} = Less(s{0}, zero)  r{0} = Tanh(x{0})  x{1} = If (c{0})
        <then_branch = a () => (p) {{ p = Neg(r{0}) }}, else_branch = b () => (q) {{ q = Abs(r{0}) }}> """
    text = f"(float[16] x0) => {chained(block, count // 6)}"
    return run_onnx(text, [(numbers(16),)], zero=np.float32(0))


@job("Shapes: Caffe residual net of 20 layers", 300)
def picture_sizes(count: int) -> Work:
    path, x = write_net(residual_layers(20), x0=numbers(1, 8, 16, 16)), numbers(1, 8, 80, 80)

    def work() -> None:
        model = isobrew.load(path)
        for size in RNG.permutation(64 * 64)[:count]:
            model(x[:, :, : 16 + size // 64, : 16 + size % 64])

    return work


@job("Shapes: ONNX Resize by scales from data, traced for each", 100)
def traced_sizes(count: int) -> Work:
    text = '(float[1, 3, 32, 32] x, float[4] scales) => (y) { y = Resize <mode = "linear"> (x, "", scales) }'
    x = numbers(1, 3, 32, 32)
    return run_onnx(text, [(x, np.float32([1, 1, zoom, zoom])) for zoom in RNG.uniform(1, 3, count)])


def mib(field: str) -> float:
    (kib,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text("ascii"))
    return int(kib) / 1024


def measure(name: str, size: int) -> None:
    prepare = JOBS[name][1]
    prepare(10)()
    work = prepare(size)
    Path("/proc/self/clear_refs").write_text("5", "ascii")  # forgets the peak so far
    before, start = mib("VmRSS"), time.process_time()
    work()
    print(time.process_time() - start, mib("VmHWM") - before)


def in_child(name: str, size: int) -> list[float]:
    settings = {"ISOBREW_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GLOG_minloglevel": "2"}
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, os.path.abspath(__file__), "--child", name, str(size)]
        return [*map(float, subprocess.check_output(line, cwd=folder, env=os.environ | settings).split())]


def main(words: list[str]) -> None:
    print("| Job | Size | Seconds | MiB |\n|---|---|---|---|")
    for name, (usual, _) in JOBS.items():
        if not words or any(word in name for word in words):
            (seconds, memory), (more_seconds, more_memory) = in_child(name, usual), in_child(name, 10 * usual)
            figures = (
                f"{usual:,} → {10 * usual:,} | {seconds:.2f} → {more_seconds:.2f} | {memory:.0f} → {more_memory:.0f}"
            )
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:])
