"""Caffe's GPU mode on a machine whose only GPU cannot keep the arithmetic, or cannot build the kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import open_or_skip

from isobrew import DeviceError
from isobrew.devices import choice, gpu

# Every process of the test, workers too, takes the first OpenCL device for a GPU and builds with one more option.
SITE = """
import os
from isobrew.devices.gpu import opencl

first = opencl.all_devices()[0]
opencl.is_gpu = lambda device: device == first
opencl.OPTIONS.append(os.environ["EXTRA_OPTION"])
"""
SOLVER = """base_lr: 0.1 lr_policy: "fixed" max_iter: 2 random_seed: 1 snapshot_after_train: false net_param {
layer { name: "x" type: "DummyData" top: "x"
        dummy_data_param { shape { dim: [2, 3] } data_filler { type: "gaussian" } } }
layer { name: "y" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 2 } loss_weight: 1 } }
"""
TRAIN = "-m", "isobrew", "train", "-solver", "solver.prototxt"
SCRIPT = "import caffe; caffe.set_mode_gpu(); [caffe.get_solver('solver.prototxt').step(1) for _ in range(2)]"
FLUSHES = "flushes subnormal numbers"


@pytest.fixture
def python(tmp_path):
    if "Portable Computing Language" not in open_or_skip("opencl").description:
        pytest.skip("needs PoCL, which obeys the option to flush")
    (tmp_path / "sitecustomize.py").write_text(SITE)
    (tmp_path / "solver.prototxt").write_text(SOLVER)

    def run(*arguments, option="-cl-denorms-are-zero"):
        paths = os.pathsep.join([str(tmp_path), str(Path(choice.__file__).parents[2])])
        environment = os.environ | {"PYTHONPATH": paths, "EXTRA_OPTION": option, "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def warning_in(done):
    assert done.returncode == 0, done.stderr
    (warning,) = re.findall("isobrew: running on the CPU.*", done.stderr)
    return warning


def test_the_solvers_mode_and_the_flag_fall_back(python):
    assert FLUSHES in warning_in(alone := python(*TRAIN))
    assert "Using cpu" in alone.stderr
    assert FLUSHES in warning_in(pair := python(*TRAIN, "-gpu", "0,1"))
    assert len(re.findall(r"Worker \d: .*, cpu ", pair.stderr)) == 2
    assert pair.stdout == python(*TRAIN, "-workers", "2", "-device", "cpu").stdout


def test_pycaffe_falls_back(python):
    assert FLUSHES in warning_in(python("-c", SCRIPT))


def test_kernels_that_do_not_build(python):
    assert re.search(r"opencl:0 failed: .*BUILD.*\)$", warning_in(python(*TRAIN, option="-Drun=+")))


def test_a_device_asked_for_by_name_is_an_error(python):
    done = python(*TRAIN, "-device", "opencl")
    assert done.returncode == 1
    assert re.fullmatch(f"Error: opencl:0, .*{FLUSHES}.*\n", done.stderr)


@pytest.mark.parametrize(
    ("cuda", "opencl", "index", "expected"),
    [
        ([False], [], 0, None),
        ([False], [], 1, None),
        ([False], [True], 0, "opencl"),
        ([], [False], 1, None),
        ([], [True], 1, "opencl"),  # which is an error when it is opened
        ([True], [False], 1, "cuda"),
        ([], [False, True], 1, "opencl"),
    ],
)
def test_which_kind_is_taken(cuda, opencl, index, expected, monkeypatch, capsys):
    """The lists say of each GPU whether it passes its self-test."""

    def open_device(name):
        kind, _, number = name.partition(":")
        if not any({"cuda": cuda, "opencl": opencl}[kind][int(number) :][:1]):
            raise DeviceError(f"{kind} is refused")

    monkeypatch.setattr(gpu, "device_count", lambda kind: len(cuda))
    monkeypatch.setattr(gpu, "opencl_gpu_count", lambda: len(opencl))
    monkeypatch.setattr(choice, "open_device", open_device)
    assert choice._gpu_kind.__wrapped__(index) == expected
    assert (f"({'opencl' if opencl else 'cuda'} is refused)" in capsys.readouterr().err) == (expected is None)
