"""Names beyond ASCII, in a process whose streams and locale cannot hold them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import succeeds

NET = """name: "réseau 網" input: "entrée 入" input_shape { dim: [1, 2] }
layer { name: "couche 層" type: "Softmax" bottom: "entrée 入" top: "sortie 出" }"""
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
SETTINGS = {"C locale": C_LOCALE, "cp1252": {"PYTHONIOENCODING": "cp1252"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.prototxt").write_text(NET, "utf-8")
    Path("labels.txt").write_text("café\n猫\n", "utf-8")
    np.save("chat 猫.npy", np.ones((1, 2)))


def printed(settings, *arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "isobrew", *arguments], env=os.environ | settings, capture_output=True)
    assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr
    return done.stdout if status == 0 else done.stderr


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_what_a_pipe_cannot_hold_is_escaped(settings):
    lines = printed(settings, "run", "net.prototxt", "chat 猫.npy", "--labels", "labels.txt").splitlines()
    assert lines[1] == rb"  sortie \u51fa:"
    assert lines[2].endswith((b"caf\xe9", rb"caf\xe9"))
    assert lines[3].endswith(rb"\u732b")


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_tables_print_and_json_stays_exact(settings):
    assert b"couche" in printed(settings, "inspect", "net.prototxt")
    assert b"couche" in printed(settings, "time", "net.prototxt", "--iterations", "1")
    report = json.loads(printed(settings, "inspect", "net.prototxt", "--json"))
    assert report == json.loads(succeeds("inspect", "net.prototxt", "--json").stdout)
    assert "couche 層" in str(report)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the locale does not decide the names of files")
def test_a_path_that_the_locale_cannot_spell_is_explained():
    Path("solver.prototxt").write_text('net: "網.prototxt" lr_policy: "fixed" solver_mode: CPU', "utf-8")
    assert b"PYTHONUTF8=1" in printed(C_LOCALE, "train", "-solver", "solver.prototxt", status=1)


def test_importing_leaves_the_streams_alone():
    script = "import sys; before = sys.stdout.errors; import caffe._scripts; sys.exit(sys.stdout.errors != before)"
    subprocess.run([sys.executable, "-c", script], check=True)
