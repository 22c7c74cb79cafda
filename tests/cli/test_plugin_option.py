"""How commands find plugins."""

import subprocess
import sys
import tomllib

import pytest
from cli_support import call, fails, layer, succeeds, write_net
from plugin_support import EXAMPLE, own_types  # noqa: F401

import isobrew
from isobrew.cli import READ_NETS

SOURCE = "from isobrew import extend\nextend.elementwise('Twice')(lambda x: 2 * x)\n"
TRAINING = """
net_param {
  layer {
    name: "data" type: "DummyData" top: "x" top: "target"
    dummy_data_param { shape { dim: [2, 2, 4, 4] } shape { dim: [2, 9, 4, 4] } data_filler { type: "gaussian" } }
  }
  layer {
    name: "conv" type: "Convolution" bottom: "x" top: "a"
    convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "xavier" } }
  }
  layer { name: "twice" type: "Twice" bottom: "a" top: "b" }
  layer {
    name: "match" type: "Correlation" bottom: "a" bottom: "b" top: "y"
    correlation_param { pad: 1 kernel_size: 1 max_displacement: 1 }
  }
  layer { name: "loss" type: "EuclideanLoss" bottom: "y" bottom: "target" top: "loss" }
}
base_lr: 0.0001 lr_policy: "fixed" max_iter: 2 random_seed: 1 snapshot_after_train: false solver_mode: CPU
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.py").write_text(SOURCE)
    write_net(tmp_path, layer("Twice", "data", "y"))
    yield
    sys.modules.pop("twice", None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves what pip would for a package with these entry points."""

    def installed(**points):
        (info := tmp_path / "some_layers-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: some-layers\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[isobrew.plugins]", *map("=".join, points.items())]))
        monkeypatch.syspath_prepend(tmp_path)

    return installed


def test_a_model_file_imports_nothing_and_the_option_does():
    assert "extending.md" in fails("inspect", "net.prototxt")
    path = list(sys.path)
    assert "Twice" in succeeds("-plugin=twice", "inspect", "net.prototxt").stdout
    assert sys.path == path


def test_each_command_that_reads_a_net_has_the_option():
    assert all("--plugin MODULE" in succeeds(command, "-h").stdout for command in READ_NETS)


def test_a_program_loads_installed_plugins_only_if_it_asks(install):
    install(twice="twice")
    with pytest.raises(isobrew.ModelError, match="unknown layer type"):
        isobrew.load("net.prototxt")
    isobrew.extend.load_plugins()
    assert isobrew.load("net.prototxt").outputs == ("y",)


def test_a_broken_plugin_is_named_and_adds_nothing(install, tmp_path):
    (tmp_path / "broken.py").write_text(SOURCE.replace("Twice", "Half") + "1 / 0")
    install(bad="broken", twice="twice")
    warning = succeeds("inspect", "net.prototxt").stderr
    assert 'the plugin "bad" (broken, installed by some-layers) is left out: ZeroDivisionError' in warning
    assert 'unknown layer type "Half"' in fails("inspect", write_net(tmp_path, layer("Half", "data", "y")))


def test_two_plugins_with_one_type_draw_a_warning(install, tmp_path):
    (tmp_path / "also_twice.py").write_text(SOURCE)
    install(a="also_twice", b="twice")
    assert 'replaces the layer type "Twice" of also_twice' in succeeds("inspect", "net.prototxt").stderr
    del sys.modules["also_twice"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.layers", 'no module "absent.layers"'), ("twice.py", "name of a module"), ("needy", "named 'absent'")],
)
def test_a_module_that_cannot_be_imported(name, cause, tmp_path):
    (tmp_path / "needy.py").write_text("import absent")
    result = call("inspect", "net.prototxt", "--plugin", name)
    assert result.exit_code == 2 and cause in result.stderr


def test_workers_get_both_kinds_of_plugin(install, tmp_path, monkeypatch):
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]["isobrew.plugins"]
    install(**points)
    monkeypatch.syspath_prepend(EXAMPLE)
    (tmp_path / "one").write_text(TRAINING + "iter_size: 2")
    (tmp_path / "two").write_text(TRAINING)
    alone = succeeds("train", "-solver", "one", "-plugin", "twice").stdout
    del sys.modules["isobrew_correlation"]
    start = f"import sys; sys.path[:0] = {sys.path[:2]!r}; from isobrew.cli import main; main()"
    command = [sys.executable, "-c", start, "train", "-solver", "two", "-plugin", "twice", "-workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "weights digest" in alone and done.stdout == alone, done.stderr
