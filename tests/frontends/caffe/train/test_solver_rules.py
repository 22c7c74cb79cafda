"""The solvers' formulas and settings, against NumPy."""

import sys

import numpy as np
import pytest
from train_support import (
    ACCURACY,
    CLASSIFIER,
    LOSS,
    ROWS,
    SGD,
    dense,
    digest_of,
    inputs,
    job_folder,  # noqa: F401
    layer,
    make_solver,
    write_job,
    write_rows,
)

import caffe
from isobrew import ModelError, ModelWarning

X = np.array([[3.0, -4.0, 0.5]])
FIXED = 'lr_policy: "fixed"'


def linear(settings, param=""):
    """A solver for the loss w . X, whose gradient is X, and its weights."""
    solver = make_solver(
        inputs(x=X.shape) + dense("x", "y", 1, f"loss_weight: 1 {param}", "bias_term: false"), settings
    )
    solver.net.blobs["x"].data[...] = X
    return solver, solver.net.params["y"][0]


def step_of(kind, g, a, b, t):
    """The step at a rate of 0.1, and the new histories."""
    if kind in ("SGD", "Nesterov"):
        v = 0.9 * a + 0.1 * g
        return v if kind == "SGD" else 1.9 * v - 0.9 * a, v, b
    if kind in ("AdaGrad", "RMSProp"):
        a = a + g * g if kind == "AdaGrad" else 0.99 * a + 0.01 * g * g
        return 0.1 * g / (np.sqrt(a) + 0.01), a, b
    if kind == "AdaDelta":
        a = 0.9 * a + 0.1 * g * g
        move = g * np.sqrt((b + 0.01) / (a + 0.01))
        return 0.1 * move, a, 0.9 * b + 0.1 * move * move
    a, b = 0.9 * a + 0.1 * g, 0.999 * b + 0.001 * g * g
    return 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * a / (np.sqrt(b) + 0.01), a, b


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
def test_update_rules(kind):
    momentum = "" if kind in ("AdaGrad", "RMSProp") else "momentum: 0.9"
    settings = f'type: "{kind}" base_lr: 0.05 {momentum} delta: 0.01 weight_decay: 0.25 {FIXED}'
    solver, weights = linear(settings, "param { lr_mult: 2 decay_mult: 2 }")
    assert type(solver) is getattr(caffe, f"{kind}Solver")
    w, a, b = weights.data.astype(float), 0, 0
    for t in range(1, 6):
        solver.step(1)
        step, a, b = step_of(kind, X + 0.5 * w, a, b, t)
        w = w - step
        np.testing.assert_allclose(weights.diff, step, rtol=1e-4)
        np.testing.assert_allclose(weights.data, w, rtol=1e-4)


def test_clipping_comes_before_averaging_and_l1_decay():
    settings = f'base_lr: 1 {FIXED} iter_size: 2 clip_gradients: 1 weight_decay: 0.1 regularization_type: "L1"'
    solver, weights = linear(settings)
    weights.data[...] = 2, -2, 0
    solver.step(1)
    np.testing.assert_allclose(weights.diff, X / np.linalg.norm(X) / 2 + [0.1, -0.1, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("policy", "factor"),
    [
        ('"fixed"', lambda i: 1),
        ('"step" stepsize: 3 gamma: 0.5', lambda i: 0.5 ** (i // 3)),
        ('"multistep" stepvalue: 2 stepvalue: 5 gamma: 0.1', lambda i: 0.1 ** ((i >= 2) + (i >= 5))),
        ('"exp" gamma: 0.9', lambda i: 0.9**i),
        ('"inv" gamma: 0.5 power: 0.75', lambda i: (1 + 0.5 * i) ** -0.75),
        ('"poly" power: 0.5 max_iter: 6', lambda i: max(1 - i / 6, 0) ** 0.5),
        ('"sigmoid" stepsize: 4 gamma: -0.9', lambda i: 1 / (1 + np.exp(0.9 * (i - 4)))),
    ],
)
def test_learning_rate_policies(policy, factor):
    solver, weights = linear(f"base_lr: 0.2 lr_policy: {policy}")
    for i in range(8):
        assert solver.lr == pytest.approx(0.2 * factor(i), rel=1e-5)
        solver.step(1)
        np.testing.assert_allclose(weights.diff, 0.2 * factor(i) * X, rtol=1e-5)


def test_a_script_can_change_the_rate_and_the_weights_between_steps():
    solver, weights = linear(f"base_lr: 1 {FIXED}")
    view = weights.data
    solver.step(2)
    view[...], solver.param.base_lr = 1, 0.5
    solver.step(1)
    np.testing.assert_array_equal(view, 1 - 0.5 * X)
    assert solver.net.blobs["y"].data.item() == X.sum()


def test_max_norm_scales_columns_and_filters_before_the_step():
    convolution = "max_weight_norm: 2 convolution_param { num_output: 2 kernel_size: 2 }"
    net = inputs(x=(1, 1, 2, 2)) + layer("Convolution", "x", "c", convolution) + dense("c", "y", 2, "loss_weight: 1")
    solver = make_solver(net, f"base_lr: 0.1 {FIXED} weight_constraint: true")
    filters, matrix = solver.net.params["convolution"][0], solver.net.params["y"][0]
    solver.net.blobs["x"].data[...] = 1
    filters.data[:, 0], matrix.data[...] = [[[3, 0], [0, 4]], [[1, 0], [0, 1]]], [[6, 0.3], [8, 0.4]]
    solver.step(1)
    assert filters.diff.all()
    np.testing.assert_allclose((filters.data + filters.diff).ravel(), [1.2, 0, 0, 1.6, 1, 0, 0, 1], atol=1e-6)
    np.testing.assert_allclose(matrix.data + matrix.diff, [[0.6, 0.3], [0.8, 0.4]], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "kernel", "norm"),
    [
        ("DepthwiseConvolution", "kernel_size: 2", 2),
        ("ConvolutionDepthwise", "kernel_size: 2", 2),
        ("NdConvolution", "kernel_shape { dim: [2, 2] }", 2),
        ("Deconvolution", "kernel_size: 2", 5),
    ],
)
def test_max_norm_constrains_every_convolution_but_the_transposed_one(kind, kernel, norm):
    settings = f"loss_weight: 1 max_weight_norm: 2 convolution_param {{ num_output: 2 group: 2 {kernel} }}"
    net = inputs(x=(1, 2, 2, 2)) + layer(kind, "x", "c", settings)
    solver = make_solver(net, f"base_lr: 0.1 {FIXED} weight_constraint: true")
    filters = solver.net.params[kind.lower()][0]
    filters.data[:, 0] = [[[3, 0], [0, 4]], [[1, 0], [0, 0]]]
    solver.step(1)
    np.testing.assert_allclose(np.linalg.norm(filters.data.reshape(2, 4), axis=1), [norm, 1], rtol=1e-6)


def test_a_shared_parameter_gets_both_gradients_and_one_decay():
    def tied(top, weight):
        return dense("x", top, 1, f'loss_weight: {weight} param {{ name: "w" }}', "bias_term: false")

    solver = make_solver(inputs(x=X.shape) + tied("a", 1) + tied("b", 2), f"base_lr: 1 {FIXED} weight_decay: 0.5")
    solver.net.blobs["x"].data[...], solver.net.params["a"][0].data[...] = X, 4
    solver.step(1)
    np.testing.assert_array_equal(solver.net.params["b"][0].data, 2 - 3 * X)


def test_a_loss_weight_survives_its_layer_working_in_place():
    net = inputs(x=X.shape) + dense("x", "y", 1) + layer("Power", "y", "y", "loss_weight: 1 power_param { scale: 2 }")
    solver = make_solver(net, f"base_lr: 1 {FIXED}")
    solver.net.blobs["x"].data[...] = X
    for _ in range(3):
        solver.step(1)
        np.testing.assert_array_equal(solver.net.params["y"][0].diff, 2 * X)


@pytest.mark.parametrize(
    "net",
    [ROWS, ROWS + dense("data", "y", 2), ROWS + layer("Reduction", "data", "y", "loss_weight: 1")],
    ids=["data alone", "no loss", "no parameters"],
)
def test_a_net_with_nothing_to_learn_still_runs(net):
    solver = make_solver(net, f"base_lr: 1 {FIXED} clip_gradients: 1 iter_size: 2 max_iter: 2 display: 1")
    before = digest_of(solver)
    solver.solve()
    assert (solver.iter, digest_of(solver)) == (2, before)


def test_a_python_loss_with_a_parameter_learns(monkeypatch):
    class Distance(caffe.Layer):
        def setup(self, bottom, top):
            self.blobs.add_blob(*bottom[0].shape)
            top[0].reshape(1)

        def forward(self, bottom, top):
            self.gap = self.blobs[0].data - bottom[0].data
            top[0].data[...] = np.sum(self.gap**2) / 2

        def backward(self, top, propagate_down, bottom):
            self.blobs[0].diff[...] += top[0].diff * self.gap

    monkeypatch.setattr(sys.modules[__name__], "Distance", Distance, raising=False)
    loss = layer("Python", "x", "loss", f'loss_weight: 2 python_param {{ module: "{__name__}" layer: "Distance" }}')
    solver = make_solver(inputs(x=X.shape) + loss, f"base_lr: 0.25 {FIXED} iter_size: 2")
    solver.net.blobs["x"].data[...] = X
    solver.step(2)
    np.testing.assert_array_equal(solver.net.params["python"][0].data, 0.75 * X)


def test_a_batch_with_every_label_ignored_changes_no_weight(device):
    write_rows(label=dict.fromkeys(range(40), 9))
    net = ROWS + dense("data", "scores", 3) + LOSS.replace(" }\n", "loss_param { ignore_label: 9 } }")
    solver = make_solver(net, f"base_lr: 1 {FIXED}")
    before = solver.net.params["scores"][0].data.copy()
    solver.step(2)
    assert solver.net.blobs["loss"].data == 0
    np.testing.assert_array_equal(solver.net.params["scores"][0].data, before)


def test_test_nets_have_their_states_and_the_trained_weights():
    staged = layer("Softmax", "scores", "prob", 'include { stage: "deploy" min_level: 2 }')
    states = 'test_iter: [10, 1] test_interval: 100 test_state {} test_state { stage: "deploy" level: 2 }'
    solver = make_solver(CLASSIFIER + ACCURACY + staged, f"{SGD} {states} max_iter: 100")
    assert [net.outputs for net in (solver.net, *solver.test_nets)] == [
        ["loss"],
        ["accuracy", "loss"],
        ["accuracy", "loss", "prob"],
    ]
    solver.solve()
    assert np.mean([solver.test_nets[0].forward()["accuracy"].item() for _ in range(10)]) > 0.9


def test_weights_are_the_start_of_fine_tuning():
    first = make_solver(CLASSIFIER)
    first.step(2)
    first.net.save("start.caffemodel")
    with pytest.warns(ModelWarning, match='no weights for "head"'):
        solver = make_solver(CLASSIFIER.replace("scores", "head"), f'{SGD} weights: "start.caffemodel"', seed=2)
    np.testing.assert_array_equal(solver.net.params["hidden"][0].data, first.net.params["hidden"][0].data)


def test_memory_data_feeds_a_solver():
    source = layer("MemoryData", "", "data label", "memory_data_param { batch_size: 4 channels: 6 height: 1 width: 1 }")
    arrays, from_memory, from_file = (
        write_rows(),
        make_solver(CLASSIFIER.replace(ROWS, source)),
        make_solver(CLASSIFIER),
    )
    from_memory.net.set_input_arrays(arrays["data"][..., None, None], arrays["label"])
    for solver in from_memory, from_file:
        solver.net.forward()  # as in Caffe, this uses up a batch
        solver.step(11)
        np.testing.assert_array_equal(solver.net.blobs["label"].data.ravel(), arrays["label"][4:8])
    np.testing.assert_allclose(from_memory.net.params["hidden"][0].data, from_file.net.params["hidden"][0].data, 1e-4)
    with pytest.raises(ModelError, match="MemoryData"):
        from_file.net.set_input_arrays(arrays["data"], arrays["label"])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('lr_policy: "step"', "stepsize"),
        ('lr_policy: "poly"', "max_iter"),
        ('lr_policy: "cosine"', 'lr_policy "cosine"'),
        (f'{FIXED} type: "Adagrad"', 'type "Adagrad"'),
        (f'{FIXED} type: "AdaGrad" momentum: 0.9', "momentum"),
        (f'{FIXED} type: "Adam" momentum2: 1', "momentum2"),
        (f"{FIXED} iter_size: 0", "iter_size"),
        (f"{FIXED} base_lr: nan", "base_lr"),
        (f'{FIXED} weight_decay: 1 regularization_type: "L3"', "L3"),
        (f"{FIXED} test_iter: 1", "test_interval"),
        (f'{FIXED} test_net: "net.prototxt"', "test_iter"),
        (f'{FIXED} train_net: "net.prototxt"', "exactly one"),
    ],
)
def test_bad_settings_name_the_file_and_the_field(settings, cause):
    with pytest.raises(ModelError, match=f"^solver.prototxt: .*{cause}"):
        caffe.get_solver(write_job(CLASSIFIER, settings))
