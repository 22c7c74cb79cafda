"""The error against float32 on trained models: of block16, and of bfloat16 factors in the same layers."""

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from isobrew.audit.flow import Activation, Arrays, Flow, Inputs, contents
from isobrew.audit.measure import Agreement, same_classes, same_detections
from isobrew.audit.traits import flops, rounded_share
from isobrew.devices import open_device
from isobrew.frontends.caffe.definitions import net_from_message, read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights
from isobrew.frontends.graph import Step
from isobrew.frontends.opening import open_net
from isobrew.ir.arithmetic import BLOCK16, DEFAULT, Arithmetic, choose_arithmetic
from isobrew.runtime.storage import Storage

from . import suite
from .table import Table, ratio
from .trained_models import Trained, find

SECTIONS = "outputs", "rescaled", "gradients"
ERRORS = "block16", "bfloat16", "block16 over bfloat16"
SQUASHING = "Softmax", "Sigmoid", "Identity", "DetectionOutput"  # an error is measured before these
SCALE_FREE = "ReLU", "Relu", "PReLU", "Pooling", "MaxPool"  # f(s x) = s f(x) for each channel
SPREADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # a channel's factor, from a number between 0 and 1
    "from 1 to 100": lambda u: 100**u,
    "1 in 16 times 100": lambda u: np.where(u < 1 / 16, 100, 1),
    "1 in 16 over 100": lambda u: np.where(u < 1 / 16, 0.01, 1),
}


def bfloat16(x: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def _kind(step: Step) -> str:
    return step.type.removeprefix("onnx::")


def _error(got: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The mean over the arrays of the difference's Euclidean norm, relative to the array's."""
    norm, pairs = np.linalg.norm, zip(got, expected, strict=True)
    return statistics.fmean(norm(np.float64(a) - b) / norm(np.float64(b)) for a, b in pairs if b.any())


def _cells(errors: Sequence[Sequence[float]]) -> list:
    """From block16's errors and bfloat16's, each for every input."""
    own, peer = map(statistics.fmean, errors)
    worst = max(a / b for a, b in zip(*errors, strict=True))
    return [f"{own:.1e}", f"{peer:.1e}", ratio(own, peer), f"{worst:.2f}x"]


class Runner:
    """A net that runs as it is, or with the factors of some layers rounded to bfloat16 and their sums in float32."""

    def __init__(self, flow: Flow, in_bfloat16: Sequence[int] = ()) -> None:
        self.flow, self.net, self._steps = flow, flow.net, [flow.net.steps[index] for index in in_bfloat16]
        for weights in (step.parameters[0] for step in self._steps):
            weights.storage.write(bfloat16(contents(weights)))

    def forward(self, inputs: Inputs, wanted: Sequence[Activation]) -> Arrays:
        if not self._steps:
            return self.flow.run_fused(inputs, wanted)
        self._forward(inputs)
        return {value: contents(self.flow.maker(value).outputs[value.top]) for value in wanted}

    def _forward(self, inputs: Inputs) -> None:
        self.flow.feed(inputs)
        start = 0
        for step in self._steps:
            self.net.continue_forward(start, step.index)
            x, start = step.inputs[0], step.index + 1
            original = _round(x.storage, x.shape)
            self.net.continue_forward(step.index, start)
            if x not in step.outputs:  # its other readers get it as it was
                x.storage.write(original)
        self.net.continue_forward(start, None)

    def gradients(self, inputs: Inputs, layers: Sequence[int]) -> list[np.ndarray]:
        """Of those layers' weights."""
        weights, stop = [self.net.steps[index].parameters[0] for index in layers], None
        for blob in weights:
            blob.diff_storage.write(np.zeros(blob.shape))
        self._forward(inputs)
        for step in reversed(self._steps):
            self.net.backward(step.index + 1, stop)
            _round(step.outputs[0].diff_storage, step.outputs[0].shape)
            stop = step.index + 1
        self.net.backward(0, stop)
        return [blob.diff_storage.copy(blob.shape) for blob in weights]


class RoundingBackward(Runner):
    """Its forward pass is float32's, so that no ReLU or maximum chooses otherwise."""

    def _forward(self, inputs: Inputs) -> None:
        self._choose(DEFAULT)
        super()._forward(inputs)
        self._choose(BLOCK16)

    def _choose(self, arithmetic: Arithmetic) -> None:
        for step in self.net.steps:
            step.layer.arithmetic = arithmetic


def _round(storage: Storage, shape: tuple[int, ...]) -> np.ndarray:
    storage.write(bfloat16(original := storage.copy(shape)))
    return original


def _runners(load: Callable[[str], Flow], inputs: Inputs) -> tuple[list[Runner], list[int]]:
    """In float32, block16 and bfloat16, and the indices of the layers that are rounded."""
    rounded = load("block16")
    rounded.feed(inputs)
    layers = [step.index for step in rounded.steps if step not in rounded.net.shaped_by_data and rounded_share(step)]
    return [Runner(load("float32")), Runner(rounded), Runner(load("direct"), layers)], layers


def _open(trained: Trained, arithmetic: str) -> Flow:
    return Flow(open_net(trained.model, trained.weights, open_device(), arithmetic=arithmetic))


def _measured(flow: Flow) -> list[Activation]:
    """The outputs, or what they are squashed from, since a saturated probability hides its error."""

    def behind(value: Activation) -> Iterator[Activation]:
        step = flow.maker(value)
        if _kind(step) in SQUASHING or step.is_view:
            sources = flow.reads[value.step][: 1 + (_kind(step) == "DetectionOutput")]
            yield from (found for source in sources for found in behind(source))
        else:
            yield value

    return [found for value in flow.outputs for found in behind(value)]


def _decisions(name: str, flow: Flow, got: Arrays, expected: Arrays) -> dict[str, Agreement]:
    found = {}
    for value in flow.outputs:
        a, b = got[value], expected[value]
        if detections := same_detections(flow.maker(value), a, b):
            found[f"detections {value}"] = detections
        elif name == "yoloface_500k" or _kind(flow.maker(value)) == "Sigmoid":  # objectness, or a mask
            a, b = (x[:, 4::6] > 0 if name == "yoloface_500k" else x > 0.5 for x in (a, b))
            found[f"positives {value}"] = Agreement(int((a & b).sum()), int((a | b).sum()))
        elif name == "distilgpt2":
            found[f"tokens {value}"] = same_classes(a[0], b[0], is_alone=True)
        elif classes := same_classes(a, b, is_alone=len(flow.outputs) == 1):
            found[f"classes {value}"] = classes
    return found


def _compare(trained: Trained, load: Callable[[str], Flow]) -> list | None:
    samples = trained.samples()
    (exact, *others), layers = _runners(load, samples[0])
    if not layers:
        return None
    flow, measured = exact.flow, _measured(exact.flow)
    wanted, errors, decisions = [*measured, *flow.outputs], ([], []), ([], [])
    for inputs in samples:
        expected = exact.forward(inputs, wanted)
        for runner, found, decided in zip(others, errors, decisions, strict=True):
            got = runner.forward(inputs, wanted)
            arrays = [[each[value] for value in measured] for each in (got, expected)]
            if trained.name == "distilgpt2":  # its logits share a large offset, which no probability sees
                arrays = [[x - x.mean(-1, keepdims=True) for x in each] for each in arrays]
            found.append(_error(*arrays))
            decided += _decisions(trained.name, flow, got, expected).items()
    steps = others[0].net.steps
    share = sum(flops(steps[index]) for index in layers) / sum(map(flops, steps))
    return [f"{len(layers)}, {share:.0%}", *_cells(errors), *map(_changed, decisions)]


def _changed(decisions: Sequence[tuple[str, Agreement]]) -> str:
    same, count = (sum(found[k] for _, found in decisions) for k in (0, 1))
    return f"{count - same} of {count} {decisions[0][0].split()[0]}" if decisions else "-"


def _pairs(flow: Flow) -> list[tuple[Step, Step]]:
    """Convolutions of which the second alone reads the first, through layers that pass on a channel's scale."""
    reads, pairs = [value for step in flow.steps for value in flow.reads[step.index]], []
    for consumer in (step for step in flow.steps if _kind(step) in ("Conv", "Convolution")):
        value = flow.reads[consumer.index][0]
        while reads.count(value) == 1 and _kind(flow.maker(value)) in SCALE_FREE:
            value = flow.reads[value.step][0]
        producer = flow.maker(value)
        is_chain = reads.count(value) == 1 and producer.type == consumer.type
        if is_chain and producer.parameters[0].shape[0] == consumer.parameters[0].shape[1]:
            pairs.append((producer, consumer))
    return pairs


def _rescaled(flow: Flow, spread: str) -> Flow:
    """The same function, with each producer's channels multiplied by what its consumer's weights are divided by."""
    rng = np.random.default_rng(0)
    for producer, consumer in _pairs(flow):
        factors = SPREADS[spread](rng.random(producer.parameters[0].shape[0]))
        for blob in producer.parameters:
            blob.storage.write((contents(blob).T * factors).T)
        consumer.parameters[0].storage.write(contents(consumer.parameters[0]) / factors[:, None, None])
    return flow


def _with_loss(trained: Trained, arithmetic: str) -> Flow:
    """The loss is the sum of the squares of the measured blobs."""
    definition, device = read_net(trained.model), open_device()
    for k, value in enumerate(_measured(_open(trained, "float32"))):
        loss = definition.net.layer.add(name=f"loss{k}", type="Reduction", bottom=[value.blob], top=[f"loss{k}"])
        loss.reduction_param.operation, loss.loss_weight[:] = pb.ReductionParameter.SUMSQ, [1]
    definition.net.force_backward = True  # some files freeze their weights
    definition = net_from_message(definition.net, definition.path, definition.fork)
    net = Net(definition, pb.NetState(phase=pb.TEST), lambda: device, 0, arithmetic=choose_arithmetic(arithmetic))
    load_weights(net, trained.weights)
    return Flow(net)


def _gradient_errors(trained: Trained) -> list | None:
    samples = trained.samples()
    (exact, *others), layers = _runners(lambda arithmetic: _with_loss(trained, arithmetic), samples[0])
    if not layers:
        return None
    expected = [exact.gradients(inputs, layers) for inputs in samples]
    pairs = list(zip(samples, expected, strict=True))
    *errors, backward = (
        [_error(runner.gradients(inputs, layers), each) for inputs, each in pairs]
        for runner in (*others, RoundingBackward(_with_loss(trained, "float32")))
    )
    return [*_cells(errors), f"{statistics.fmean(backward):.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--zoo", type=Path, help="has a folder for each model, with deploy.prototxt, weights.caffemodel, expected.npz")
    add("--exports", type=Path, help="has any of resnet18, resnet50, dinov2, vit, minilm and distilgpt2, as .onnx")
    add("--rapidocr", type=Path, help="has RapidOCR's models")
    add("--models", default="", metavar="WORD,...", help="only those whose name contains one of these")
    add("--sections", **suite.names_from(SECTIONS), default=SECTIONS, help="default: all")
    options = parser.parse_args()
    models = [each for each in find(options) if any(word in each.name for word in options.models.split(","))]
    if not models:
        parser.error("no model was found: give --zoo, --exports or --rapidocr")
    errors = [*ERRORS, "On the worst input"]
    headings = ["Model", "Rounded layers, FLOPs", *errors, "Changed by block16", "Changed by bfloat16"]
    if "outputs" in options.sections:
        with Table("The outputs' error against float32", headings) as table:
            for each in models:
                cells = _compare(each, lambda arithmetic, each=each: _open(each, arithmetic))
                table.row(each.name, *cells or ["none", *"-" * (len(headings) - 2)])
    if "rescaled" in options.sections:
        with Table("The same, with the channels between two convolutions rescaled", headings) as table:
            for each, spread in ((each, s) for each in models if _pairs(_open(each, "float32")) for s in SPREADS):
                if cells := _compare(each, lambda name, e=each, s=spread: _rescaled(_open(e, name), s)):
                    table.row(f"{each.name}, {spread}", *cells)
    if "gradients" in options.sections:
        headings = ["Model", *errors, "block16 in the backward pass alone"]
        with Table("The error of the rounded layers' weight gradients", headings) as table:
            for each in (each for each in models if each.weights):
                if cells := _gradient_errors(each):
                    table.row(each.name, *cells)


if __name__ == "__main__":
    main()
