"""`isobrew train` and `isobrew test`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from train_support import (
    ACCURACY,
    CLASSIFIER,
    CONVNET,
    SGD,
    job_folder,  # noqa: F401
    layer,
    trained,
    write_job,
    write_rows,
)

import caffe
from isobrew.cli import main
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.net.weights import weights_digest

TRAIN = sys.executable, "-m", "isobrew", "train", "-solver", "solver.prototxt"
TESTED = f"{SGD} max_iter: 20 display: 10 test_iter: 10 test_interval: 20"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.fixture(autouse=True)
def own_log_settings(monkeypatch):
    monkeypatch.setattr(log, "SETTINGS", log.Settings())


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def messages(text):
    """Those after the nets are set up."""
    lines = text.rpartition("Network initialization done.\n")[2].splitlines()
    return [re.fullmatch(r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.cpp:\d+\] (.*)", line)[1] for line in lines]


def digest_in(output):
    return re.search(r"weights digest: ([0-9a-f]{64})\n", output)[1]


@contextlib.contextmanager
def training(*flags):
    """A process that has begun its iterations."""
    with subprocess.Popen([*TRAIN, *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(process, "lr = ")
            yield process
        finally:
            process.kill()


def wait_for(process, words):
    return next(line for line in process.stderr if words in line)


def test_the_log_has_caffes_lines():
    write_job('name: "Rows"' + CLASSIFIER + ACCURACY, TESTED)
    result = run("train -solver solver.prototxt")
    shown = [
        "Iteration N (N iter/s, Ns/N iters), loss = N",
        "    Train net output #N: loss = N (* N = N loss)",
        "Iteration N, lr = N",
    ]
    tested = [
        "Iteration N, Testing net (#N)",
        "    Test net output #N: accuracy = N",
        "    Test net output #N: loss = N (* N = N loss)",
    ]
    assert [re.sub(r"\d+(\.\d+)?(e[-+]\d+)?", "N", line) for line in messages(result.stderr)] == [
        *("Solver scaffolding done.", "Starting Optimization"),
        *("Solving Rows", "Learning Rate Policy: fixed", *tested, *shown, *shown),
        "Snapshotting to binary proto file solver_iter_N.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_N.solverstate",
        *("Iteration N, loss = N", *tested, "Optimization Done."),
    ]


def test_the_test_command_repeats_the_final_scores():
    summary = run(f"train --solver={write_job(CLASSIFIER + ACCURACY, TESTED)}").stdout
    accuracy, loss = re.match(r"test accuracy: (.*)\ntest loss: (.*)\n", summary).groups()
    lines = messages(run("test -model net.prototxt -weights solver_iter_20.caffemodel -iterations 10").stderr)
    assert lines[-4].startswith("Batch 9, loss = ")
    assert lines[-3:] == [f"Loss: {loss}", f"accuracy = {accuracy}", f"loss = {loss} (* 1 = {loss} loss)"]


def test_the_digest_is_that_of_the_last_snapshot_and_of_pycaffe():
    printed = digest_in(run(f"train -solver {write_job(CONVNET, f'{SGD} max_iter: 8 display: 4')}").stdout)
    assert printed == weights_digest(caffe.Net("net.prototxt", "solver_iter_8.caffemodel", caffe.TEST)._isobrew_net)
    assert printed == trained(CONVNET)


def test_flags_choose_weights_stages_and_levels():
    staged = layer("Reduction", "scores", "sum", 'include { stage: "a" stage: "b" min_level: 2 }')
    write_job(CLASSIFIER + staged, f"{SGD} max_iter: 1 display: 1")
    assert "sum = " not in run("train -solver solver.prototxt -stage a,b").stderr
    assert "sum = " in run("train -solver solver.prototxt -stage a,b -level 2").stderr
    assert "sum = " in run("test -model net.prototxt -weights solver_iter_1.caffemodel -stage a,b -level 2").stderr
    write_job(CLASSIFIER, f"{SGD} max_iter: 0", seed=2)
    started = digest_in(run("train -solver solver.prototxt -weights solver_iter_1.caffemodel").stdout)
    assert started == trained(CLASSIFIER, iterations=1)


def test_glog_settings(monkeypatch):
    write_job(CLASSIFIER, f"{SGD} max_iter: 1")
    monkeypatch.setenv("GLOG_log_dir", "absent")
    assert '"absent"' in run("train -solver solver.prototxt", status=1).stderr
    monkeypatch.setenv("GLOG_log_dir", ".")
    assert run("train -solver solver.prototxt").stderr == next(Path().glob("*.INFO.*")).read_text().split("] msg\n")[1]
    monkeypatch.setenv("GLOG_minloglevel", "1")
    assert run("train -solver solver.prototxt").stderr == ""


def test_debug_info_shows_each_layer():
    lines = run(f"train -solver {write_job(CLASSIFIER, f'{SGD} max_iter: 1 display: 5 debug_info: true')}").stderr
    for words in (
        "[Forward] Layer relu, top blob hidden data: ",
        "[Forward] Layer scores, param blob 1 data: 0\n",
        "[Backward] Layer loss, bottom blob scores diff: ",
        "[Backward] Layer hidden, param blob 0 diff: ",
        "[Backward] All net params (data, diff): L1 norm = (",
    ):
        assert lines.count(words) == 1


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train", 2, "--solver"),
        ("train -solver absent.prototxt", 1, "absent.prototxt: no such file"),
        ("train -solver net.prototxt", 1, "net.prototxt"),
        ("train -solver solver.prototxt -snapshot a -weights b", 2, "not both"),
        ("train -solver solver.prototxt -snapshot absent.solverstate", 1, "absent.solverstate"),
        ("train -solver solver.prototxt -sigint_effect pause", 2, "pause"),
        ("train -solver solver.prototxt -gpu first", 2, "first"),
        ("train -solver solver.prototxt -device tpu", 1, "tpu"),
        ("test -model net.prototxt", 2, "--weights"),
        ("test -model net.prototxt -weights absent.caffemodel", 1, "absent.caffemodel"),
    ],
)
def test_mistakes_are_named(line, status, cause):
    write_job(CLASSIFIER, SGD)
    assert cause in run(line, status).stderr.splitlines()[-1]


def test_a_fault_points_to_the_last_good_snapshot():
    write_rows(label={22: 3})
    result = run(f"train -solver {write_job(CLASSIFIER, f'{SGD} max_iter: 9 snapshot: 2')}", status=1)
    assert result.stderr.endswith("The last good snapshot is solver_iter_4.solverstate\n")
    assert result.stdout == ""


@posix_only
def test_a_killed_run_resumes_to_the_same_digest():
    write_job(CONVNET, f"{SGD} max_iter: 1000000 display: 1000 snapshot: 7")
    with training() as process:
        wait_for(process, "solver_iter_21.caffemodel")
    assert process.returncode == -signal.SIGKILL
    last = max(int(path.stem.rpartition("_")[2]) for path in Path().glob("solver_iter_*.solverstate"))
    write_job(CONVNET, f"{SGD} max_iter: {last + 9}")
    resumed = run(f"train -solver solver.prototxt -snapshot solver_iter_{last}.solverstate")
    assert digest_in(resumed.stdout) == trained(CONVNET, iterations=last + 9)


@posix_only
@pytest.mark.parametrize(("last_signal", "after_train"), [("SIGINT", "true"), ("SIGTERM", "false")])
def test_sighup_writes_a_snapshot_and_the_others_stop(last_signal, after_train):
    write_job(CLASSIFIER, f"{SGD} max_iter: 1000000 display: 100 snapshot_after_train: {after_train}")
    with training() as process:
        process.send_signal(signal.SIGHUP)
        wait_for(process, "Snapshotting solver state")
        wait_for(process, "lr = ")
        process.send_signal(getattr(signal, last_signal))
        stopped_at = int(re.search(r"_iter_(\d+)", wait_for(process, "Snapshotting"))[1])
        wait_for(process, "Optimization stopped early.")
        assert process.wait() == 0
        assert digest_in(process.stdout.read()) == trained(CLASSIFIER, iterations=stopped_at)
    assert len(list(Path().glob("*.solverstate"))) == 2


@posix_only
def test_a_log_that_nobody_reads_any_more_costs_no_snapshot():
    write_job(CLASSIFIER, f"{SGD} max_iter: 1000000 display: 100")
    with training() as process:
        process.stderr.close()
        process.send_signal(signal.SIGINT)
        assert digest_in(process.stdout.read())
    assert len(list(Path().glob("*.solverstate"))) == 1


@posix_only
def test_the_effects_of_signals_can_be_changed():
    write_job(CLASSIFIER, f"{SGD} max_iter: 1000000 display: 100 snapshot_after_train: false")
    with training("-sigint_effect", "none", "-sighup_effect", "stop") as process:
        process.send_signal(signal.SIGINT)
        wait_for(process, "Iteration 300,")
        process.send_signal(signal.SIGHUP)
        wait_for(process, "Optimization stopped early.")
    assert not list(Path().glob("*.solverstate"))


@posix_only
def test_a_terminal_shows_a_progress_bar():
    write_job('name: "[bold]"' + CLASSIFIER, f"{SGD} max_iter: 50 display: 25")
    screen, terminal = os.openpty()
    shown, environment = b"", os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(TRAIN, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends it with EIO
            while more := file.read(4096):
                shown += more
    assert process.returncode == 0
    assert re.search(rb"1/50 loss \d\.\d+ +\S+ left", shown)
    assert b"] Solving [bold]" in shown
    assert b"] Iteration 25, lr = 0.05" in shown
