"""Intel's stats_batch_size has no ONNX form."""

import pytest

import isobrew
from isobrew.export.model import export


def test_groups_of_a_batch_are_refused(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        """input: "x" input_shape { dim: [4, 3] } bn_stats_batch_size: 2
        layer { name: "bn" type: "BatchNorm" bottom: "x" top: "y" batch_norm_param { use_global_stats: false } }"""
    )
    with pytest.raises(isobrew.ModelError, match="stats_batch_size cannot be exported"):
        export(isobrew.load(tmp_path / "net.prototxt")._net, ["y"])
