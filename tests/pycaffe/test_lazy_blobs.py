"""A net that stores only the blobs that a script reads shows it just what a net that stores them all does."""

import gc
import math
import random
import sys
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
from interrupting import lines_of
from support import assert_same_bits, open_or_skip

import caffe
import isobrew
from isobrew.frontends.caffe.net import blob_usage
from isobrew.runtime import lazy_function, variant

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
SEEDS = {"plain": (6, 120), "compiled": (1, 24), "gpu": (1, 8)}


def layer(kind, bottoms, top, settings="", name=None):
    wires = "".join(f' bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name or top}" type: "{kind}"{wires} top: "{top}" {settings} }}\n'


def conv(bottom, top, rate=1):
    filled = 'num_output: 3 kernel_size: 1 bias_term: false weight_filler { type: "gaussian" }'
    return layer("Convolution", bottom, top, f"param {{ lr_mult: {rate} }} convolution_param {{ {filled} }}")


def python(bottom, top):
    return layer("Python", bottom, top, 'python_param { module: "lazy_layers" layer: "Halve" }')


def classifier(rate):
    """Only its last weights can learn."""
    rows = 'top: "label" memory_data_param { batch_size: 2 channels: 3 height: 4 width: 4 }'
    filled = 'num_output: 3 bias_term: false weight_filler { type: "xavier" }'
    return (
        layer("MemoryData", "", "x", rows)
        + conv("x", "a", rate=0)
        + layer("AbsVal", "a", "b")
        + conv("b", "c", rate=0)
        + layer("InnerProduct", "c", "d", f"param {{ lr_mult: {rate} }} inner_product_param {{ {filled} }}")
        + layer("SoftmaxWithLoss", "d label", "y")
    )


INPUT = layer("Input", "", "x", "input_param { shape { dim: [2, 3, 4, 4] } }")
SMALL = INPUT + conv("x", "a") + layer("AbsVal", "a", "b") + conv("b", "y")
NETS = {
    "small": SMALL,
    "branches": INPUT
    + layer("Power", "x", "x", "power_param { scale: 0.5 shift: 1 }", "in place on the input")
    + conv("x", "a")
    + layer("ReLU", "a", "a", name="relu")
    + conv("a", "b")
    + layer("Eltwise", "a b", "c")
    + layer("Concat", "c b", "d")
    + layer("Flatten", "d", "e")
    + layer("AbsVal", "e", "y"),
    "random and moving": INPUT
    + layer("DummyData", "", "noise", 'dummy_data_param { shape { dim: 3 } data_filler { type: "gaussian" } }')
    + conv("x", "a")
    + layer("BatchNorm", "a", "b")
    + layer("Dropout", "b", "c")
    + layer("Bias", "c noise", "d")
    + conv("d", "y"),
    "python": INPUT
    + conv("x", "a")
    + layer("AbsVal", "a", "b")
    + python("b", "c")
    + layer("ReLU", "c", "c", name="relu")
    + conv("c", "d")
    + layer("Eltwise", "d a", "e")
    + layer("AbsVal", "e", "y"),
    "frozen": classifier(rate=0),
    "learning": classifier(rate=1),
    "recurrent": INPUT
    + layer("DummyData", "", "cont", "dummy_data_param { shape { dim: [2, 3] } data_filler { value: 1 } }")
    + layer("RNN", "x cont", "a", 'recurrent_param { num_output: 2 weight_filler { type: "xavier" } }')
    + layer("AbsVal", "a", "b")
    + layer("AbsVal", "b", "y"),
}


class Halve(caffe.Layer):
    """Runs `meanwhile` in the middle of a pass."""

    meanwhile = None

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data / 2
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()


@pytest.fixture(autouse=True)
def setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_minloglevel", "2")
    monkeypatch.setitem(sys.modules, "lazy_layers", types.SimpleNamespace(Halve=Halve))
    monkeypatch.setattr(blob_usage, "LEAST_SAVING", 0)


@pytest.fixture
def counts(monkeypatch):
    """Of the programs planned, and of the replays among them."""
    counts = {"programs": 0, "replays": 0}

    def count(owner, method, what):
        original = getattr(owner, method)

        def counted(*arguments):
            counts[what] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, method, counted)

    count(variant.Variant, "__init__", "programs")
    count(lazy_function._Replay, "_new_lazy", "replays")
    return counts


def set_laziness(monkeypatch, passes):
    """With 0, a net goes back to storing as little as it can straight after each wrong guess."""
    for name, value in ("PASSES", passes), ("COPY_COST", 0), ("LEAST_SHARE", 0):
        monkeypatch.setattr(blob_usage, name, value)


def make(text, phase=caffe.TRAIN):
    Path("net.prototxt").write_text(text)
    caffe.set_random_seed(1)
    return caffe.Net("net.prototxt", phase)


class Script:
    """Each method is something that a script may do. `seen` gathers all that it is shown."""

    def __init__(self, name, seed, devices, monkeypatch):
        self.name, self.devices, self.monkeypatch = name, devices, monkeypatch
        self.choose, self.rng, self.seen, self.views = random.Random(seed), np.random.default_rng(seed), [], []
        monkeypatch.setenv("ISOBREW_DEVICE", devices[0])
        self.net = make(NETS[name])
        self.net.save("first.caffemodel")
        self.layers, self.solver = list(self.net._layer_names), None
        self.middle = "c" if name == "learning" else self.choose.choice(self.layers[1:])
        if "label" in self.net.blobs:
            self.labels = np.arange(6, dtype=np.float32) % 3
            self.net.set_input_arrays(self.noise((6, 3, 4, 4)), self.labels)
        self.net.forward()

    def noise(self, shape):
        return self.rng.standard_normal(tuple(shape), np.float32)

    def blob(self):
        return self.net.blobs[self.choose.choice([name for name in self.net.blobs if name not in ("label", "cont")])]

    def parameter(self):
        return self.choose.choice(self.choose.choice(list(self.net.params.values())))

    def see(self, *arrays):
        self.seen += [np.array(array) for array in arrays]

    def forward(self):
        self.see(*self.net.forward().values())

    def forward_new_input(self):
        self.see(
            *self.net.forward(**{name: self.noise(self.net.blobs[name].shape) for name in self.net.inputs}).values()
        )

    def forward_for_a_blob(self):
        self.see(*self.net.forward(blobs=[self.choose.choice(list(self.net.blobs))]).values())

    def forward_to_the_middle(self):
        self.see(*self.net.forward(end=self.middle).values())

    def forward_from_the_middle(self):
        self.see(*self.net.forward(start=self.middle).values())

    def forward_and_fail(self):
        if "label" in self.net.blobs:
            self.labels += 7
            with pytest.raises(isobrew.InputError, match="outside the range"):
                self.net.forward()
            self.labels -= 7
            self.net.blobs["label"].data[...] = 1
        elif self.name == "python":
            self.net.layer_dict["c"].meanwhile = lambda: 1 / 0
            with pytest.raises(ZeroDivisionError):
                self.net.forward()

    def forward_and_meddle(self):
        if self.name == "python":
            self.net.layer_dict["c"].meanwhile = self.choose.choice([self.write_weights, self.hold_weights, self.read])
            self.forward_new_input()

    def backward(self):
        if self.name == "learning":
            self.net.backward()
            self.see(self.net.params["d"][0].diff)

    def read(self):
        self.see(self.blob().data)

    def read_everything(self):
        self.see(*(blob.data for blob in self.net.blobs.values()), *self.views)
        self.see(*(blob.data for blobs in self.net.params.values() for blob in blobs))

    def write(self):
        blob = self.choose.choice([self.blob(), self.net.blobs["x"]])
        blob.data[0 if blob.shape else ...] = self.noise(blob.shape[1:])

    def write_weights(self):
        self.parameter().data[...] *= 1.25

    def load_weights(self):
        self.net.copy_from("first.caffemodel")

    def share_weights(self):
        self.net.share_with(make(NETS[self.name]))

    def train_shared_weights(self):
        if not self.solver:
            Path("train.prototxt").write_text(INPUT + conv("x", "a") + layer("Reduction", "a", "l", "loss_weight: 1"))
            Path("solver.prototxt").write_text('net: "train.prototxt" base_lr: 0.01 lr_policy: "fixed"')
            self.solver = caffe.get_solver("solver.prototxt")
            self.solver.net.blobs["x"].data[...] = 1
            if self.name != "recurrent":
                self.solver.net.share_with(self.net)
        self.solver.step(1)

    def hold(self):
        self.views.append(self.choose.choice([self.blob(), self.net.blobs["x"]]).data)

    def hold_weights(self):
        self.views.append(self.parameter().data)

    def use_views(self):
        self.see(*self.views)
        for view in self.views:
            view *= 0.75

    def drop_views(self):
        self.views.clear()

    def resize(self):
        if self.net.inputs and self.name != "recurrent":
            x, shape = self.net.blobs["x"], (2, 3, self.choose.randint(2, 7), 4)
            self.views.clear()  # as in Caffe, they may not outlive their blob's growth
            x.reshape(*shape)
            x.data[...] = self.noise(shape)
            if self.choose.random() < 0.5:
                self.read()
            self.forward()

    def switch_device(self):
        self.monkeypatch.setenv("ISOBREW_DEVICE", self.choose.choice(self.devices))

    def run(self, length):
        passes = [self.forward, self.forward_new_input, self.forward_to_the_middle, self.forward_from_the_middle]
        actions = [
            *(self.forward_for_a_blob, self.forward_and_fail, self.forward_and_meddle, self.backward, self.read),
            *(self.write, self.write, self.write_weights, self.load_weights, self.share_weights, self.hold),
            *(self.train_shared_weights, self.hold_weights, self.use_views, self.use_views, self.drop_views),
            *(self.resize, self.resize, self.switch_device, *passes),
        ]
        for _ in range(length):
            repeated = self.choose.choice([*passes, self.forward_new_input, self.resize])
            for action in [repeated] * self.choose.randint(1, 3) + self.choose.sample(actions, 3):
                action()
            self.choose.choice([self.read, self.read_everything, self.drop_views])()
        self.drop_views()
        for _ in range(2):
            self.forward_to_the_middle() if self.name == "learning" else self.forward()
        self.write_weights()
        self.read_everything()
        return self.seen


def compare_scripts(name, seed, devices, length, monkeypatch, counts):
    set_laziness(monkeypatch, math.inf)
    expected = Script(name, seed, devices, monkeypatch).run(length)
    assert not counts["replays"]
    set_laziness(monkeypatch, 0)
    for got, wanted in zip(Script(name, seed, devices, monkeypatch).run(length), expected, strict=True):
        assert_same_bits(got, wanted)
    assert counts["replays"]


def test_random_scripts(plain_seed, monkeypatch, counts):
    compare_scripts(list(NETS)[1:][plain_seed % 6], plain_seed, ["reference"], 8, monkeypatch, counts)


def test_random_scripts_with_kernels(compiled_seed, monkeypatch, counts):
    name = ["python", *NETS][compiled_seed % 8]
    compare_scripts(name, 1000 + compiled_seed, ["cpu", "cpu", "reference"], 6, monkeypatch, counts)


@pytest.mark.parametrize("gpu", ["opencl", "cuda"])
def test_random_scripts_on_a_gpu(gpu, gpu_seed, monkeypatch, counts):
    open_or_skip(gpu)
    compare_scripts(
        list(NETS)[gpu_seed % 4], 2000 + gpu_seed, [gpu, gpu, "cpu"], 2 if gpu_seed == 0 else 5, monkeypatch, counts
    )


def pixels(seed, height=4):
    return np.random.default_rng(seed).standard_normal((2, 3, height, 4), np.float32)


@pytest.mark.parametrize("heights", [(4,), (5, 6, 7)], ids=["one size", "many sizes"])
def test_an_interrupted_pass_leaves_its_own_values_or_the_last_one_s(heights, monkeypatch, request):
    def prepare(net, turn):
        x = pixels(turn, heights[turn % len(heights)])
        net.blobs["x"].reshape(*x.shape)
        net.blobs["x"].data[...] = x
        net.params["a"][0].data[...] = np.arange(9).reshape(3, 3, 1, 1) + turn

    def inner_blob_after(turn):
        prepare(eager, turn)
        return eager.forward(blobs=["b"])["b"].copy()

    eager = make(SMALL)
    last, own = inner_blob_after(4), inner_blob_after(5)
    set_laziness(monkeypatch, 0)
    net = make(SMALL)

    def up_to_the_last_pass():
        for turn in range(5):
            prepare(net, turn)
            net.forward()
        prepare(net, 5)

    up_to_the_last_pass()
    lines, outcomes = lines_of(net.forward), set()
    for stop in range(1, lines, lines // (150 if request.config.getoption("thorough") else 12)):
        up_to_the_last_pass()
        place = lines_of(net.forward, stop, KeyboardInterrupt)
        found = [np.array_equal(net.blobs["b"].data, expected) for expected in (last, own)]
        assert any(found), place
        outcomes.add(found.index(True))
    assert outcomes == {0, 1}


def run_passes(net, count, after=lambda: None):
    for _ in range(count):
        net.forward(x=pixels(0))
        after()


DEEP = INPUT + conv("x", "a") + "".join(layer("AbsVal", x, y) for x, y in zip("abcdefg", "bcdefgy", strict=True))


def test_a_blob_that_is_read_after_each_pass_is_stored(counts):
    net = make(DEEP)
    run_passes(net, 20, lambda: net.blobs["c"].data)
    programs = counts["programs"]
    run_passes(net, 200, lambda: net.blobs["c"].data)
    assert counts == {"programs": programs, "replays": 0}
    assert_same_bits(net.blobs["b"].data, np.abs(net.blobs["a"].data))
    assert counts["replays"] == 1


@pytest.mark.parametrize("habit", ["reads everything", "runs backward", "holds all its weights"])
def test_some_scripts_keep_their_first_program(habit, counts):
    wide = DEEP.replace("num_output: 3 kernel_size: 1", "num_output: 40 kernel_size: 4")
    net = make({"runs backward": "force_backward: true\n" + DEEP, "holds all its weights": wide}.get(habit, DEEP))
    held = net.params["a"][0].data if habit == "holds all its weights" else None
    after = {"reads everything": lambda: [blob.data for blob in net.blobs.values()], "runs backward": net.backward}
    run_passes(net, 2, after.get(habit, lambda: held))
    programs = counts["programs"]
    run_passes(net, 100, after.get(habit, lambda: held))
    assert counts == {"programs": programs, "replays": 0}


def test_sizes_that_keep_changing_are_not_planned_again(counts):
    net = make(DEEP)

    def passes(heights):
        for height in heights:
            net.blobs["x"].reshape(2, 3, height, 4)
            net.forward(x=pixels(0, height))

    passes([5, 6, 7])
    programs = counts["programs"]
    passes([5, 6, 7] * 10)
    assert counts["programs"] == programs


def test_rare_reads_cause_few_replays(counts):
    net = make(DEEP)
    for _ in range(20):
        run_passes(net, 30)
        assert net.blobs["c"].data.any()
    assert counts["replays"] == 1


def test_looking_at_the_weights_causes_no_replay(counts):
    net = make(DEEP)
    run_passes(net, 30, lambda: net.params["a"][0].data)
    assert counts["replays"] == 0
    assert net.blobs["c"].data.any()
    assert counts["replays"] == 1


def test_memory_never_exceeds_that_of_storing_every_blob():
    def arrays():
        """In blobs."""
        only = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(only).traces) / (4 * 6 * 256**2)

    net = make(DEEP.replace("[2, 3, 4, 4]", "[2, 3, 256, 256]"))
    gc.disable()
    tracemalloc.start()
    try:
        net.forward()
        every = arrays()
        for _ in range(blob_usage.PASSES):
            net.forward()
        assert arrays() < every - 4
        assert not net.blobs["c"].data.any()
        net.forward()
        assert arrays() < every + 1.5  # the host's copy of that blob
        net = make(DEEP.replace("[2, 3, 4, 4]", "[2, 3, 256, 256]"))
        for _ in range(blob_usage.PASSES + 1):
            net.forward()
        del net
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_blob_outlasts_a_solver_s_first_update_of_its_weights(monkeypatch, counts):
    set_laziness(monkeypatch, 0)
    script = Script("small", 0, ["cpu"], monkeypatch)
    expected = make(SMALL).forward(blobs=["a"], x=pixels(0))["a"]
    run_passes(script.net, 1)
    script.train_shared_weights()
    assert_same_bits(script.net.blobs["a"].data, expected)
    assert counts["replays"] == 1
    assert not np.array_equal(script.net.forward(blobs=["a"])["a"], expected)


def test_a_blob_keeps_its_size_when_the_next_pass_is_only_prepared(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def run(net, height, **options):
        net.blobs["x"].reshape(2, 3, height, 4)
        return net.forward(x=pixels(0, height), **options)

    expected = run(make(SMALL), 6, blobs=["a"])["a"]
    set_laziness(monkeypatch, 0)
    net = make(SMALL)
    run(net, 5), run(net, 6)
    monkeypatch.setattr(lazy_function._Stage, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(net, 7)
    assert_same_bits(net.blobs["a"].data, expected)
