"""Weights as forks store them."""

import numpy as np
import pytest

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import read_weights

VALUES = np.array([[1.5, -2, 2.0**-20]])  # the last is subnormal in half precision


def stored(tmp_path, layer_type, **blob):
    net = pb.NetParameter(layer=[{"name": "it", "type": layer_type, "blobs": [{"shape": {"dim": [1, 3]}, **blob}]}])
    (tmp_path / "weights").write_bytes(net.SerializeToString())
    return read_weights(tmp_path / "weights")[0][1][0].data


@pytest.mark.parametrize(("name", "dtype"), [("DOUBLE", "<f8"), ("FLOAT", "<f4"), ("FLOAT16", "<f2")])
def test_raw_data_is_read_as_float32(tmp_path, name, dtype):
    raw = {"raw_data_type": name, "raw_data": VALUES.astype(dtype).tobytes()}
    np.testing.assert_array_equal(stored(tmp_path, "InnerProduct", **raw), VALUES.astype(np.float32), strict=True)
    (tmp_path / "mean").write_bytes(pb.BlobProto(shape={"dim": [1, 3]}, **raw).SerializeToString())
    np.testing.assert_array_equal(read_blob(tmp_path / "mean"), VALUES)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [({}, "raw_data_type"), ({"raw_data_type": "INT"}, "raw_data_type"), ({"raw_data_type": "FLOAT16"}, "6 values")],
)
def test_bad_raw_data_is_refused(tmp_path, raw, cause):
    with pytest.raises(ModelError, match=f'layer "it", blob 0.*{cause}'):
        stored(tmp_path, "InnerProduct", raw_data=bytes(12), **raw)


def test_bn_blobs_of_two_axes_get_four(tmp_path):
    assert stored(tmp_path, "BN", data=VALUES[0]).shape == (1, 3, 1, 1)
