"""Caffe's tools for logs, and `summarize`."""

import sys
from pathlib import Path

import click
import pytest
from cli_support import fails, succeeds
from PIL import Image

from isobrew.cli.plot_training_log import points
from isobrew.cli.training_log import events, read_log

LOG = """I1231 23:59:50.000000  7 caffe.cpp:1] Using CPU
I1231 23:59:58.000000  7 solver.cpp:1] Solving net
I1231 23:59:58.500000  7 solver.cpp:1] Iteration 0, Testing net (#0)
I1231 23:59:59.000000  7 solver.cpp:1]     Test net output #0: accuracy = 0.25
I1231 23:59:59.000000  7 solver.cpp:1]     Test net output #1: loss = 2.5 (* 1 = 2.5 loss)
I0101 00:00:00.000000  7 solver.cpp:1] Iteration 0 (0 iter/s, 1s/100 iters), loss = 2.25
I0101 00:00:00.000000  7 solver.cpp:1]     Train net output #0: loss = 2.25 (* 1 = 2.25 loss)
I0101 00:00:00.000000  7 sgd_solver.cpp:1] Iteration 0, lr = 0.01
a script's own line about Iteration 5

I0101 00:00:10.000000  7 solver.cpp:1] Iteration 100 (10 iter/s, 10s/100 iters), loss = -nan
I0101 00:00:10.000000  7 solver.cpp:1]     Train net output #0: loss = -nan (* 1 = -nan loss)
I0101 00:00:10.000000  7 sgd_solver.cpp:1] Iteration 100, lr = 1e-05
I0101 00:00:11.000000  7 solver.cpp:1] Iteration 200, loss = inf
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.log").write_text(LOG)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_csv_files(encoding):
    Path("a.log").write_text(LOG, encoding, newline="\r\n")
    assert succeeds("parse_log", "a.log", ".", "--delimiter", ";", "--verbose").stdout.count("Wrote") == 2
    train = b"NumIters;Seconds;LearningRate;loss\r\n0.0;2.0;0.01;2.25\r\n100.0;12.0;0.01;nan\r\n"
    assert Path("a.log.train").read_bytes() == train
    assert Path("a.log.test").read_text().splitlines()[1:] == ["0.0;1.0;1e-05;0.25;2.5"]


def test_tables():
    succeeds("parse_log.sh", Path("a.log").resolve())
    assert Path("a.log.test").read_text() == "#Iters Seconds TestAccuracy TestLoss\n0  0.500000  0.25  2.5\n"
    assert Path("a.log.train").read_text().splitlines() == [
        "#Iters Seconds TrainingLoss LearningRate",
        "0    2.000000   2.25  0.01",
        "100  12.000000  -nan  1e-05",
        "200  13.000000  inf",
    ]


@pytest.mark.parametrize("days", [("1231", "0101"), ("0228", "0229"), ("0229", "0301"), ("20241231", "20250101")])
def test_seconds_pass_midnight(days):
    Path("a.log").write_text(LOG.replace("I1231", f"I{days[0]}").replace("I0101", f"I{days[1]}"))
    succeeds("extract_seconds", "a.log", "out")
    assert Path("out").read_text().split() == [f"{seconds:f}" for seconds in (0.5, 2, 2, 12, 12, 13)]


def test_the_tools_read_isobrews_own_log():
    Path("solver").write_text("""base_lr: 0.5 lr_policy: "fixed" max_iter: 2 display: 1 solver_mode: CPU
      snapshot_after_train: false test_iter: 1 test_interval: 2 net_param { layer { name: "d" type: "DummyData" top: "y"
      loss_weight: 1 dummy_data_param { shape { dim: 1 } data_filler { value: 3 } } } }""")
    Path("a.log").write_text(succeeds("train", "-solver", "solver").stderr, "utf-8")
    found = events(read_log("a.log"))
    assert [points(found, chart) for chart in (0, 4, 6)] == [
        [(0, 3), (2, 3)],
        [(0, 0.5), (1, 0.5)],
        [(0, 3), (1, 3), (2, 3)],
    ]


@pytest.mark.parametrize(
    ("first", "second", "accuracy", "loss"),
    [("a", "b", [0.25], [2.5]), ("loss1/loss1", "loss1/top-1", [2.5], [0.25]), ("loss", "l2_error", [], [0.25])],
)
def test_a_chart_goes_by_an_outputs_name_before_its_place(first, second, accuracy, loss):
    Path("a.log").write_text(LOG.replace("#0: accuracy", f"#0: {first}").replace("#1: loss", f"#1: {second}"))
    assert [[y for _, y in points(events(read_log("a.log")), chart)] for chart in (0, 2)] == [accuracy, loss]


def test_a_chart_is_drawn_whatever_the_log_is_called():
    pytest.importorskip("matplotlib")
    Path("_$^$.log").write_text(LOG)
    succeeds("plot_training_log", 6, "chart.png", "a.log", "_$^$.log")
    with Image.open("chart.png") as chart:
        assert chart.format == "PNG"
    assert Path("a.log.train").exists()


def test_errors_name_their_cause(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install matplotlib" in fails("plot_training_log", 0, "chart.png", "a.log")
    assert "must end in .png" in fails("plot_training_log", 0, "a.log", "a.log")
    assert "one character" in fails("parse_log", "a.log", ".", "--delimiter", r"\t")
    Path("a.log").write_text("")
    assert "not a log of training" in fails("parse_log", "a.log", ".")


def test_summarize():
    Path("net").write_text("""layer { name: "conv" type: "Convolution" bottom: "x" top: "y" param { lr_mult: 0.1 }
      param { name: "b" decay_mult: 0 } convolution_param { num_output: 8 kernel_size: 3 stride: 2 pad: 1 group: 4 } }
      layer { name: "p" type: "Pooling" bottom: "y" top: "z" loss_weight: 2 pooling_param { kernel_size: 2 } }""")
    printed = succeeds("summarize", "net", "-w", 12).stdout
    assert click.unstyle(printed).splitlines() == [
        "conv Convolution (x0.1, b Dx0.0) x -> y   3/2+1 8/4 ",
        "p    Pooling                 y -> 2.0 * z 2         ",
    ]
    assert "\033[41mx\033[0m -> \033[92my\033[0m" in printed
    Path("net").write_text('layers { name: "r" type: RELU }')
    assert succeeds("summarize", "net").stdout.split() == ["r", "ReLU", "->"]
