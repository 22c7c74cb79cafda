"""A solver and a seed give one caffemodel."""

import gc
import multiprocessing
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits
from train_support import (
    CLASSIFIER,
    CONVNET,
    FILLED,
    LOSS,
    ROWS,
    SGD,
    dense,
    digest_of,
    inputs,
    job_folder,  # noqa: F401
    layer,
    make_solver,
    trained,
    use_card,
)

import caffe

ADAM = 'type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "inv" gamma: 0.1 power: 0.75 iter_size: 3 clip_gradients: 2'


def on_reference(monkeypatch, *job):
    with monkeypatch.context() as patch:
        patch.setenv("ISOBREW_DEVICE", "reference")
        return trained(*job)


def test_every_device_gives_the_reference_digest(device, monkeypatch):
    assert trained(CONVNET, ADAM) == on_reference(monkeypatch, CONVNET, ADAM)


@pytest.mark.parametrize(("threads", "instructions"), [(1, "native"), (5, "native"), (2, "avx2"), (2, "generic")])
def test_threads_and_instruction_sets_change_no_bit(threads, instructions, monkeypatch):
    expected = trained(CONVNET)
    monkeypatch.setenv("ISOBREW_THREADS", str(threads))
    monkeypatch.setenv("ISOBREW_CPU", instructions)
    assert trained(CONVNET) == expected


def test_another_seed_gives_another_digest():
    assert trained(CONVNET, seed=1) != trained(CONVNET, seed=2)
    assert trained(CONVNET, seed=-1) != trained(CONVNET, seed=-1)


def test_set_random_seed_stands_in_for_the_solvers():
    caffe.set_random_seed(7)
    assert trained(CONVNET, seed=-1) == trained(CONVNET, seed=7)


def test_looking_changes_no_bit():
    expected = trained(CONVNET, ADAM)
    assert trained(CONVNET, f"{ADAM} display: 3 debug_info: true test_iter: 2 test_interval: 2 snapshot: 4") == expected
    solver = make_solver(CONVNET, ADAM)
    views = [blob.data for blobs in solver.net.params.values() for blob in blobs]
    for _ in range(8):
        solver.step(1)
        views += [array for blob in solver.net.blobs.values() for array in (blob.data, blob.diff)]
    assert digest_of(solver) == expected


def test_a_scripts_own_loop_gives_the_solvers_bits():
    solver = make_solver(CONVNET)
    for _ in range(8):
        solver.net.clear_param_diffs()
        solver.net.forward()
        solver.net.backward()
        solver.apply_update()
    assert (solver.iter, digest_of(solver)) == (8, trained(CONVNET))


def test_a_python_layer_in_the_middle_changes_no_bit(monkeypatch):
    class Copy(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff

    monkeypatch.setattr(sys.modules[__name__], "Copy", Copy, raising=False)
    copy = layer("Python", "pool", "copy", f'python_param {{ module: "{__name__}" layer: "Copy" }}')
    cut = CONVNET.replace(dense("pool", "scores", 3), copy + dense("copy", "scores", 3))
    assert cut != CONVNET
    assert trained(cut, ADAM) == trained(CONVNET, ADAM)


def test_blobs_after_a_step_are_those_of_its_last_pass():
    stepped, by_hand = make_solver(CONVNET), make_solver(CONVNET)
    stepped.step(4)
    by_hand.step(3)
    by_hand.net.forward()
    by_hand.net.backward()
    for name, blob in by_hand.net.blobs.items():
        assert_same_bits(stepped.net.blobs[name].data, blob.data)
        assert_same_bits(stepped.net.blobs[name].diff, blob.diff)
    assert stepped.net.blobs["conv"].diff.any()


@pytest.mark.parametrize("on_card", [False, True])
def test_inputs_may_change_their_shape_at_every_step(on_card, monkeypatch):
    if on_card:
        use_card(monkeypatch)
    # It works in place on its input, and its loss has the input's shape.
    net = (
        inputs(x=(1, 2, 3, 3))
        + layer("Scale", "x", "x")
        + layer("Convolution", "x", "c", f"convolution_param {{ num_output: 2 kernel_size: 3 {FILLED} }}")
        + layer("TanH", "c", "c")
        + layer("AbsVal", "c", "y", "loss_weight: 0.5")
    )
    stepped, by_hand = make_solver(net), make_solver(net)
    for step, shape in enumerate([(1, 2, 3, 3), (2, 2, 6, 5), (1, 2, 3, 3), (3, 2, 4, 4), (2, 2, 6, 5)]):
        for solver in stepped, by_hand:
            solver.net.blobs["x"].reshape(*shape)
            solver.net.blobs["x"].data[...] = np.random.default_rng(step).standard_normal(shape)
        stepped.step(1)
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
        for name, blob in by_hand.net.blobs.items():
            assert_same_bits(stepped.net.blobs[name].data, blob.data)
            assert_same_bits(stepped.net.blobs[name].diff, blob.diff)
    assert digest_of(stepped) == digest_of(by_hand)


def test_the_device_may_change_between_steps(monkeypatch):
    solver = make_solver(CONVNET, ADAM)
    for name in "cpu", "reference", "cpu", "reference":
        monkeypatch.setenv("ISOBREW_DEVICE", name)
        solver.step(2)
    monkeypatch.delenv("ISOBREW_DEVICE")
    assert digest_of(solver) == trained(CONVNET, ADAM)


def test_micro_batches_are_summed_in_a_pairwise_tree():
    solver, sums = make_solver(CLASSIFIER, f"{SGD} iter_size: 7"), []
    solver.add_callback(lambda: None, lambda: sums.append(solver.net.params["hidden"][0].diff.copy()))
    solver.step(1)
    net, g = make_solver(CLASSIFIER).net, []
    for _ in range(7):
        net.clear_param_diffs()
        net.forward()
        net.backward()
        g.append(net.params["hidden"][0].diff.copy())
    np.testing.assert_array_equal(sums[0], ((g[0] + g[1]) + (g[2] + g[3])) + ((g[4] + g[5]) + g[6]))
    assert not np.array_equal(sums[0], sum(g))


@pytest.mark.parametrize(("style", "suffix"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_resuming_is_exact_even_with_a_drawn_seed(style, suffix, capsys):
    settings = f"{ADAM} snapshot: 3 snapshot_format: {style} test_iter: 1 test_interval: 2 display: 1 average_loss: 4"

    def results():
        lines = capsys.readouterr().err.partition("Iteration 4, Testing")[2].splitlines()
        return [line.rpartition(" = ")[2] for line in lines if " = " in line]

    expected, logged = trained(CONVNET, settings, seed=-1), results()
    Path("moved").mkdir()
    for file in Path().glob("solver_iter_3.*"):
        file.rename("moved" / file)
    solver = make_solver(CONVNET, settings, seed=-1)
    solver.restore(f"moved/solver_iter_3.solverstate{suffix}")
    solver.step(5)
    assert digest_of(solver) == expected
    assert results() == logged != []


def test_resuming_restores_recurrent_state():
    going_on = layer("DummyData", "", "goes_on", "dummy_data_param { shape { dim: [4, 1] } data_filler { value: 1 } }")
    net = (
        ROWS
        + going_on
        + layer("Reshape", "data", "steps", "reshape_param { shape { dim: [4, 1, 6] } }")
        + layer("RNN", "steps goes_on", "h", 'recurrent_param { num_output: 3 weight_filler { type: "xavier" } }')
        + dense("h", "scores", 3)
        + LOSS
    )
    expected = trained(net, f"{SGD} snapshot: 3")
    solver = make_solver(net)
    solver.restore("solver_iter_3.solverstate")
    solver.step(5)
    assert digest_of(solver) == expected


def test_the_host_does_not_wait_between_displays(monkeypatch):
    card = use_card(monkeypatch)
    solver, waits = make_solver(CONVNET, f"{ADAM} display: 10")._isobrew_solver, []
    solver.step(21, lambda: waits.append(card.waits))
    assert waits[0] == waits[9] < waits[10] == waits[19] < waits[20]


def growth_in_training():
    """Objects gained over 10,000 iterations, and bytes over 1,000 more."""
    solver = make_solver(CLASSIFIER, f"{SGD} test_iter: 1 test_interval: 100 average_loss: 20")

    def after(iterations, measure):
        """The least of several readings, as batches on their way and Python's cache of attribute names only add."""
        solver.step(iterations)
        readings = []
        for _ in range(8):
            solver.step(1)
            time.sleep(0.02)
            gc.collect()
            (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
            readings.append(measure())
        return min(readings)

    before = after(500, sys.getallocatedblocks)
    objects = after(10_000, sys.getallocatedblocks) - before
    tracemalloc.start()
    return objects, after(1000, lambda: tracemalloc.get_traced_memory()[0])


@pytest.mark.slow
def test_memory_is_flat_over_ten_thousand_iterations():
    # In a process of its own, since the counts take in whatever earlier tests left behind.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        objects, size = pool.submit(growth_in_training).result()
    assert objects < 500
    assert size < 50_000
