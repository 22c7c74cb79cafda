"""The bits of derived gradients: the built-in Correlation's, and the example plugin's."""

from digest_layer_cases import TWO, case
from digest_pins import check_pin
from plugin_support import add_example, own_types  # noqa: F401
from test_layer_digests import layer_digests

SETTINGS = "correlation: pad: 3 kernel_size: 3 max_displacement: 3 stride_1: 2 stride_2: 2"


def test_the_built_in_correlation(device, tmp_path):
    check_pin("fork_plugins", "Correlation/gradient", layer_digests(case("Correlation", SETTINGS, *TWO), tmp_path))


def test_the_example_plugin(device, tmp_path):
    add_example()
    check_pin("fork_plugins", "Correlation/plugin", layer_digests(case("Correlation", SETTINGS, *TWO), tmp_path))
