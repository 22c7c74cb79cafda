"""The bits of every solver and learning-rate policy: the rate, loss, steps and weights of each iteration."""

import digest_registries
import numpy as np
import pytest
from digest_inputs import floats, whole
from digest_pins import Digests, check_complete, check_names, check_pin

import caffe

NET = """
layer {
  name: "data" type: "MemoryData" top: "data" top: "label"
  memory_data_param { batch_size: 3 channels: 3 height: 5 width: 6 }
}
layer {
  name: "conv" type: "Convolution" bottom: "data" top: "conv" max_weight_norm: 0.6
  param { lr_mult: 0.7 decay_mult: 1.3 } param { lr_mult: 1.9 decay_mult: 0 }
  convolution_param { num_output: 4 kernel_size: 3 }
}
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer {
  name: "fc" type: "InnerProduct" bottom: "conv" top: "fc" max_weight_norm: 0.9 inner_product_param { num_output: 5 }
}
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" loss_weight: 0.7 }
"""
METHODS = {
    "AdaDelta": "momentum: 0.93 delta: 0.001",
    "AdaGrad": "delta: 0.001",
    "Adam": "momentum: 0.9 momentum2: 0.97 delta: 0.001",
    "Nesterov": "momentum: 0.9",
    "RMSProp": "rms_decay: 0.93 delta: 0.001",
    "SGD": "momentum: 0.9",
}
VARIANTS = {
    "": "",
    "/l2": "weight_decay: 0.03",
    "/l1_clipped_averaged_constrained": (
        'weight_decay: 0.03 regularization_type: "L1" clip_gradients: 9.7 iter_size: 7 weight_constraint: true'
    ),
}
SOLVERS = {
    **{
        name + variant: f'type: "{name}" lr_policy: "fixed" {own} {more}'
        for name, own in METHODS.items()
        for variant, more in VARIANTS.items()
    },
    "SGD/averaged": 'lr_policy: "fixed" momentum: 0.9 iter_size: 3',
    "SGD/clipped": 'lr_policy: "fixed" momentum: 0.9 weight_decay: 0.03 clip_gradients: 0.7',
    "SGD/constrained": 'lr_policy: "fixed" momentum: 0.9 weight_decay: 0.03 weight_constraint: true',
}
POLICIES = {
    name: f'lr_policy: "{name}" momentum: 0.9 {settings}'
    for name, settings in {
        "exp": "gamma: 0.93",
        "fixed": "",
        "inv": "gamma: 0.13 power: 0.7",
        "multistep": "gamma: 0.7 stepvalue: [2, 3, 7, 11, 17]",
        "plateau": "gamma: 0.7 plateau_winsize: [1, 2, 3] average_loss: 3",
        "poly": "power: 1.3",
        "sigmoid": "gamma: -0.3 stepsize: 9",
        "step": "gamma: 0.7 stepsize: 3",
    }.items()
}


def trained(settings, folder):
    text = f"net_param {{ {NET} }} base_lr: 0.013 max_iter: 23 random_seed: 7 {settings}"
    (folder / "solver.prototxt").write_text(text, "utf-8")
    solver, digests = caffe.get_solver(str(folder / "solver.prototxt")), Digests()
    solver.net.set_input_arrays(floats("data", (33, 3, 5, 6)), whole(5, 33)("label"))
    params = [blob for blobs in solver.net.params.values() for blob in blobs]
    for k, blob in enumerate(params):
        blob.data[...] = floats(f"p{k}", blob.data.shape, -6, -1)
    for _ in range(20):
        digests.add("rate", np.float32(solver.lr))
        solver.step(1)
        digests.add("loss", solver.net.blobs["loss"].data)
        for blob in params:
            digests.add("steps", blob.diff)  # whose last bits are mostly lost in the weights
            digests.add("weights", blob.data)
    assert all(np.isfinite(blob.data).all() for blob in params)
    return digests


@pytest.mark.parametrize("name", SOLVERS)
def test_solver(name, device, tmp_path):
    check_pin("solvers", name, trained(SOLVERS[name], tmp_path))


@pytest.mark.parametrize("name", POLICIES)
def test_lr_policy(name, device, tmp_path):
    check_pin("policies", name, trained(POLICIES[name], tmp_path))


def test_every_solver_has_a_pin():
    check_complete(digest_registries.solver_types(), SOLVERS)
    check_names("solvers", SOLVERS)


def test_every_lr_policy_has_a_pin():
    check_complete(digest_registries.lr_policies(), POLICIES)
    check_names("policies", POLICIES)
