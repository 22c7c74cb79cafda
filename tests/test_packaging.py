"""What installing isobrew asks for, and the advice that it gives where an extra is missing."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from isobrew import extras

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
SYSTEMS = {
    "linux": ("linux", "x86_64", "#1 SMP"),
    "linux-arm": ("linux", "aarch64", "#1 SMP"),
    "windows": ("win32", "AMD64", "10.0.22631"),
    "macos-13": ("darwin", "arm64", "Darwin Kernel Version 22.6.0"),
    "macos-14": ("darwin", "arm64", "Darwin Kernel Version 23.5.0"),
}


def pretend(monkeypatch, system, minor=11):
    """Returns the values that markers would see there."""
    name, machine, version = SYSTEMS[system]
    monkeypatch.setattr(extras, "sys", SimpleNamespace(platform=name, version_info=(3, minor, 0)))
    monkeypatch.setattr(extras, "platform", SimpleNamespace(machine=lambda: machine, version=lambda: version))
    python = f"3.{minor}"
    return {"sys_platform": name, "platform_machine": machine, "platform_version": version, "python_version": python}


def test_only_the_extras_for_developers_bring_an_opencv():
    lists = EXTRAS | {"always": PROJECT["dependencies"]}
    assert {name for name, lines in lists.items() if re.search(r"opencv|\b(dev|bench)\b", str(lines))} == {
        "dev",
        "bench",
    }


def test_every_dependency_has_a_lower_bound_and_no_other():
    assert all(re.fullmatch(r"[\w-]+>=[\d.]+", line) for line in PROJECT["dependencies"])


@pytest.mark.parametrize("minor", [11, 13, 14])
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_advice_names_what_the_extra_installs_on_that_system(system, minor, monkeypatch):
    values = pretend(monkeypatch, system, minor)
    for extra in EXTRAS.keys() - {"all", "bench", "dev"}:
        markers = {line.partition(";")[0]: Requirement(line).marker for line in EXTRAS[extra]}
        wanted = [package for package, marker in markers.items() if not marker or marker.evaluate(values)]
        advice = extras.needs("this", extra)
        command = advice.partition("pip install ")[2]
        if "C++ compiler" in advice:
            assert (wanted, command) == ([], "plyvel") and system != "windows"
        else:
            assert shlex.split(command) == wanted
        assert not re.search(r"['<>\[;]", re.sub(r'"[^"]*"', "", command))  # what some shell would read its own way


def test_old_cards_are_sent_to_cuda12(monkeypatch):
    pretend(monkeypatch, "windows")
    assert re.search('older than sm_75[^;]*"cupy-cuda12x', extras.needs("cuda", "cuda13", "cuda12"))
    pretend(monkeypatch, "macos-13")
    assert extras.needs("cuda", "cuda13", "cuda12").endswith("do not exist for this system")


def test_the_back_end_says_what_to_install():
    code = "import sys; sys.modules['onnx'] = None; import isobrew.backend"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ModuleNotFoundError") and "isobrew.backend needs the onnx extra: pip install" in error
