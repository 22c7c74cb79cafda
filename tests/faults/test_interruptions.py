"""Whatever a signal's handler interrupts carries on to the right bits. `--thorough` tries far more places."""

# ruff: noqa: B023

import gc
import random
import signal
import sys

import h5py
import numpy as np
import pytest
from interrupting import lines_of
from support import assert_same_bits

import caffe
import isobrew
from isobrew.devices.cpu import contraction, loop

# A generator that is being closed cannot pass an exception on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
FILLER = 'weight_filler { type: "xavier" }'
DEPLOY = f"""
input: "data" input_shape {{ dim: [1, 3, 12, 12] }}
layer {{ name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param {{ num_output: 8 kernel_size: 3 {FILLER} }} }}
layer {{ name: "i" type: "Interp" bottom: "a" top: "i" interp_param {{ height: 9 width: 9 }} }}
layer {{ name: "y" type: "Convolution" bottom: "i" top: "y"
        convolution_param {{ num_output: 4 kernel_size: 1 {FILLER} }} }}
"""
TRAIN = f"""
layer {{ name: "x" type: "HDF5Data" top: "x" top: "cont" hdf5_data_param {{ source: "list.txt" batch_size: 3 }} }}
layer {{ name: "y" type: "HDF5Data" top: "y" hdf5_data_param {{ source: "list.txt" batch_size: 3 }} }}
layer {{ name: "r" type: "RNN" bottom: "x" bottom: "cont" top: "r" recurrent_param {{ num_output: 4 {FILLER} }} }}
layer {{ name: "n" type: "BatchNorm" bottom: "r" top: "n" }}
layer {{ name: "d" type: "Dropout" bottom: "n" top: "n" }}
layer {{ name: "loss" type: "EuclideanLoss" bottom: "n" bottom: "y" top: "loss" }}
"""
SOLVER = """net: "net.prototxt" random_seed: 1 base_lr: 0.1 momentum: 0.9 iter_size: 2 average_loss: 3 display: 2
lr_policy: "multistep" gamma: 0.5 stepvalue: [2, 5, 9, 30] test_iter: 1 test_interval: 2 snapshot_prefix: "s"
"""
PIXELS = np.random.default_rng(0).standard_normal((1, 3, 40, 40), np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOG_minloglevel", "2")
    monkeypatch.setattr(loop, "TASK_ACCESSES", 8)  # so that the helper threads take part
    monkeypatch.setattr(contraction, "TASK_PRODUCTS", 64)
    rng = np.random.default_rng(0)
    with h5py.File("data.h5", "w") as file:
        file["x"], file["y"] = rng.standard_normal((2, 47, 2, 4), np.float32)
        file["cont"] = np.ones((47, 2), np.float32)
    for name, text in ("list.txt", "data.h5"), ("deploy.prototxt", DEPLOY), ("net.prototxt", TRAIN):
        (tmp_path / name).write_text(text)
    (tmp_path / "solver.prototxt").write_text(SOLVER)


@pytest.fixture
def places(request):
    """Some of so many lines, each with what is raised there."""

    def chosen(lines, quick, thorough):
        rng, count = random.Random(lines), thorough if request.config.getoption("thorough") else quick
        stops = rng.sample(range(1, lines + 1), min(count, lines))
        return [(stop, rng.choice([KeyboardInterrupt, TimeoutError])) for stop in stops]

    return chosen


def test_a_warm_model(device, places):
    model, reference = isobrew.load("deploy.prototxt", threads=2), isobrew.load("deploy.prototxt", device="reference")
    inputs = [PIXELS[:, :, :n, : n + 3] * n for n in (12, 14, 17, 30, 21)]
    expected, rng = [reference(x)["y"] for x in inputs], random.Random(0)
    for x in inputs:
        model(x)
    for stop, error in places(lines_of(lambda: model(inputs[2])), 150, 9999):
        first, second = rng.choices(range(len(inputs)), k=2)
        place = lines_of(lambda: model(inputs[first]), stop, error)
        np.testing.assert_array_equal(model(inputs[second])["y"], expected[second], place)


def test_a_model_that_is_tracing(places):
    inputs = PIXELS[:, :, :12, :12], PIXELS[:, :, :20, :31], PIXELS[:, :, :27, :22]

    def calls(model):
        return [model(x)["y"] for x in inputs]

    expected, model = calls(isobrew.load("deploy.prototxt")), isobrew.load("deploy.prototxt")
    for stop, error in places(lines_of(lambda: calls(model)), 12, 500):
        model = isobrew.load("deploy.prototxt")
        place = lines_of(lambda: calls(model), stop, error)
        np.testing.assert_array_equal(calls(model), expected, place)


def final_state(solver):
    solver.snapshot()
    with (
        open(f"s_iter_{solver.iter}.solverstate", "rb") as state,
        open(f"s_iter_{solver.iter}.caffemodel", "rb") as net,
    ):
        return state.read(), net.read()


@pytest.mark.parametrize("hooked", [False, True], ids=["one program", "layer by layer"])
def test_a_solver_that_is_interrupted_again_and_again(device, places, hooked):
    if hooked and device.name.startswith("opencl"):
        pytest.skip("it would compile as many kernels again")

    def new_solver():
        solver = caffe.get_solver("solver.prototxt")
        if hooked:
            solver.net.after_forward(lambda index: None)
        solver.step(3)
        return solver

    solver, whole = new_solver(), new_solver()
    for trial, (stop, error) in enumerate(places(lines_of(lambda: solver.step(2)), 60, 1000)):
        place = lines_of(lambda: solver.step(2), stop, error)
        whole.step(solver.iter - whole.iter)
        if trial % 10 == 0:
            assert final_state(solver) == final_state(whole), place
        for blobs in zip(
            *(each.net.params["r"][:1] + each.net.params["n"][:1] for each in (solver, whole)), strict=True
        ):
            np.testing.assert_array_equal(*(blob.data for blob in blobs), place)
    assert solver.iter > 20 and final_state(solver) == final_state(whole)


def test_a_solver_that_is_tracing_is_resumed_from_its_snapshot(places):
    whole, solver = caffe.get_solver("solver.prototxt"), caffe.get_solver("solver.prototxt")
    whole.step(3)
    expected = final_state(whole)
    for stop, error in places(lines_of(lambda: solver.step(2)), 3, 60):
        solver, resumed = caffe.get_solver("solver.prototxt"), caffe.get_solver("solver.prototxt")
        place = lines_of(lambda: solver.step(2), stop, error)
        solver.snapshot()
        resumed.restore(f"s_iter_{solver.iter}.solverstate")
        for each in solver, resumed:
            each.step(3 - each.iter)
            assert final_state(each) == expected, place


def test_half_a_restore_is_never_seen(places):
    solver = caffe.get_solver("solver.prototxt")
    solver.step(2)
    early = final_state(solver)
    for stop, error in places(lines_of(lambda: solver.restore("s_iter_2.solverstate")), 8, 300):
        solver.step(1)
        late = final_state(solver)
        place = lines_of(lambda: solver.restore("s_iter_2.solverstate"), stop, error)
        assert final_state(solver) in (early, late), place


def test_two_sources_stay_in_step(places):
    net = caffe.Net("net.prototxt", caffe.TRAIN)
    with h5py.File("data.h5") as file:
        partner = {x.tobytes(): y for x, y in zip(file["x"], file["y"], strict=True)}
    net.forward()
    for stop, error in places(lines_of(net.forward), 100, 2000):
        lines_of(net.forward, stop, error)
        net.forward()
        assert_same_bits(net.blobs["y"].data[0], partner[net.blobs["x"].data[0].tobytes()])


def test_an_error_that_follows_a_timeout_is_not_taken_for_it():
    model = isobrew.load("deploy.prototxt")
    try:
        raise TimeoutError
    except TimeoutError:
        with pytest.raises(isobrew.InputError):
            model(PIXELS[:, :, :2])


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_real_timeouts_and_dropped_models():
    def expire(*_):
        raise TimeoutError

    rng, x = random.Random(0), np.tile(PIXELS, (8, 1, 1, 1))
    model = isobrew.load("deploy.prototxt", threads=2)
    expected, previous = model(x)["y"], signal.signal(signal.SIGALRM, expire)
    try:
        for trial in range(300):
            with pytest.raises(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                for _ in range(10_000):
                    model(-x)
            if trial % 100 == 0:
                model = isobrew.load("deploy.prototxt", threads=2)
                gc.collect()
            assert_same_bits(model(x)["y"], expected)
    finally:
        signal.signal(signal.SIGALRM, previous)
