"""Every name, argument, command, flag and field that a release made public is still there."""

import subprocess
import sys
from pathlib import Path

import pytest

import isobrew

HERE = Path(__file__).parent
RELEASES = sorted(path.stem for path in (HERE / "interfaces").iterdir())


def read(text):
    return {name: set(parts) for name, *parts in (line.split("\t") for line in text.splitlines())}


def breaks(released, present):
    """What a caller could do and now cannot, or must now do besides."""
    found = [f"{name} is gone" for name in released.keys() - present.keys()]
    for name in released.keys() & present.keys():
        optional_now = {part.partition("=")[0] for part in present[name]}
        found += [f"{name} has lost {part}" for part in released[name] - present[name] - optional_now]
        found += [f"{name} now needs {part}" for part in present[name] - released[name] if "=" not in part]
    return sorted(found)


@pytest.fixture(scope="module")
def present():
    """From another process, where no test has added a layer type."""
    pytest.importorskip("onnx")
    command = [sys.executable, HERE / "stored_interface.py"]
    return read(subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, check=True).stdout)


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_interface_is_kept(release, present):
    assert not breaks(read((HERE / "interfaces" / f"{release}.txt").read_text("utf-8")), present)


def test_each_kind_of_break_is_seen():
    released = read("gone\nf\t1:x\t2:y=0\tz=1\nlooser\t1:x")
    assert breaks(released, read("f\t1:x\t2:w\t3:y=0\tz=2\nlooser\t1:x=0\tmore=1\nnew\t1:x")) == [
        "f has lost 2:y=0",
        "f has lost z=1",
        "f now needs 2:w",
        "gone is gone",
    ]


def test_this_release_has_its_interface_and_its_changelog():
    assert isobrew.__version__ in RELEASES
    assert f"\n## {isobrew.__version__}\n" in (HERE.parents[1] / "CHANGELOG.md").read_text("utf-8")


def test_a_star_import_leaves_pycaffes_layer_in_place():
    names = {}
    exec("\n".join(f"from caffe{part} import *" for part in ("", ".coord_map", ".draw", ".io", ".net_spec")), names)
    assert names["Layer"] is sys.modules["caffe"].Layer
