"""`backward` differentiates the pass that ran, whether layers work in place or have tops of their own."""

import numpy as np
from support import assert_same_bits

import caffe

SEEDS = {"chain": (60, 2000)}
SHAPE = (3, 4, 2, 2)


class Twice(caffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * top[0].diff


class Square(Twice):
    """Its gradient needs its bottom."""

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * bottom[0].data / 4

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * bottom[0].data / 2


class Squash(Twice):
    """Its gradient needs its top."""

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data / (1 + abs(bottom[0].data))

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * np.square(1 - abs(top[0].data))


def python(name):
    return f'type: "Python" python_param {{ module: "{__name__}" layer: "{name}" }}'


IN_PLACE = [
    *(f'type: "{name}"' for name in ("ReLU", "PReLU", "Sigmoid", "TanH", "Dropout", "BatchNorm", "AbsVal", "Softmax")),
    'type: "Scale" scale_param { bias_term: true }',
    'type: "Power" power_param { power: 2 scale: 0.5 }',
    *map(python, ("Twice", "Square", "Squash")),
]
NEVER_IN_PLACE = [
    'type: "Convolution" convolution_param { num_output: 4 kernel_size: 1 }',
    'type: "Pooling" pooling_param { kernel_size: 3 pad: 1 }',
    'type: "LRN"',
]


def write_chain(path, kinds, in_place):
    """Returns the blob that holds each layer's top, and first the input's."""
    blobs, dims = ["x"], " ".join(f"dim: {n}" for n in SHAPE)
    text = f'force_backward: true layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ {dims} }} }} }}\n'
    for k, kind in enumerate(kinds, 1):
        blobs.append(blobs[-1] if in_place and kind in IN_PLACE else f"b{k}")
        text += f'layer {{ name: "l{k}" {kind} bottom: "{blobs[-2]}" top: "{blobs[-1]}" }}\n'
    text += f'layer {{ name: "loss" type: "Reduction" reduction_param {{ operation: SUMSQ }} bottom: "{blobs[-1]}"'
    path.write_text(text + ' top: "loss" loss_weight: 1 }')
    return blobs


def play(seed, kinds, folder, in_place, disturbs=True):
    """A seeded script. It edits blobs in the middle of the pass and, if it `disturbs`, after it."""
    rng, blobs = np.random.default_rng(seed), write_chain(folder / "net.prototxt", kinds, in_place)

    def draw(shape=SHAPE):
        return rng.standard_normal(shape, np.float32)

    (folder / "solver.prototxt").write_text(
        f'net: "{(folder / "net.prototxt").as_posix()}" base_lr: 0.01 lr_policy: "fixed" random_seed: 1'
    )
    solver = caffe.get_solver(folder / "solver.prototxt")
    net, last, way = solver.net, len(kinds), rng.choice(["whole", "parts", "hooks", "solver"])
    for layer in (layer for layer in net.layers if layer.type != "BatchNorm"):
        for blob in layer.blobs:
            blob.data[...] = draw(blob.shape)
    held = [net.blobs[name].data for name in blobs] if rng.random() < 0.3 else []
    edits = {k: draw() for k in range(1, last + 1) if rng.random() < 0.4}

    def edit(index):
        if index in edits:
            net.blobs[blobs[index]].data[...] += edits[index]

    if way == "hooks":
        net.after_forward(edit)
    found = []
    for _ in range(2):
        net.blobs["x"].data[...] = draw()
        if way == "solver":
            solver.step(1)
            found += [blob.diff.copy() for layer in net.layers for blob in layer.blobs]
        elif way == "parts":
            for start, end in zip([-1, *edits], [*edits, last + 1], strict=True):
                net._forward(start + 1, end)
                edit(end)
        else:
            net.forward()
        for k, noise in enumerate(draw((last + 1, *SHAPE))):
            if rng.random() < 0.5 and disturbs:
                net.blobs[blobs[k]].data[...] = noise
        net.clear_param_diffs()
        if (cut := int(rng.integers(0, last + 1))) and way != "hooks":
            net._backward(last + 1, cut + 1)
            net._backward(cut, 0)
        else:
            net.backward()
        found += [net.blobs["x"].diff.copy(), *(blob.diff.copy() for layer in net.layers for blob in layer.blobs)]
    del held
    return found


def test_a_random_chain_has_the_gradients_that_it_has_with_tops_of_its_own(chain_seed, tmp_path):
    rng = np.random.default_rng(chain_seed)
    kinds = [str(rng.choice(IN_PLACE if rng.random() < 0.75 else NEVER_IN_PLACE)) for _ in range(rng.integers(2, 7))]
    expected = play(chain_seed, kinds, tmp_path, in_place=False, disturbs=False)
    for in_place in False, True:
        for pair in zip(play(chain_seed, kinds, tmp_path, in_place), expected, strict=True):
            assert_same_bits(*pair)


def chain(tmp_path, *kinds):
    write_chain(tmp_path / "net.prototxt", kinds, in_place=True)
    return caffe.Net(tmp_path / "net.prototxt", caffe.TEST)


X = np.linspace(-2, 2, 48, dtype=np.float32).reshape(SHAPE)


def test_a_blob_written_before_a_partial_pass_is_what_gets_differentiated(tmp_path, device):
    net = chain(tmp_path, NEVER_IN_PLACE[0], 'type: "ReLU"', 'type: "Dropout"')
    net.blobs["b1"].data[...] = X
    net.forward(start="l2")
    assert_same_bits(net.backward(end="l2")["b1"], np.where(X > 0, 2 * X, 0))


def test_a_python_layer_in_place_gets_its_own_bottom_and_top(tmp_path):
    net = chain(tmp_path, python("Square"), python("Squash"), 'type: "Power" power_param { scale: 3 }')
    net.forward(x=X)
    square = X * X / 4
    squashed = square / (1 + square)
    np.testing.assert_allclose(net.backward()["x"], 18 * squashed * (1 - squashed) ** 2 * X / 2, rtol=1e-5)


def test_weights_are_read_as_they_stand_and_activations_as_they_were(tmp_path):
    net = chain(tmp_path, NEVER_IN_PLACE[0], 'type: "Scale"')
    weights = net.params["l1"][0].data
    weights[:, :, 0, 0] = np.eye(4)
    net.forward(x=X)
    weights *= 3
    assert_same_bits(net.backward()["x"], 6 * X)
    np.testing.assert_allclose(net.params["l2"][0].diff, 2 * (X * X).sum(axis=(0, 2, 3)), rtol=1e-6)


def test_class_labels_may_be_chosen_after_the_forward_pass(tmp_path):
    (tmp_path / "net.prototxt").write_text("""force_backward: true
        layer { name: "in" type: "Input" top: "x" top: "label"
            input_param { shape { dim: 1 dim: 4 } shape { dim: 1 } } }
        layer { name: "loss" type: "SoftmaxWithLoss" bottom: "x" bottom: "label" top: "loss" }""")
    net = caffe.Net(tmp_path / "net.prototxt", caffe.TEST)
    net.forward()
    net.blobs["label"].data[...], net.blobs["x"].data[...] = 2, [9, 0, 0, 0]
    assert net.backward()["x"].tolist() == [[0.25, 0.25, -0.75, 0.25]]


def test_backward_without_a_forward_pass_reads_the_blobs(tmp_path):
    write_chain(tmp_path / "net.prototxt", ['type: "Sigmoid"'], in_place=False)
    net = caffe.Net(tmp_path / "net.prototxt", caffe.TEST)
    net.blobs["b1"].data[...] = 0.5
    assert_same_bits(net.backward()["x"], np.full(SHAPE, 0.25))
