"""Training in block16 gives one digest, whatever the device, the threads, the workers or where it was resumed."""

from pathlib import Path

import pytest
from click.testing import CliRunner
from train_support import FILLED, SGD, dense, job_folder, layer, write_job  # noqa: F401
from workers_support import ISOBREW, digest_in, finished

from isobrew.cli import main

NOISE = 'dummy_data_param { shape { dim: [2, 16, 4, 4] } data_filler { type: "gaussian" } }'
WINDOW = f"convolution_param {{ num_output: 16 kernel_size: 3 pad: 1 bias_term: false {FILLED} }}"
NET = layer("DummyData", "", "data", NOISE) + layer("Convolution", "data", "conv", WINDOW)
NET += dense("conv", "wide", 256, more="bias_term: false") + layer("EuclideanLoss", "wide data", "loss")
SOLVER = f"{SGD.replace('0.05', '0.001')} max_iter: 2 snapshot: 1"
RESUME = "-snapshot solver_iter_1.solverstate"


@pytest.fixture(autouse=True)
def job(job_folder, monkeypatch):  # noqa: F811
    monkeypatch.delenv("ISOBREW_ARITHMETIC", raising=False)
    write_job(NET, f"{SOLVER} iter_size: 2")


def train(flags, status=0):
    result = CliRunner().invoke(main, f"train -solver solver.prototxt {flags}".split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else digest_in(result.stdout)


def test_one_digest():
    unrounded, expected = (train(f"-arithmetic {name} -device reference") for name in ("direct", "block16"))
    assert unrounded != expected == train(f"{RESUME} -threads 2")
    assert "trained in the arithmetic block16, but direct was asked for" in train(f"{RESUME} -arithmetic direct", 1)
    write_job(NET, SOLVER)
    flags = "-workers", "2", "-arithmetic", "block16"
    assert digest_in(finished(*ISOBREW, "train", "-solver", "solver.prototxt", *flags)) == expected


def test_float64_rounds_no_blocks_in_a_new_run_or_a_resumed_one():
    unrounded = train("-arithmetic direct -device float64")
    resumed = train(f"{RESUME} -device float64")
    assert train("-arithmetic block16 -device float64") == unrounded
    assert b"block16" in Path(RESUME.split()[1]).read_bytes()
    assert train(f"{RESUME} -device float64") == resumed
