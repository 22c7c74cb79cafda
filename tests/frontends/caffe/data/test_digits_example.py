"""examples/digits, run as its README says, in a copy."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import isobrew

EXAMPLE = Path(__file__).parents[4] / "examples" / "digits"


def test_training_reaches_97_percent_and_gives_the_shipped_weights(tmp_path):
    copy = shutil.copytree(EXAMPLE, tmp_path / "examples" / "digits", ignore=shutil.ignore_patterns("snapshot_*"))
    command = [sys.executable, "-m", "isobrew", "train", "-solver", "examples/digits/solver.prototxt"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) >= 0.97
    is_current = (copy / "snapshot_iter_2000.caffemodel").read_bytes() == (EXAMPLE / "digits.caffemodel").read_bytes()
    assert is_current, "train again, and copy snapshot_iter_2000.caffemodel to digits.caffemodel"


def test_the_shipped_weights_read_the_pictures():
    model = isobrew.load(EXAMPLE / "deploy.prototxt", EXAMPLE / "digits.caffemodel")
    pictures = [[np.asarray(Image.open(EXAMPLE / f"{name}.png"))] for name in ("two", "four", "seven")]
    assert model(np.array(pictures))["prob"].argmax(1).tolist() == [2, 4, 7]
