"""Programs that were written against the first release's manual. Beside each is what it printed under that release."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs1")


def printed_by(name, folder, **settings):
    job = shutil.copytree(PROGRAMS, folder / "job")
    done = subprocess.run(
        [sys.executable, f"{name}.py"], cwd=job, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def recorded(name):
    return (PROGRAMS / f"{name}.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", ["inference", "pycaffe", "commands"])
def test_a_program_with_caffe_nets_prints_what_it_did(name, tmp_path):
    assert printed_by(name, tmp_path) == recorded(name)


def test_a_program_with_onnx_prints_what_it_did_in_the_first_arithmetic(tmp_path):
    pytest.importorskip("onnx")
    assert printed_by("onnx_models", tmp_path, ISOBREW_ARITHMETIC="float32.1") == recorded("onnx_models")
