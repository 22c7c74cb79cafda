"""What the author of a plugin is told."""

import pytest
from cli_support import fails, layer, succeeds, write_net
from plugin_support import define, own_types  # noqa: F401

import isobrew


def test_inspect_names_the_plugin_that_a_net_needs(tmp_path):
    define(forward=lambda self, x: x + 1)
    printed = succeeds("inspect", write_net(tmp_path, layer("Own", "data", "y"))).stdout
    assert "Needs the plugin mine, for Own\n" in printed and "Needs no fork" not in printed


def test_export_names_the_missing_method(tmp_path):
    pytest.importorskip("onnx")
    define(forward=lambda self, x: x + 1)
    net = write_net(tmp_path, layer("Own", "data", "y"))
    assert "an export method in the module mine" in fails("export", net, "-o", tmp_path / "net.onnx")


@pytest.mark.parametrize("forward", [lambda self, x: x**2, lambda self, x: 2**x])
def test_a_power_is_sent_to_its_function(forward, tmp_path):
    define(forward=forward)
    with pytest.raises(TypeError, match=r"use power\(x, y\)"):
        isobrew.load(write_net(tmp_path, layer("Own", "data", "y")))
