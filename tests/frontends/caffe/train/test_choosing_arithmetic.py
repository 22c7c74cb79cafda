"""Every door takes the arithmetic, and snapshots and fingerprints keep theirs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from train_support import FILLED, SGD, digest_of, inputs, job_folder, layer, make_solver, write_job  # noqa: F401
from workers_support import ISOBREW, digest_in, finished

import caffe
import isobrew
from isobrew.cli import main
from isobrew.frontends.caffe.formats.state import read_solver_state, write_solver_state
from isobrew.frontends.graph import Graph

SHAPE = 1, 32, 6, 6
WINDOW = f"convolution_param {{ num_output: 32 kernel_size: 3 pad: 1 {FILLED} }}"
CONV = layer("Convolution", "data", "conv", WINDOW, name="conv")  # wide enough for Winograd
NOISE = f'dummy_data_param {{ shape {{ dim: {list(SHAPE)} }} data_filler {{ type: "gaussian" }} }}'
NET = layer("DummyData", "", "data", NOISE) + CONV + layer("EuclideanLoss", "conv data", "loss")
SOLVER = SGD.replace("0.05", "0.001") + " test_iter: 1 test_interval: 1 max_iter: 4"
STATE = "solver_iter_2.solverstate"
DEPLOY = "deploy.prototxt", "net.caffemodel"


@pytest.fixture(autouse=True)
def files(job_folder, monkeypatch):  # noqa: F811
    monkeypatch.delenv("ISOBREW_ARITHMETIC", raising=False)
    Path(DEPLOY[0]).write_text(inputs(data=SHAPE) + CONV)
    caffe.Net(DEPLOY[0], caffe.TEST).save(DEPLOY[1])
    write_job(NET, f"{SOLVER} snapshot: 2")
    np.save("x.npy", np.ones(SHAPE))


def call(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout + result.stderr


def through_dnn(x):
    net = isobrew.dnn.readNetFromCaffe(*DEPLOY)
    net.setInput(x)
    return net.forward()


DOORS = {
    "load": lambda x: isobrew.load(*DEPLOY)(x)["conv"],
    "pycaffe": lambda x: caffe.Net(*DEPLOY, caffe.TEST).forward(data=x)["conv"],
    "dnn": through_dnn,
}


@pytest.mark.parametrize("door", DOORS)
def test_under_direct_a_nan_stays_in_its_windows(door, monkeypatch):
    x = np.ones(SHAPE, np.float32)
    x[0, 0, 2, 2] = np.nan
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "direct")
    assert np.isnan(DOORS[door](x)[0, 0]).sum() == 9
    noise = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    assert (DOORS[door](noise) == isobrew.load(*DEPLOY, arithmetic="direct")(noise)["conv"]).all()
    assert (DOORS[door](noise) != isobrew.load(*DEPLOY, arithmetic="float32")(noise)["conv"]).any()


def test_load_names_its_arithmetic_and_types(monkeypatch):
    model = isobrew.load(*DEPLOY)
    assert model.arithmetic == isobrew.load(*DEPLOY, arithmetic="float32").arithmetic == "float32.2"
    assert model.input_types["data"] == model.output_types["conv"] == (np.float32, (None,) * 4)
    with pytest.raises(isobrew.Error, match='no arithmetic "0": use float32, '):
        isobrew.load(*DEPLOY, arithmetic=0)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "fast")
    assert isobrew.load(*DEPLOY, arithmetic="float32.1").arithmetic == "float32.1"
    with pytest.raises(isobrew.Error, match=r'no arithmetic "fast" \(ISOBREW_ARITHMETIC\)'):
        isobrew.load(*DEPLOY)


@pytest.mark.parametrize("flag", ["-arithmetic direct", ""])
@pytest.mark.parametrize(
    "line",
    [
        "run {} {} x.npy",
        "train -solver solver.prototxt",
        "test -model net.prototxt -weights {1} -iterations 1",
        "time {} {} -iterations 1 -only kernels",
        "extract_features {1} net.prototxt conv features 1 lmdb",
        "fingerprint {} {} -o made.json",
        "compare {} {} --against float64",
        "compare {} {} --against onnxruntime",
        "export {} {} -o net.onnx",
    ],
)
def test_a_command_makes_all_its_nets_in_the_chosen_arithmetic(line, flag, monkeypatch):
    if "onnx" in line:
        pytest.importorskip("onnxruntime")
    made, make = [], Graph.__init__
    monkeypatch.setattr(Graph, "__init__", lambda net, *given: (make(net, *given), made.append(net.arithmetic))[0])
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "float32.1" if flag else "direct")
    call(f"{line.format(*DEPLOY)} {flag}")
    assert {arithmetic.name for arithmetic in made} == {"direct"}


def test_verify_uses_the_recorded_arithmetic(monkeypatch):
    call("fingerprint {} {} -o made.json --arithmetic direct".format(*DEPLOY))
    assert json.loads(Path("made.json").read_text())["arithmetic"] == "direct"
    assert "2 layers, in direct" in call("verify made.json")
    assert "in the arithmetic direct, and this run is in float32.2" in call("verify made.json --arithmetic float32", 1)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "float32")
    assert "overrides ISOBREW_ARITHMETIC" in call("verify made.json")


def test_resuming_uses_the_recorded_arithmetic():
    default = digest_in(call("train -solver solver.prototxt"))
    direct = digest_in(call("train -solver solver.prototxt -arithmetic direct"))
    assert default != direct == digest_in(call(f"train -solver solver.prototxt -snapshot {STATE}"))
    refusal = call(f"train -solver solver.prototxt -snapshot {STATE} -arithmetic float32", status=1)
    assert "trained in the arithmetic direct, but float32.2 was asked for" in refusal


def test_a_solver_that_has_run_changes_over(monkeypatch):
    def finish(solver):
        solver.step(2)
        nets = solver.net, *solver.test_nets
        return digest_of(solver), [net.forward(end="conv")["conv"].tobytes() for net in nets]

    resumed = make_solver(NET, SOLVER)
    finish(resumed)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "float32.1")
    refusing = make_solver(NET, SOLVER)
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "direct")
    first = make_solver(NET, SOLVER)
    first.step(2)
    first.snapshot()
    resumed.restore(STATE)
    assert finish(resumed) == finish(first)

    before = digest_of(refusing)
    with pytest.raises(isobrew.Error, match=r"but float32\.1 was asked for"):
        refusing.restore(STATE)
    assert (digest_of(refusing), refusing.iter) == (before, 0)


def test_a_snapshot_of_the_first_release_carries_on_in_its_arithmetic(monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[3] / "stored" / "format1", "first"))
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "float32")  # which has the same bits for a Caffe net
    solver = caffe.get_solver("solver.prototxt")
    solver.restore("run_iter_3.solverstate")
    solver.step(1)
    solver.snapshot()
    assert read_solver_state("run_iter_4.solverstate").extra["arithmetic"] == b"float32.1"


@pytest.mark.parametrize(("stored", "message"), [(b"float32.9", "this isobrew lacks"), ([1, 2], "is corrupt")])
def test_an_unknown_arithmetic_is_not_resumed(stored, message):
    call("train -solver solver.prototxt")
    state = read_solver_state(STATE)
    state.extra["arithmetic"] = np.array(stored)
    write_solver_state(STATE, state, hdf5=False)
    assert message in call(f"train -solver solver.prototxt -snapshot {STATE}", status=1)


def test_spawned_workers_get_the_flag():
    together = finished(*ISOBREW, "train", "-solver", "solver.prototxt", "-workers", "2", "-arithmetic", "direct")
    write_job(NET, f"{SOLVER} iter_size: 2")
    assert digest_in(together) == digest_in(call("train -solver solver.prototxt -arithmetic direct"))
