"""gflags' and glog's own flags."""

import os
from pathlib import Path

import pytest
from cli_support import fails, succeeds, write_net
from click.testing import CliRunner

import isobrew
from isobrew.cli import convert_imageset, gflags, main
from isobrew.frontends.caffe import log

SOLVER = 'net: "net.prototxt" snapshot_after_train: false solver_mode: CPU'
TRAIN = "train", "-solver", "a solver"
SOLVING = "solver.cpp:272] Solving"


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "SETTINGS", log.Settings())
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    write_net(tmp_path)
    Path("a solver").write_text(SOLVER)
    Path("logs").mkdir()


def respelled(line):
    return gflags.respell(line.split(), convert_imageset.command, "convert_imageset").arguments


@pytest.mark.parametrize("line", ["--version", "-version", "train -version", "-version=true test -gpu 0"])
def test_each_name_gives_its_own_version(line):
    assert CliRunner().invoke(main, line, prog_name="caffe").stdout == "caffe version 1.0.0\n"
    assert CliRunner().invoke(main, line, prog_name="isobrew").stdout == f"isobrew {isobrew.__version__}\n"


@pytest.mark.parametrize("flag", ["-help", "-helpfull", "--helpshort", "-helpon=caffe", "-helpmatch=x", "-helpxml"])
def test_help_and_its_kin(flag):
    assert "device_query" in succeeds(flag).stdout
    assert "--solver" in succeeds(flag, "train").stdout
    assert "--shuffle" in succeeds("convert_imageset", flag).stdout


def test_caffe_alone_lists_the_commands():
    result = CliRunner().invoke(main, [], prog_name="caffe")
    assert result.exit_code == 0
    assert "device_query" in result.stdout


def test_the_last_value_of_a_switch_wins():
    assert respelled("-shuffle -noshuffle -gray=No -nohelp -version=false a") == ["a"]
    assert respelled("-nocheck_size a -check_size=T -- -gray") == ["--check_size", "a", "--", "-gray"]
    assert "true or false" in fails("convert_imageset", "-gray=maybe")


def test_flag_files_nest_and_later_flags_win():
    Path("inner").write_bytes(b"\xef\xbb\xbf# the job\r\n\r\n  --solver=a solver \r\n--shuffle\r\n")
    Path("outer").write_text("-solver=absent\n--flagfile=inner\nconvert_* other\n--solver=absent")
    result = succeeds("--flagfile", "outer", "train")
    assert SOLVING in result.stderr
    assert "inner:4: there is no flag -shuffle" in result.stderr
    assert "absent" in fails("train", "-flagfile=outer", "-solver=absent")
    Path("sections").write_text("caffe\n--gray\nother\n*/convert_*\n--shuffle\n")
    assert respelled("-flagfile=sections") == ["--shuffle"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"--flagfile=flags", "includes itself"),
        (b"--flagfile=absent", "absent: cannot read"),
        (b"\n--solver a", "flags:2: write one flag"),
        (b"--solver\n--gpu=0", "flags:1: write --solver=VALUE"),
        ("--gpu=0".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_flag_file_is_named(content, cause):
    Path("flags").write_bytes(content)
    assert cause in fails("train", "-flagfile=flags")


def test_flags_from_the_environment(monkeypatch):
    monkeypatch.setenv("FLAGS_solver", "a solver")
    assert SOLVING in succeeds("train", "-fromenv=solver").stderr
    assert SOLVING in succeeds("train", "-tryfromenv=weights,solver").stderr
    assert "FLAGS_weights not found" in fails("train", "-fromenv=solver,weights")


def test_undefok_excuses_only_the_flags_it_names():
    assert SOLVING in succeeds("--nofast", *TRAIN, "--engine=x", "--undefok=engine,fast").stderr
    assert "--engine" in fails(*TRAIN, "--engine=x", "--undefok=fast")


@pytest.mark.parametrize(
    ("flags", "on_stderr", "in_file"),
    [
        ("-v 2 -vmodule=net=1 -max_log_size 9 -nocolorlogtostderr -stop_logging_if_full_disk", True, True),
        ("-logtostderr", True, False),
        ("-noalsologtostderr", False, True),
        ("-alsologtostderr=0 -stderrthreshold=0", True, True),
        ("-minloglevel 1", False, False),
    ],
)
def test_where_the_log_goes(flags, on_stderr, in_file):
    assert (SOLVING in succeeds(*TRAIN, "-log_dir=logs", *flags.split()).stderr) == on_stderr
    assert [SOLVING in path.read_text() for path in Path("logs").glob("caffe.*.log.INFO.*")] == [True] * in_file


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_link_names_the_latest_log():
    Path("logs/caffe.INFO").symlink_to("earlier")
    stderr = succeeds(*TRAIN, "-log_dir=logs").stderr
    text = Path("logs/caffe.INFO").read_text()
    assert text.startswith("Log file created at: ")
    assert text.endswith(stderr)


def test_a_flag_overrides_its_variable(monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "2")
    assert "\nStarting Optimization\n" in succeeds(*TRAIN, "-minloglevel=0", "-nolog_prefix").stderr
    assert succeeds(*TRAIN).stderr == ""
    assert "whole number" in fails(*TRAIN, "-minloglevel=high")
